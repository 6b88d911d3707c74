package coordstate

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A world is a coordinator and the metadata that its leader plans by. Its topic is named "t".
type world struct {
	*rig
	view *metadata.View
}

func newWorld(t *testing.T, level uint32) *world {
	genesis, err := metadata.Genesis([]*statepb.Broker{{Id: 1, FeatureLevel: level}})
	w, machine := &world{rig: newRig(t)}, metadata.NewMachine()
	w.want(ok, errors.Join(err, machine.Restore(genesis, nil)))
	w.view = machine.View()
	return w
}

func (w *world) change(command *statepb.MetadataCommand) {
	w.t.Helper()
	w.nowMs++
	command.TimeMs = w.nowMs
	var err error
	w.view, err = w.view.With(command, w.view.Index()+1)
	w.want(ok, err)
}

func (w *world) create(id string, partitions int32) {
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: &statepb.CreateTopic{Name: "t", Id: id, Partitions: partitions}}})
}

func (w *world) grow(id string, partitions int32) {
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AlterTopic{AlterTopic: &statepb.AlterTopic{Id: id, Partitions: partitions}}})
}

func (w *world) deleteTopic(id string) {
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_DeleteTopic{DeleteTopic: &statepb.DeleteTopic{Id: id}}})
}

func (w *world) restore(id string, partitions int) {
	restore := &api.Restore{Id: 7, Topics: []*api.CatalogTopic{{Name: "t", Id: id, PartitionsMs: make([]int64, partitions)}}}
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: &statepb.BeginRestore{Restore: restore}}})
	w.want(ok, w.seek(offsetAt(metadata.PartitionID{TopicID: id, Partition: 0}, 5, 0)))
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: &api.FinishRestoreRequest{Restore: restore}}})
}

func subscribing(plan *statepb.Subscribe) *statepb.CoordinatorCommand {
	return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Subscribe{Subscribe: plan}}
}

func (w *world) follow(plans ...*statepb.Subscribe) {
	w.t.Helper()
	for _, plan := range plans {
		if plan != nil {
			w.must(subscribing(plan))
		}
	}
}

func (w *world) subscribe() { w.follow(w.machine.PlanSubscribe(w.view, testGroup, []string{"t"})) }

func (w *world) sweep() { w.follow(w.machine.PlanSweep(w.view, 10)...) }

// wantResume asks for the offsets as a client would.
func (w *world) wantResume(id string, want ...int64) {
	w.t.Helper()
	w.follow(w.machine.PlanResume(w.view, testGroup, []string{"t"}))
	for partition, offset := range want {
		w.wantOffset(metadata.PartitionID{TopicID: id, Partition: int32(partition)}, offset)
	}
	if plans := w.machine.PlanSweep(w.view, 10); len(plans) > 0 {
		w.t.Fatalf("a group that is up to date still has the plans %v", plans)
	}
}

func TestWhichPartitionsAreNewToAGroup(t *testing.T) {
	for name, scenario := range map[string]func(*world){
		"asking is not subscribing": func(w *world) {
			w.create("a", 1)
			w.wantResume("a", -1)
			w.grow("a", 2)
			w.wantResume("a", -1, -1)
		},
		"a running group that the sweep has missed": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.join("m", sized("a", 1))
			w.grow("a", 2)
			w.updateTopics(&statepb.UpdateTopics{Grown: []*statepb.TopicSize{sized("a", 2)}})
			if kept := w.assignments("m").GetKept(); len(kept) != 2 || kept[0].GetOffset() != -1 || kept[1].GetOffset() != 0 {
				w.t.Fatalf("the member was given %v, want the added partition at offset 0", kept)
			}
			w.wantResume("a", -1, 0)
		},
		"an offset that is there stays": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.grow("a", 3)
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 1}, 5, 0)))
			w.wantResume("a", -1, 5, 0)
		},
		"a topic that comes after its subscription": func(w *world) {
			w.subscribe()
			w.create("a", 2)
			w.wantResume("a", 0, 0)
		},
		"a topic that is created again before the sweep": func(w *world) {
			w.create("a", 2)
			w.subscribe()
			old := w.view
			w.deleteTopic("a")
			w.create("b", 1)
			w.wantResume("b", 0)
			w.view = old
			w.wantResume("a", -1, -1)
		},
		"a topic that is restored in the place of another": func(w *world) {
			w.create("a", 2)
			w.subscribe()
			w.deleteTopic("a")
			w.restore("b", 2)
			w.grow("b", 3)
			w.wantResume("b", 5, -1, 0)
		},
		"a restored group": func(w *world) {
			w.restore("a", 2)
			w.grow("a", 3)
			w.wantResume("a", 5, -1, 0)
		},
		"a group that is older than subscriptions": func(w *world) {
			w.create("a", 1)
			w.grow("a", 2)
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 5, 0)))
			w.grow("a", 4)
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 6, 0), offsetAt(metadata.PartitionID{TopicID: "a", Partition: 3}, 1, 0)))
			w.sweep()
			w.wantOffset(metadata.PartitionID{TopicID: "a", Partition: 2}, 0)
			w.wantResume("a", 6, -1, 0, 1)
		},
		"a group that has gone is not brought back by the sweep, and is forgotten after a week": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.grow("a", 2)
			w.sweep()
			w.wantOffset(metadata.PartitionID{TopicID: "a", Partition: 1}, -1)
			w.pass(8 * day)
			w.wantResume("a", -1, -1)
		},
		"the week begins when the last member leaves": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.join("m", sized("a", 1))
			w.pass(30 * day)
			w.leave("m")
			w.pass(6 * day)
			w.grow("a", 2)
			w.wantResume("a", -1, 0)
		},
		"a group that has expired starts afresh": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.must(joining("m", "", time.Hour, sized("a", 1)))
			w.leave("m")
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 5, 0)))
			w.must(joining("n", "", time.Hour, sized("a", 1)))
			w.leave("n")
			w.pass(2 * time.Hour)
			w.grow("a", 2)
			w.wantResume("a", -1, -1)
		},
		"deleting the last offset in a topic ends the subscription": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 5, 0)))
			w.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_DeleteOffsets{
				DeleteOffsets: &statepb.DeleteOffsets{Group: testGroup, Partitions: []*statepb.PartitionRef{{TopicId: "a"}}},
			}})
			w.grow("a", 2)
			w.wantResume("a", -1, -1)
		},
		"a plan does not undo a deletion that overtakes it": func(w *world) {
			w.create("a", 1)
			w.subscribe()
			w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 5, 0)))
			w.grow("a", 2)
			plan := w.machine.PlanSweep(w.view, 1)[0]
			w.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: testGroup}})
			_, err := w.apply(subscribing(plan))
			w.want(errcode.Unavailable, err)
			w.wantResume("a", -1, -1)
		},
	} {
		t.Run(name, func(t *testing.T) { scenario(newWorld(t, metadata.FeatureLevel)) })
	}
}

