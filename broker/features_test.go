package broker

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
)

// restartBesideOldBroker gives a lone node's cluster a broker 2, which is down and has level 1.
func restartBesideOldBroker(t *testing.T, n *Node) *Node {
	testkit.Must(t, n.Close())
	machine := metadata.NewMachine()
	log, recovered, err := boltlog.NewStorage(n.options.FS, n.dir.Metadata()).Open()
	testkit.Must(t, err)
	testkit.Must(t, replication.Replay(log, recovered.Checkpoint, machine))
	state := fakelog.StateWith(t, machine, &statepb.Broker{Id: 2, Disk: "old", Address: testkit.AnyPort, FeatureLevel: 1})
	testkit.Must(t, replication.ForceNewGroup(log, n.member.Load().node.Self, state), log.Close())
	n, err = Start(Config{Dir: n.options.Dir, Listen: testkit.AnyPort, Logger: testkit.Logger(t)})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, n.Close()) })
	testkit.Must(t, n.Ready(testkit.Context(t)))
	return n
}

func TestAnOlderBrokerKeepsNewEntriesOutOfEveryLogAndIsNamed(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), restartBesideOldBroker(t, start(t, Config{}))
	c, m := connect(t, client.Config{}, n), n.member.Load()
	topic, err := c.CreateTopic(ctx, client.TopicSpec{Name: "orders"})
	testkit.Must(t, err)
	for group, command := range map[string]proto.Message{
		metadata.GroupID: &statepb.MetadataCommand{Plan: new(statepb.PlacementPlan), Kind: new(statepb.MetadataCommand_RemoveBroker)},
		metadata.PartitionGroup(metadata.CoordinatorsID, 0): &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Assign{Assign: new(statepb.Assign)}},
		metadata.PartitionGroup(topic.ID, 0):                &statepb.PartitionCommand{KeepRecentProducers: true, Kind: &statepb.PartitionCommand_Trim{Trim: new(statepb.Trim)}},
	} {
		leader, err := m.node.Host.Leader(ctx, group)
		testkit.Must(t, err)
		if _, err := replication.Commit[proto.Message](ctx, leader, command, nil); err == nil || !strings.Contains(err.Error(), "needs feature level 2") {
			t.Errorf("%s answered {%v} with %v", group, command, err)
		}
	}
	_, ofProducers := m.grpc.DescribeProducers(ctx, &api.DescribeProducersRequest{Topic: "orders"})
	_, ofID := m.grpc.DescribeTransaction(ctx, &api.DescribeTransactionRequest{TransactionalId: "x"})
	_, ofEnd := m.grpc.EndKafkaEpoch(ctx, &statepb.TransactionRef{Id: "x"}, false)
	for i, err := range []error{ofProducers, ofID, ofEnd} {
		if err == nil || !strings.Contains(err.Error(), "needs feature level 2") {
			t.Errorf("request %d about transactions got %v", i, err)
		}
	}
	status, err := m.grpc.ClusterStatus(ctx, &api.ClusterStatusRequest{})
	testkit.Must(t, err)
	if !slices.ContainsFunc(status.GetWarnings(), func(w string) bool { return strings.HasPrefix(w, "broker 2 (level 1 of") }) {
		t.Errorf("the warnings are %q", status.GetWarnings())
	}
}

func TestAThousandMembersThatJoinAtOnceAreAssignedByTheLeader(t *testing.T) {
	t.Parallel()
	const members, partitions = 1000, 20
	ctx, n := testkit.Context(t), start(t, Config{})
	m := n.member.Load()
	_, err := connect(t, client.Config{}, n).CreateTopic(ctx, client.TopicSpec{Name: "orders", Partitions: partitions})
	testkit.Must(t, err)
	var joins errgroup.Group
	for i := range members {
		joins.Go(func() error {
			_, err := m.grpc.Heartbeat(ctx, &api.HeartbeatRequest{
				Group: "billing", MemberId: fmt.Sprint("m", i), Join: &api.Join{Topics: []string{"orders"}, SessionTimeoutMs: 600_000},
			})
			return err
		})
	}
	testkit.Must(t, joins.Wait())
	leader, err := m.node.Host.Leader(ctx, metadata.PartitionGroup(metadata.CoordinatorsID, coordstate.Of("billing", metadata.CoordinatorCount)))
	testkit.Must(t, err)
	group := leader.Machine().(*coordstate.Machine).Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: "billing"}}).GetGroup()
	targets := map[string]bool{}
	for _, o := range group.GetOwnerships() {
		targets[o.GetTarget()] = true
	}
	if epoch := group.GetGroupEpoch(); epoch == 0 || group.GetAssignmentEpoch() != epoch || len(targets) != partitions || targets[""] {
		t.Fatalf("at group epoch %d and assignment epoch %d the targets are %v", epoch, group.GetAssignmentEpoch(), slices.Sorted(maps.Keys(targets)))
	}
}

func TestTopicsThatAreCreatedAtOnceAreEachPlannedOnTheLast(t *testing.T) {
	t.Parallel()
	ctx, n := testkit.Context(t), start(t, Config{})
	m := n.member.Load()
	var creations errgroup.Group
	for i := range 20 {
		creations.Go(func() error {
			_, err := m.grpc.CreateTopic(ctx, &api.CreateTopicRequest{Name: fmt.Sprint("t", i)})
			return err
		})
	}
	testkit.Must(t, creations.Wait())
	// A plan that lost a race would leave a refused entry between two topics.
	var epochs []uint64
	for _, topic := range m.replica.View().Topics() {
		epochs = append(epochs, topic.GetPartitions()[0].GetEpoch())
	}
	if slices.Max(epochs)-slices.Min(epochs) != 19 {
		t.Fatalf("the topics were created by the entries %v", epochs)
	}
}
