package coordstate

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestStatesComeInBoundedPagesThatMissNoGroup(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	var want, got []string
	for i := range 8000 {
		want = append(want, fmt.Sprintf("%0255d", i))
		r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: &statepb.CommitOffsets{
			Group: want[i], Offsets: []*statepb.Offset{{TopicId: "t", Offset: 1}},
		}}})
	}
	query := &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}, StatesAfter: new("")}
	for more := true; more; {
		page := r.machine.Query(query)
		if size := proto.Size(page); size > 3*statesPageBytes {
			t.Fatalf("a page has %d bytes", size)
		}
		for _, state := range page.GetStates() {
			got = append(got, state.GetName())
		}
		more, query.StatesAfter = page.GetMore(), new(got[len(got)-1])
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages have %d groups of %d, or not in order", len(got), len(want))
	}
}