func TestASweepIsSkippedOnlyWhileItWouldFindNothing(t *testing.T) {
	w := newWorld(t, metadata.FeatureLevel)
	commit := func(topicID string, offset int64) {
		w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: topicID}, offset, 0)))
	}
	wantPlans := func(after string, want int) {
		t.Helper()
		if plans := w.machine.PlanSweep(w.view, 10); len(plans) != want {
			t.Fatalf("after %s the sweep plans %v, want %d", after, plans, want)
		}
	}
	w.create("a", 1)
	commit("unknown", 1)
	wantPlans("a commit in an unknown topic", 0)
	commit("unknown", 2)
	if w.machine.sweptBy.Load() != w.view {
		t.Fatal("a commit that only moves an offset calls for another sweep")
	}
	commit("a", 1)
	wantPlans("a first offset", 1)
	wantPlans("a plan that was not followed", 1)
	w.sweep()
	wantPlans("its plan", 0)
	w.grow("a", 2)
	wantPlans("a new partition", 1)
}

func TestAClusterWithAnOlderBrokerStoresNothingThatItCannotRead(t *testing.T) {
	w := newWorld(t, 1)
	w.create("a", 1)
	w.subscribe()
	w.want(ok, w.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 5, 0)))
	w.grow("a", 2)
	w.wantResume("a", 5, -1)
	version := func() byte { return w.checkpoint(w.machine)[1] } // the first field
	if version() != 1 {
		t.Errorf("the state has version %d", version())
	}
	w.change(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Register{Register: &statepb.Broker{Id: 1, FeatureLevel: metadata.FeatureLevel}}})
	w.wantResume("a", 5, 0)
	if version() != stateVersion {
		t.Errorf("a state with subscriptions has version %d", version())
	}
}

func TestSubscriptionsAreBounded(t *testing.T) {
	w := newWorld(t, metadata.FeatureLevel)
	w.twin = nil
	for i := range maxAbsentTopics + 1 {
		w.nowMs++
		w.follow(w.machine.PlanSubscribe(w.view, testGroup, []string{fmt.Sprint(i)}))
	}
	all := w.machine.groups.subscribers
	if len(all[testGroup].topics) != maxAbsentTopics || all.find(testGroup, "0") != nil {
		t.Errorf("the group waits for %d topics, among them {%v}", len(all[testGroup].topics), all.find(testGroup, "0"))
	}
	w.want(ok, w.commit(nil, offsetAt(input, 5, 0)))
	for i := range maxSubscribers - 1 {
		all[fmt.Sprint(i)] = &subscriber{activeMs: w.nowMs + 1 + int64(i)}
	}
	w.follow(w.machine.PlanSubscribe(w.view, "another", []string{"t"}))
	if len(all) != maxSubscribers+1-displacedSubscribers || all["0"] != nil || all[fmt.Sprint(displacedSubscribers)] == nil || all[testGroup] == nil {
		t.Errorf("there are %d subscribers; want the oldest without a group dropped", len(all))
	}
}
