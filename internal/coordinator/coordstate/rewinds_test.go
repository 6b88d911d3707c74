package coordstate

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func (r *rig) commitNotingRewinds(transaction *statepb.TransactionRef, offset int64) []*statepb.Rewind {
	o := offsetAt(orders0, offset, 0)
	o.Note = new(statepb.OffsetNote)
	commit := &statepb.CommitOffsets{
		Group: testGroup, Caller: &statepb.ClassicCaller{Generation: -1}, Transaction: transaction, NoteRewinds: true, Offsets: []*statepb.Offset{o},
	}
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}})
	return r.machine.Rewinds(commit)
}

func TestARewindStaysUntilItIsItselfConfirmed(t *testing.T) {
	r := newRig(t)
	confirm := func(rewinds []*statepb.Rewind) {
		r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_ConfirmRewinds{ConfirmRewinds: &statepb.ConfirmRewinds{Group: testGroup, Rewinds: rewinds}}})
	}
	r.commitNotingRewinds(nil, 5)
	first, second := r.commitNotingRewinds(nil, 3), r.commitNotingRewinds(nil, 1)
	confirm(first)
	if left := r.commitNotingRewinds(nil, 2); len(left) != 1 {
		t.Fatalf("after the confirmation of an earlier one, the rewinds are %v", left)
	}
	confirm(second)
	if left := r.commitNotingRewinds(nil, 2); len(left) != 0 {
		t.Fatalf("after the confirmation, the rewinds are %v", left)
	}
}

func TestRetentionIsToldWhereAnOpenTransactionWouldMoveAGroupBack(t *testing.T) {
	r := newRig(t)
	r.commitNotingRewinds(nil, 5)
	for _, c := range []struct{ staged, want int64 }{{9, 5}, {2, 2}} {
		r.commitNotingRewinds(&statepb.TransactionRef{ProducerId: 7}, c.staged)
		offsets := r.machine.Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_OffsetsOf{OffsetsOf: testGroup}}).GetGroup().GetOffsets()
		if offsets[0].GetOffset() != c.want {
			t.Errorf("with %d staged, the offsets are %v, want %d", c.staged, offsets, c.want)
		}
	}
}
