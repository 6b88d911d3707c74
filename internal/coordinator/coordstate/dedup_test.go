package coordstate

import (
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

func TestOnlyTheLatestRequestsAreRemembered(t *testing.T) {
	var r recent
	for i := range uint64(maxRecent + 5) {
		r.add(i)
	}
	if len(r) != maxRecent || r[0] != 5 {
		t.Errorf("%d are remembered, from %d", len(r), r[0])
	}
}
