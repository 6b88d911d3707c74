package metadata

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
)

type command = statepb.MetadataCommand

// replica is a machine and the index that it has reached.
type replica struct {
	*Machine
	t     testkit.T
	index uint64
}

// found returns a new cluster with a broker for each rack, numbered from 1.
func found(t testkit.T, racks ...string) *replica {
	var brokers []*statepb.Broker
	for i, rack := range racks {
		brokers = append(brokers, &statepb.Broker{Id: int32(i + 1), Disk: fmt.Sprint("disk", i+1), Rack: rack})
	}
	genesis, err := Genesis(brokers)
	testkit.Must(t, err)
	r := &replica{NewMachine(), t, 1}
	testkit.Must(t, r.Restore(genesis, nil))
	return r
}

func (r *replica) apply(c *command) error {
	head, err := proto.Marshal(c)
	testkit.Must(r.t, err)
	r.index++
	_, err = r.Apply(segment.Entry{Index: r.index, Head: head})
	return err
}

func (r *replica) accept(c *command) *View {
	r.t.Helper()
	testkit.Must(r.t, r.apply(c))
	return r.View()
}

// create uses the name as the id.
func create(name string, partitions, replicas int32) *command {
	return &command{Kind: &statepb.MetadataCommand_CreateTopic{
		CreateTopic: &statepb.CreateTopic{Name: name, Id: name, Partitions: partitions, ReplicationFactor: replicas},
	}}
}

func alter(id string, partitions, replicas int32, config map[string]string) *command {
	return &command{Kind: &statepb.MetadataCommand_AlterTopic{
		AlterTopic: &statepb.AlterTopic{Id: id, Partitions: partitions, ReplicationFactor: replicas, Config: config},
	}}
}

func remove(id string) *command {
	return &command{Kind: &statepb.MetadataCommand_DeleteTopic{DeleteTopic: &statepb.DeleteTopic{Id: id}}}
}

func register(id int32, disk string) *command {
	return &command{Kind: &statepb.MetadataCommand_Register{Register: &statepb.Broker{Id: id, Disk: disk}}}
}

func finish(id string, epoch uint64, partitions ...int32) *command {
	finished := new(statepb.FinishMoves)
	for _, partition := range partitions {
		finished.Moves = append(finished.Moves, &statepb.FinishedMove{TopicId: id, Partition: partition, Epoch: epoch})
	}
	return &command{Kind: &statepb.MetadataCommand_FinishMoves{FinishMoves: finished}}
}

func TestARefusedCommandChangesNothing(t *testing.T) {
	r := found(t, "", "", "")
	r.accept(create("t", 2, 2))
	r.accept(create("gone", 1, 1))
	view := r.accept(remove("gone"))
	before, sameName := proto.Clone(view.stored()), create("t", 1, 1)
	sameName.GetCreateTopic().Id = "other"
	for _, tc := range []struct {
		command *command
		code    errcode.Code
		says    string
	}{
		{sameName, errcode.TopicExists, `"t" already exists`},
		{create("gone", 1, 1), errcode.Invalid, "used before"},
		{create("u", -1, 1), errcode.Invalid, "1 to 10000 partitions"},
		{create("u", 10_001, 1), errcode.Invalid, "1 to 10000 partitions"},
		{create("u", 1, -1), errcode.InvalidReplication, "1 to 7"},
		{create("u", 1, 8), errcode.InvalidReplication, "1 to 7"},
		{create("u", 1, 4), errcode.InvalidReplication, "the cluster has 3"},
		{alter("t", 1, 3, map[string]string{"retention.ms": "1"}), errcode.Invalid, "can only grow"},
		{alter("t", 5, 4, map[string]string{"retention.ms": "1"}), errcode.InvalidReplication, "the cluster has 3"},
		{alter("gone", 5, 0, nil), errcode.UnknownTopic, "deleted"},
		{alter(CoordinatorsID, 9, 0, nil), errcode.UnknownTopic, ""},
	} {
		if err := r.apply(tc.command); errcode.CodeOf(err) != tc.code || !strings.Contains(err.Error(), tc.says) {
			t.Errorf("%v got %v (%v), want %v saying %q", tc.command, err, errcode.CodeOf(err), tc.code, tc.says)
		}
		if r.View() != view || !proto.Equal(view.stored(), before) {
			t.Fatalf("%v changed the state", tc.command)
		}
	}
}

