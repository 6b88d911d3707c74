package broker

import (
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// stageOrders begins a restore of the topic "orders", and imports one old record. It returns the
// topic's id, and a function that ends the restore with a hold and checks that the record is there.
func stageOrders(t *testing.T, n *Node, config map[string]string) (id string, finishHeld func()) {
	t.Helper()
	ctx, s, id := testkit.Context(t), n.member.Load().grpc, uuid.NewString()
	restore := &api.Restore{Id: 1, AsOfMs: 1000, Topics: []*api.CatalogTopic{{Name: "orders", Id: id, PartitionsMs: []int64{0}, Config: config}}}
	_, err := s.BeginRestore(ctx, &api.BeginRestoreRequest{Restore: restore})
	testkit.Must(t, err)
	var b batch.Builder
	b.Add(batch.Record{Value: []byte("evidence")})
	stored := &api.StoredBatch{Data: b.Finish(batch.Options{Producer: batch.NoProducer}), AppendTimeMs: 1}
	_, err = s.ImportPartition(ctx, &api.ImportPartitionRequest{TopicId: id, Batches: []*api.StoredBatch{stored}, StartOffset: new(int64(0))})
	testkit.Must(t, err)

	return id, func() {
		t.Helper()
		hold := &api.Hold{Name: "audit", Topic: "orders", TopicId: id, PlaceId: 1}
		_, err := s.FinishRestore(ctx, &api.FinishRestoreRequest{Restore: restore, Holds: []*api.Hold{hold}})
		testkit.Must(t, err)
		if got := offsetsOf(t, n, "orders"); got.GetStartOffset() != 0 || got.GetEndOffset() != 1 {
			t.Errorf("the held topic has the offsets %d to %d, want 0 to 1", got.GetStartOffset(), got.GetEndOffset())
		}
	}
}

func offsetsOf(t *testing.T, n *Node, topic string) *api.PartitionOffsets {
	t.Helper()
	response, err := n.member.Load().grpc.ListOffsets(testkit.Context(t), &api.ListOffsetsRequest{Topic: topic})
	testkit.Must(t, err)
	testkit.Must(t, errcode.FromProto(response.GetPartitions()[0].GetError()))
	return response.GetPartitions()[0]
}

func TestALeaderThatSeesATopicAsStagedDoesNotTrimIt(t *testing.T) {
	t.Parallel()
	n := start(t, Config{})
	id, finishHeld := stageOrders(t, n, nil)
	// This is what a broker passes on once it has seen the end of the restore, which the leader may not have.
	trim := func() error {
		_, err := deliver(testkit.Context(t), n.member.Load().node.Router, metadata.PartitionGroup(id, 0),
			&api.TrimPartitionRequest{Topic: "orders", TopicId: id, BeforeOffset: 1})
		return err
	}
	if err := trim(); errcode.CodeOf(err) != errcode.Unavailable || !strings.Contains(err.Error(), "restore") {
		t.Errorf("a trim of the staged topic got %v, want a refusal that a client retries", err)
	}
	finishHeld()
	if err := trim(); errcode.CodeOf(err) != errcode.Held {
		t.Errorf("the retry got %v, want the hold's refusal", err)
	}
}

func TestRetentionLeavesAStagedTopicAlone(t *testing.T) {
	t.Parallel()
	n, ctx, keepNothing := start(t, Config{}), testkit.Context(t), map[string]string{"retention.ms": "0"}
	s := n.member.Load().grpc
	_, finishHeld := stageOrders(t, n, keepNothing)
	_, err := s.CreateTopic(ctx, &api.CreateTopicRequest{Name: "canary", Config: keepNothing})
	testkit.Must(t, err)
	// The second expiry shows that the round which made the first has ended.
	for range 2 {
		written := produce(t, n, "canary", "short-lived")
		testkit.Until(ctx, t, "the canary expires", func() bool { return offsetsOf(t, n, "canary").GetStartOffset() > written.GetOffset() })
	}
	finishHeld()
}
