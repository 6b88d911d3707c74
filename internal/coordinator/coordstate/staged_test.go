package coordstate

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestTheLaterOfTwoCommitsWinsWhateverTheOrderOfMarkers(t *testing.T) {
	type action func(*rig)
	stage := func(producer, offset int64, ordered bool) action {
		return func(r *rig) {
			o := offsetAt(input, offset, 0)
			o.Note = &statepb.OffsetNote{}
			r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: &statepb.CommitOffsets{
				Group: testGroup, Offsets: []*statepb.Offset{o}, Transaction: &statepb.TransactionRef{ProducerId: producer},
				Caller: &statepb.ClassicCaller{Generation: -1}, Ordered: ordered,
			}}})
		}
	}
	mark := func(producer int64, commit bool) action {
		return func(r *rig) {
			r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Mark{Mark: &statepb.MarkOffsets{ProducerId: producer, Commit: commit, Serial: 1}}})
		}
	}
	kafka := func(offset int64) action { return func(r *rig) { r.want(ok, r.commitKafka("", -1, nil, 0, offset)) } }
	grpc := func(offset int64) action {
		return func(r *rig) { r.want(ok, r.commit(nil, offsetAt(input, offset, 0))) }
	}
	for name, tc := range map[string]struct {
		actions []action
		want    int64
	}{
		"a plain commit comes later":        {[]action{stage(1, 10, true), kafka(20), mark(1, true)}, 20},
		"a plain commit came earlier":       {[]action{kafka(20), stage(1, 10, true), mark(1, true)}, 10},
		"the transaction stages again":      {[]action{stage(1, 10, true), kafka(20), stage(1, 15, true), mark(1, true)}, 15},
		"a later commit is ignored":         {[]action{grpc(5), stage(1, 10, true), grpc(3), mark(1, true)}, 10},
		"the later transaction ends first":  {[]action{stage(1, 10, true), stage(2, 20, true), mark(2, true), mark(1, true)}, 20},
		"the later transaction ends last":   {[]action{stage(1, 20, true), stage(2, 10, true), mark(1, true), mark(2, true)}, 10},
		"the later transaction aborts":      {[]action{stage(1, 10, true), stage(2, 20, true), mark(2, false), mark(1, true)}, 10},
		"the entry is from an older broker": {[]action{stage(1, 10, false), kafka(20), mark(1, true)}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, act := range tc.actions {
				act(r)
			}
			r.wantOffset(input, tc.want)
		})
	}
}
