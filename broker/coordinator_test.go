package broker

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// commitBare writes an entry to a log that n leads, with none of what the service does before and after.
func commitBare[Result proto.Message](t *testing.T, n *Node, group string, command proto.Message) {
	t.Helper()
	leader, err := n.member.Load().node.Host.Leader(testkit.Context(t), group)
	testkit.Must(t, err)
	_, err = replication.Commit[Result](testkit.Context(t), leader, command, nil)
	testkit.Must(t, err)
}

func wantOffsets(t *testing.T, c *client.Client, want ...int64) {
	t.Helper()
	offsets, err := c.FetchOffsets(testkit.Context(t), "billing", "orders")
	testkit.Must(t, err)
	if !slices.EqualFunc(offsets, want, func(o client.GroupOffset, want int64) bool { return o.Offset == want }) {
		t.Fatalf("the group has the offsets %v, want %v", offsets, want)
	}
}

func TestNewEntriesWaitForTheLastBrokerToBeUpgraded(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), start(t, Config{})
	c, svc := connect(t, client.Config{}, n), n.member.Load().grpc
	_, err := c.CreateTopic(ctx, client.TopicSpec{Name: "orders"})
	testkit.Must(t, err)
	old := &statepb.Broker{Id: 2, Disk: "old", Address: testkit.AnyPort, FeatureLevel: 1}
	if err := svc.Register(ctx, old); errcode.CodeOf(err) != errcode.Invalid {
		t.Fatalf("an older broker joined a cluster that has passed its level: %v", err)
	}
	n = restartBesideOldBroker(t, n)
	c, svc = connect(t, client.Config{}, n), n.member.Load().grpc

	testkit.Must(t, c.CommitOffsets(ctx, "billing", client.GroupOffset{Topic: "orders", Offset: 5}))
	committedMs := time.Now().UnixMilli()
	testkit.Until(ctx, t, "the partitions can be told from the commit by their time", func() bool { return time.Now().UnixMilli() > committedMs })
	_, err = svc.AlterTopic(ctx, &api.AlterTopicRequest{Name: "orders", Partitions: 2})
	testkit.Must(t, err)
	wantOffsets(t, c, 5)

	old.FeatureLevel = metadata.FeatureLevel
	testkit.Must(t, svc.Register(ctx, old))
	wantOffsets(t, c, 5, 0)
}

func TestFetchOffsetsShowsACommittedTransactionBeforeItsMarker(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), start(t, Config{})
	c, svc := connect(t, client.Config{}, n), n.member.Load().grpc
	_, err := c.CreateTopic(ctx, client.TopicSpec{Name: "orders"})
	testkit.Must(t, err)
	testkit.Must(t, c.CommitOffsets(ctx, "billing", client.GroupOffset{Topic: "orders", Offset: 5}))
	begun, err := svc.InitTransactions(ctx, &api.InitTransactionsRequest{TransactionalId: "x", Holder: 1})
	testkit.Must(t, err)
	txn := begun.GetNext()
	_, err = svc.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: "billing", Transaction: txn, Offsets: []*api.GroupOffset{{Topic: "orders", Offset: 9}}})
	testkit.Must(t, err)
	wantOffsets(t, c, 5)

	// The decision alone is what a producer is told of when the markers are slow.
	ref := &statepb.TransactionRef{Id: "x", ProducerId: txn.GetProducerId(), Epoch: txn.GetEpoch()}
	commitBare[*statepb.CoordinatorResult](t, n, metadata.PartitionGroup(metadata.CoordinatorsID, coordstate.Of("x", metadata.CoordinatorCount)),
		&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{End: &statepb.EndTransaction{Transaction: ref, Commit: true}}})
	wantOffsets(t, c, 9)
}

func TestAKafkaCommitThatMovesBackFailsUntilItsOwnPartitionAnswers(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), start(t, Config{})
	svc := n.member.Load().grpc
	absent := &statepb.Broker{Id: 2, Disk: "absent", Address: testkit.AnyPort, FeatureLevel: metadata.FeatureLevel}
	testkit.Must(t, svc.Register(ctx, absent))
	commitBare[*statepb.MetadataResult](t, n, metadata.GroupID, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: &statepb.CreateTopic{
		Name: "orders", Id: "00000000-0000-4000-8000-000000000001", Partitions: 2, ReplicationFactor: 1, Config: map[string]string{"protect.groups": "billing"},
	}}})
	online, offline := int32(0), int32(1)
	if svc.Metadata.View().Topic("orders").GetPartitions()[0].GetReplicas()[0] == absent.GetId() {
		online, offline = offline, online
	}
	commit := func(ctx context.Context, partition int32, offset int64) error {
		return svc.CommitKafkaOffsets(ctx, "billing", &statepb.ClassicCaller{Generation: -1}, nil, []coordinator.KafkaOffset{
			{TopicPartition: metadata.TopicPartition{Topic: "orders", Partition: partition}, Offset: offset, Note: new(statepb.OffsetNote)},
		})[0]
	}
	moveBack := func() error {
		ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		return commit(ctx, offline, 1)
	}
	testkit.Until(ctx, t, "the group has an offset", func() bool { return commit(ctx, offline, 5) == nil })
	testkit.Until(ctx, t, "the offset has moved back", func() bool {
		if moveBack() == nil {
			t.Fatal("a commit moved back without the partition's answer")
		}
		offsets, err := svc.KafkaOffsets(ctx, "billing", nil, true)
		return err == nil && offsets[metadata.TopicPartition{Topic: "orders", Partition: offline}].Offset == 1
	})
	testkit.Must(t, commit(ctx, online, 7))
	if moveBack() == nil {
		t.Fatal("after another member's commit, the retry passed without the partition's answer")
	}
}
