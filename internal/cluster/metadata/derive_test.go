package metadata

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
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
	list("named", v.Topics()...)
	list("moving", v.Moving()...)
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
		byName := func(a, b *Topic) int { return strings.Compare(a.GetName(), b.GetName()) }
		var views []*View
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
			if got, want := indexesOf(r.View()), indexesOf(newView(r.View().stored())); got != want || !slices.IsSortedFunc(r.View().Topics(), byName) {
				t.Fatalf("the view has\n%swant\n%s", got, want)
			}
			views = append(views, before)
			checkChanges(t, rapid.SampledFrom(views).Draw(t, "earlier"), r.View())
			if is := indexesOf(before); is != was {
				t.Fatalf("the view before had\n%sand has\n%s", was, is)
			}
		}
	})
}

// checkChanges holds Since to a comparison of the whole views.
func checkChanges(t *rapid.T, earlier, later *View) {
	var changed, deleted []string
	for _, topic := range later.Placed() {
		if !slices.ContainsFunc(earlier.Placed(), func(old *Topic) bool { return old.Topic == topic.Topic }) {
			changed = append(changed, topic.GetId())
		}
	}
	for _, d := range later.Deletions() {
		if !earlier.Deleted(d.GetTopicId()) {
			deleted = append(deleted, d.GetTopicId())
		}
	}
	changes := later.Since(earlier)
	if got := idsOf(changes.Placed); !slices.Equal(got, slices.Sorted(slices.Values(changed))) || !slices.Equal(changes.Deleted, deleted) {
		t.Fatalf("%v changed and %v were deleted, want %v and %v", got, changes.Deleted, changed, deleted)
	}
}

func idsOf(topics []*Topic) (ids []string) {
	for _, topic := range topics {
		ids = append(ids, topic.GetId())
	}
	slices.Sort(ids)
	return ids
}

func TestEverythingHasChangedAfterACheckpointOrWithABrokersDisk(t *testing.T) {
	r := found(t, "", "", "")
	r.accept(create("gone", 1, 1))
	r.accept(remove("gone"))
	earlier := r.accept(create("t", 1, 1))
	replaced := register(2, "")
	replaced.GetRegister().Disk = "another"
	for name, changes := range map[string]Changes{
		"at the start":       earlier.Since(nil),
		"after a checkpoint": newView(earlier.stored()).Since(earlier),
		"with a new disk":    r.accept(replaced).Since(earlier),
	} {
		if !slices.Equal(idsOf(changes.Placed), []string{CoordinatorsID, "t"}) || !slices.Equal(changes.Deleted, []string{"gone"}) {
			t.Errorf("%s, %v have changed and %v are deleted", name, idsOf(changes.Placed), changes.Deleted)
		}
	}
}

func TestManyTopicsComeAndGoInAnyOrder(t *testing.T) {
	const topics = 1200 // three levels of a tree
	view, want := found(t, "").View(), map[string]bool{}
	apply := func(c *command) {
		e := view.edit(view.Index()+1, 0)
		if c.GetCreateTopic() != nil {
			testkit.Must(t, e.createTopic(c.GetCreateTopic()))
		} else {
			testkit.Must(t, e.deleteTopic(c.GetDeleteTopic()))
		}
		view = e.view()
	}
	for i := range topics {
		name := fmt.Sprint(i * 7919 % topics)
		apply(create(name, 1, 1))
		want[name] = true
	}
	for i := range topics {
		name := fmt.Sprint(i * 7 % topics)
		apply(remove(name))
		delete(want, name)
		if i%100 == 99 && (!slices.Equal(idsOf(view.Topics()), slices.Sorted(maps.Keys(want))) || len(view.stored().GetTopics()) != len(want)) {
			t.Fatalf("after %d deletions the view has %v", i+1, idsOf(view.Topics()))
		}
	}
}

func TestACommandAllocatesNothingForEachOtherTopic(t *testing.T) {
	if invariants.Enabled {
		t.Skip("the checks visit every topic")
	}
	allocated := func(topics int) uint64 {
		r := found(t, "", "", "")
		r.crowd(func(state *statepb.MetadataState) {
			for i := range topics {
				state.Topics = append(state.Topics, &statepb.Topic{Name: fmt.Sprint(i), Id: fmt.Sprint(i), Partitions: []*statepb.Placement{{Replicas: []int32{1}}}})
			}
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		view, err := r.View().With(create("new", 1, 3), 2)
		testkit.Must(t, err)
		view.Since(r.View())
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if few, many := allocated(500), allocated(5000); many > 2*few {
		t.Errorf("a creation allocates %d bytes among 500 topics, and %d among 5,000", few, many)
	}
}
