package metadata

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// indexesOf spells out all that a view derives from its state.
func indexesOf(v *View) string {
	var text strings.Builder
	list := func(what string, topics ...*Topic) {
		for _, t := range topics {
			fmt.Fprintf(&text, "%s: %p %v %p\n", what, t.Topic, t.Protected, slices.Concat(t.holds, []*api.Hold{nil})[0])
		}
	}
	list("named", v.topics...)
	list("staged", v.staged...)
	for _, id := range slices.Sorted(v.byID.keys()) {
		list("id "+id, v.TopicByID(id))
	}
	for _, name := range slices.Sorted(v.byName.keys()) {
		list("name "+name, v.Topic(name))
	}
	for _, group := range slices.Sorted(v.ProtectedGroups()) {
		list(fmt.Sprint(group, " of ", len(v.Protecting(group))), v.Protecting(group)...)
	}
	counted := v.totals.after(nil, nil)
	maps.DeleteFunc(counted.total, func(_ int32, l load) bool { return l == load{} })
	maps.DeleteFunc(counted.seconds, func(_ [2]int32, count int) bool { return count == 0 })
	fmt.Fprintln(&text, slices.Sorted(v.ProtectedGroups()), slices.Sorted(v.deleted.keys()), counted)
	return text.String()
}

func TestAViewThatFollowsCommandsEqualsOneFromACheckpointAndChangesNoOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := found(t, "", "", "")
		names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f", "g", "h"})
		for i := range uint64(40) {
			name := names.Draw(t, "name")
			restore := &api.Restore{Id: uint64(name[0]), Topics: []*api.CatalogTopic{{Name: name, Id: "restored " + name, PartitionsMs: []int64{1}}}}
			protect := map[string]string{"protect.groups": rapid.SampledFrom([]string{"", "x", "x,y"}).Draw(t, "groups")}
			before := r.View()
			was := indexesOf(before)
			_ = r.apply(rapid.SampledFrom([]*command{
				create(name, 2, 2), create(name, 1, 1), remove(name), alter(name, 3, 3, protect), alter(name, 0, 0, protect),
				{Kind: &statepb.MetadataCommand_Rebalance{Rebalance: new(statepb.Rebalance)}},
				{Kind: &statepb.MetadataCommand_AddHold{AddHold: &api.Hold{Name: "case", TopicId: name, PlaceId: i + 1}}},
				{Kind: &statepb.MetadataCommand_ReleaseHold{ReleaseHold: &api.ReleaseHoldRequest{Name: "case", RequestId: i + 1}}},
				{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: &statepb.BeginRestore{Restore: restore}}},
				{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: &api.FinishRestoreRequest{Restore: restore}}},
				{Kind: &statepb.MetadataCommand_AbandonRestore{AbandonRestore: restore.GetId()}},
			}).Draw(t, "command")) // a refusal must change nothing either
			if got, want := indexesOf(r.View()), indexesOf(newView(r.View().state)); got != want || !slices.IsSortedFunc(r.View().Topics(), compareNames) {
				t.Fatalf("the view has\n%swant\n%s", got, want)
			}
			if is := indexesOf(before); is != was {
				t.Fatalf("the view before had\n%sand has\n%s", was, is)
			}
		}
	})
}

func TestACommandAllocatesNothingForEachOtherTopic(t *testing.T) {
	const topics = 2000
	r := found(t, "", "", "")
	r.crowd(func(state *statepb.MetadataState) {
		for i := range topics {
			state.Topics = append(state.Topics, &statepb.Topic{Name: fmt.Sprint(i), Id: fmt.Sprint(i), Partitions: []*statepb.Placement{{Replicas: []int32{1}}}})
		}
	})
	allocations := testing.AllocsPerRun(3, func() {
		_, err := r.View().With(create("new", 1, 3), 2)
		testkit.Must(t, err)
	})
	if allocations > topics/10 {
		t.Errorf("a creation among %d topics makes %v allocations", topics, allocations)
	}
}
