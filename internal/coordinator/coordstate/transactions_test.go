package coordstate

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// lastTransaction uses up all but the last of a producer id's epochs, and opens that one.
func (r *rig) lastTransaction() *statepb.TransactionRef {
	twin := r.twin
	r.twin = nil
	x := r.init("x", 1).GetCurrent()
	for x.GetEpoch() < math.MaxInt16-1 {
		x = r.decide(x, true).GetCurrent()
	}
	r.twin = twin
	state, lookup, err := r.machine.Checkpoint()
	r.want(ok, err)
	r.want(ok, twin.Restore(state, lookup))
	r.want(ok, r.add(x, orders0))
	r.want(ok, r.commit(x, offsetAt(orders0, 5, 0)))
	return x
}

func TestAnIDThatRunsOutOfEpochsGoesOnUnderANewProducerID(t *testing.T) {
	r := newRig(t)
	last := r.lastTransaction()
	state := r.decide(last, true)
	next := state.GetCurrent()
	if next.GetProducerId() == last.GetProducerId() || next.GetEpoch() != 0 {
		t.Fatalf("{%v} is followed by {%v}", last, next)
	}
	if again := r.decide(last, false); !again.GetLast().GetCommitted() || !same(again.GetCurrent(), next) {
		t.Errorf("asking again gave {%v}", again)
	}
	r.finish(state.GetLast())
	r.wantOffset(orders0, 5)
	r.want(errcode.TransactionEnded, r.commit(last, offsetAt(orders0, 99, 0)))

	r.want(ok, r.add(next, orders0))
	r.want(ok, r.commit(next, offsetAt(orders0, 6, 0)))
	r.finish(r.decide(next, true).GetLast())
	r.wantOffset(orders0, 6)
}

func TestATakeoverInTheLastEpochStillFences(t *testing.T) {
	r := newRig(t)
	last := r.lastTransaction()
	state := r.init("x", 2)
	r.finish(state.GetLast())
	r.want(errcode.ProducerFenced, r.add(last, orders0))
	if r.decide(last, true).GetLast().GetCommitted() {
		t.Error("the earlier holder committed")
	}
	r.wantOffset(orders0, -1)
	r.want(ok, r.add(state.GetCurrent(), orders0))
}

func TestARetriedInitLeavesItsOwnTransactionOpen(t *testing.T) {
	r := newRig(t)
	x := r.init("x", 1).GetCurrent()
	r.want(ok, r.add(x, orders0))
	r.init("x", 1)
	if !r.decide(x, true).GetLast().GetCommitted() {
		t.Error("the retry aborted the transaction")
	}
}

func TestTheTimeoutRunsFromTheFirstWriteAndBeatsACommit(t *testing.T) {
	r := newRig(t)
	x := r.init("x", 1).GetCurrent()
	r.pass(10 * timeout)
	r.want(ok, r.add(x, orders0))
	r.pass(timeout)
	r.want(ok, r.add(x, metadata.PartitionID{TopicID: "orders", Partition: 1}))
	if Overdue(r.busy()[0], r.nowMs) {
		t.Fatal("it is overdue at exactly its timeout")
	}
	r.pass(time.Millisecond)
	if d := r.decide(x, true).GetLast(); d.GetCommitted() || !strings.Contains(d.GetAbortReason(), "timeout of 1m0s") {
		t.Errorf("a commit after the timeout gave {%v}", d)
	}
}

func TestAnOperatorCannotAbortWhatHasNotOpened(t *testing.T) {
	r := newRig(t)
	x := r.init("x", 1).GetCurrent()
	_, err := r.end(&statepb.EndTransaction{Transaction: x, AbortReason: "an operator"})
	r.want(errcode.UnknownTransaction, err)
	r.want(ok, r.add(x, orders0))
}

func TestIdleIDsAndFencesExpireButUnfinishedTransactionsDoNot(t *testing.T) {
	r := newRig(t)
	begin := func(id string) *statepb.TransactionRef {
		x := r.init(id, 1).GetCurrent()
		r.want(ok, r.add(x, orders0))
		return x
	}
	idle := r.decide(begin("idle"), true)
	r.finish(idle.GetLast())
	begin("open")
	ending := r.decide(begin("ending"), true).GetLast()

	r.pass(7 * day)
	if fences := len(r.machine.groups.fences); fences != 0 || !r.decide(idle.GetLast().GetTransaction(), false).GetLast().GetCommitted() {
		t.Errorf("after a week there are %d fences, or the outcome is forgotten", fences)
	}
	r.pass(time.Millisecond)
	r.want(errcode.ProducerFenced, r.add(idle.GetCurrent(), orders0))
	if fresh := r.init("idle", 1).GetCurrent(); fresh.GetProducerId() == idle.GetCurrent().GetProducerId() {
		t.Errorf("the expired id came back as {%v}", fresh)
	}
	if len(r.busy()) != 2 || !r.decide(ending.GetTransaction(), false).GetLast().GetCommitted() {
		t.Errorf("of the open and the ending transaction, these are left: %v", r.busy())
	}
}

func TestShortLivedIDsKeepTheStateBounded(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	open := r.init("open", 1).GetCurrent()
	r.want(ok, r.add(open, orders0))
	oldest := r.init("oldest", 1).GetCurrent()
	for i := range crowdedTransactionalIDs + 50 {
		r.nowMs++
		r.init(fmt.Sprint("id-", i), 1)
	}
	if held := len(r.machine.transactions.byID); held != crowdedTransactionalIDs {
		t.Errorf("%d ids are held, want %d", held, crowdedTransactionalIDs)
	}
	r.want(errcode.ProducerFenced, r.add(oldest, orders0))
	if !r.decide(open, true).GetLast().GetCommitted() {
		t.Error("the open transaction did not survive")
	}
}