func drawCommand(t *rapid.T, index uint64) *command {
	id := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "topic")
	partitions, replicas := rapid.Int32Range(0, 6).Draw(t, "partitions"), rapid.Int32Range(0, 4).Draw(t, "replicas")
	config := map[string]string{"retention.ms": rapid.SampledFrom([]string{"", "5", "7d"}).Draw(t, "retention")}
	return rapid.SampledFrom([]*command{
		create(id, partitions, replicas), alter(id, partitions, replicas, config), register(partitions+1, fmt.Sprint("disk", index)),
		finish(id, index, -1, 0, 1, 9), finish(CoordinatorsID, index, 0, 1), remove(id),
	}).Draw(t, "command")
}

func TestViewsNeverChangeAndReplicasAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steady, restarting := found(t, "a"), found(t, "a")
		copies := map[*View]proto.Message{}
		for range 40 {
			copies[steady.View()] = proto.Clone(steady.View().stored())
			state, _, err := restarting.Checkpoint()
			testkit.Must(t, err)
			restarting.Machine = NewMachine()
			testkit.Must(t, restarting.Restore(state, nil))

			c := drawCommand(t, steady.index)
			if a, b := steady.apply(c), restarting.apply(c); errcode.CodeOf(a) != errcode.CodeOf(b) || !bytes.Equal(encoded(t, steady.View()), encoded(t, restarting.View())) {
				t.Fatalf("the replicas differ after %v, which got %v and %v", c, a, b)
			}
		}
		for view, original := range copies {
			if !proto.Equal(view.stored(), original) {
				t.Fatalf("the view at %d changed from %v to %v", view.Index(), original, view.stored())
			}
		}
	})
}

func TestARetriedCreateOrDeleteSucceedsAndDoesNothing(t *testing.T) {
	r := found(t, "", "", "")
	first := r.accept(create("t", 0, 0))
	if p := first.Topic("t").GetPartitions(); len(p) != 1 || len(p[0].GetReplicas()) != 3 {
		t.Errorf("the defaults gave %v", p)
	}
	if again := r.accept(create("t", 0, 0)); len(again.Topics()) != 1 || !proto.Equal(again.Topic("t").Topic, first.Topic("t").Topic) {
		t.Errorf("the retry left %v", again.Topics())
	}
	r.accept(remove("t"))
	r.accept(remove("never made"))
	if view := r.accept(remove("t")); view.Topic("t") != nil || len(view.Deletions()) != 1 || !view.Deleted("t") {
		t.Errorf("the deletes left %v", view.stored())
	}
}

func TestOnlyTheLatestMoveReleasesFormerReplicas(t *testing.T) {
	r := found(t, "", "", "")
	r.accept(create("t", 1, 3))
	earlier, latest := r.accept(alter("t", 0, 2, nil)).Index(), r.accept(alter("t", 0, 1, nil)).Index()
	if p := r.accept(finish("t", earlier, 0)).Topic("t").GetPartitions()[0]; len(p.GetLeaving()) != 2 || !p.GetMoving() {
		t.Errorf("the earlier move's end left %v", p)
	}
	if p := r.accept(finish("t", latest, 0)).Topic("t").GetPartitions()[0]; len(p.GetLeaving()) != 0 || p.GetMoving() {
		t.Errorf("the latest move's end left %v", p)
	}
}

func TestInternalGroupsGrowWithTheCluster(t *testing.T) {
	r := found(t, "")
	for count := 2; count <= 7; count++ {
		view := r.accept(register(int32(count), "disk"))
		expectApart(t, view, view.Coordinators(), min(count, 3), 1)
		if own := view.OwnPlacement(); len(own.Voters) != min(count, 5) || len(own.Learners) != max(count-5, 0) {
			t.Errorf("with %d brokers the metadata is placed on %+v", count, own)
		}
	}
}

func TestTopicNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "Az09._-": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "a b": false, "é": false, "a\n": false, "\xff": false, strings.Repeat("x", 250): false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q got %v", name, err)
		}
	}
}
