package coordstate

import (
	"fmt"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestALateInitDoesNotFenceTheSuccessor(t *testing.T) {
	r := newRig(t)
	r.init("x", 1)
	r.init("x", 2)
	x := r.init("x", 3).GetCurrent()
	r.want(ok, r.add(x, orders0))
	for _, holder := range []uint64{1, 2} {
		_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Init{Init: &statepb.InitTransactions{Id: "x", Holder: holder}}})
		r.want(errcode.ProducerFenced, err)
	}
	if !r.decide(x, true).GetLast().GetCommitted() {
		t.Error("the successor's transaction was aborted")
	}
}

func TestALateStaticJoinDoesNotReplaceTheSuccessor(t *testing.T) {
	r := newRig(t)
	r.must(joining("left", "host", 0, orders))
	r.leave("left")
	r.must(joining("replaced", "host", 0, orders))
	r.must(joining("current", "host", 0, orders))
	grant := r.holdings()[orders0].grant
	for _, id := range []string{"left", "replaced"} {
		_, err := r.apply(joining(id, "host", 0, orders))
		r.want(errcode.MemberFenced, err)
	}
	r.must(joining("current", "host", 0, orders))
	r.want(ok, r.commit(nil, offsetAt(orders0, 1, grant)))
}

func TestALateCopyDoesNotUndoLaterCommits(t *testing.T) {
	back := &statepb.CommitOffsets{Group: testGroup, Offsets: []*statepb.Offset{offsetAt(orders0, 2, 0)}, Rewind: true}
	for name, command := range map[string]*statepb.CoordinatorCommand{
		"seek":   {Kind: &statepb.CoordinatorCommand_Seek{Seek: back}},
		"rewind": {Kind: &statepb.CoordinatorCommand_Commit{Commit: back}},
		"delete": {Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: testGroup}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			command.RequestId = 7
			_, _ = r.apply(command) // the deletion finds no group
			r.want(ok, r.commit(nil, offsetAt(orders0, 5, 0)))
			r.must(command)
			r.wantOffset(orders0, 5)

			r.must(&statepb.CoordinatorCommand{RequestId: 8, Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: testGroup}})
			r.must(command)
			r.wantOffset(orders0, -1)
		})
	}
}

func TestARefusedSeekCanBeRepeated(t *testing.T) {
	r := newRig(t)
	seek := &statepb.CoordinatorCommand{RequestId: 7, Kind: &statepb.CoordinatorCommand_Seek{
		Seek: &statepb.CommitOffsets{Group: testGroup, Offsets: []*statepb.Offset{offsetAt(orders0, 2, 0)}},
	}}
	r.join("member", orders)
	_, err := r.apply(seek)
	r.want(errcode.GroupInUse, err)
	r.leave("member")
	r.must(seek)
	r.wantOffset(orders0, 2)
}

func TestOnlyTheLatestRequestsOfFeatureLevel1AreRemembered(t *testing.T) {
	r := loadRecent(nil)
	for i := range uint64(crowdedRequests + 5) {
		r.add(step{timeMs: 1}, i)
	}
	if len(r.digests) != crowdedRequests || r.digests[0] != 5 || r.has(4) || r.storedTimes() != nil {
		t.Errorf("%d are remembered, from %d", len(r.digests), r.digests[0])
	}
}

// reopen goes on with a machine that is restored from a checkpoint.
func (r *rig) reopen() {
	state := r.checkpoint(r.machine)
	r.machine = NewMachine()
	r.want(ok, r.machine.Restore(state, nil))
}

func TestNewRequestsWaitSoThatNoRecentOneIsForgotten(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	seek := func(id uint64) error {
		_, err := r.apply(&statepb.CoordinatorCommand{RequestId: id, KeepRecent: true, Kind: &statepb.CoordinatorCommand_Seek{
			Seek: &statepb.CommitOffsets{Group: testGroup, Offsets: []*statepb.Offset{offsetAt(orders0, int64(id), 0)}},
		}})
		return err
	}
	r.want(ok, seek(1))
	for i := range uint64(maxRequests - 2) {
		r.machine.recent.add(step{timeMs: r.nowMs, keepRecent: true}, i)
	}
	r.want(ok, seek(2))
	r.reopen()

	r.nowMs += retryWindowMs
	r.want(ok, seek(1))
	r.want(errcode.Unavailable, seek(3))
	join := joining("member", "host", 0, orders)
	join.KeepRecent = true
	_, err := r.apply(join)
	r.want(errcode.Unavailable, err)
	r.wantOffset(orders0, 2)

	r.nowMs++
	r.want(ok, seek(3))
	r.wantOffset(orders0, 3)
	if held := len(r.machine.recent.known); held != crowdedRequests {
		t.Errorf("%d requests are remembered once the crowd is old", held)
	}
}

func TestNewTransactionalIDsWaitSoThatNoRecentOneIsForgotten(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	initID := func(id string) error {
		_, err := r.apply(&statepb.CoordinatorCommand{KeepRecent: true, Kind: &statepb.CoordinatorCommand_Init{Init: &statepb.InitTransactions{Id: id, Holder: 1}}})
		return err
	}
	first := r.init("a", 1).GetCurrent()
	r.want(ok, r.add(first, orders0))
	r.finish(r.decide(first, true).GetLast())
	for i := range maxTransactionalIDs - 2 {
		r.machine.transactions.store(&statepb.TransactionState{Current: &statepb.TransactionRef{Id: fmt.Sprint("id-", i)}, ActiveMs: r.nowMs})
	}

	r.nowMs += retryWindowMs
	r.want(ok, initID("last"))
	r.want(errcode.Unavailable, initID("new"))
	r.want(ok, initID("id-0"))
	if !r.decide(first, true).GetLast().GetCommitted() {
		t.Error("a repeated commit was not told that it had committed")
	}

	r.nowMs++
	r.want(ok, initID("new"))
	if held := len(r.machine.transactions.byID); held != crowdedTransactionalIDs {
		t.Errorf("%d ids are remembered once the crowd is old", held)
	}
}

func TestAHolderThatManyHaveReplacedCannotTakeItsIDBack(t *testing.T) {
	r := newRig(t)
	initAs := func(holder uint64) error {
		_, err := r.apply(&statepb.CoordinatorCommand{KeepRecent: true, Kind: &statepb.CoordinatorCommand_Init{Init: &statepb.InitTransactions{Id: "a", Holder: holder}}})
		return err
	}
	const last = 3 * maxReplacedHolders
	for holder := range uint64(last) {
		r.want(ok, initAs(holder+1))
	}
	r.nowMs += retryWindowMs
	for holder := range uint64(last - 1) {
		r.want(errcode.ProducerFenced, initAs(holder+1))
	}
	r.want(ok, initAs(last))
}
