package coordinator

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// fixture is the service with one topic, "orders", and the partitions that it asks.
type fixture struct {
	*Service
	t    *testing.T
	ctx  context.Context
	node *fakelog.Node
	logs []*fakelog.Log

	// While down is set, the partition refuses markers and cancellations.
	down             atomic.Bool
	refused, written atomic.Int32
}

func newFixture(t *testing.T, settings ...string) *fixture {
	t.Parallel()
	f := &fixture{t: t, ctx: testkit.Context(t), node: fakelog.NewNode(t)}
	f.node.Lead(f.node.CreateTopic("orders", settings...).GroupID(0), partition.New(nil))
	for _, id := range metadata.PartitionsOf(f.node.View().Coordinators()) {
		f.logs = append(f.logs, f.node.Lead(id.RaftGroup(), coordstate.NewMachine()))
	}
	f.Service = New(Config{Node: f.node.Node, Metadata: f.node, Partitions: Partitions{f, f, f}})
	return f
}

var errDown = errcode.New(errcode.Unavailable, "the partition is down")

func (f *fixture) WriteMarker(context.Context, metadata.PartitionID, *statepb.Marker) error {
	if f.down.Load() {
		f.refused.Add(1)
		return errDown
	}
	f.written.Add(1)
	return nil
}

func (f *fixture) CancelRemovals(context.Context, *metadata.View, []metadata.PartitionID) error {
	if f.down.Load() {
		return errDown
	}
	return nil
}

func (f *fixture) LastAppendMs(context.Context, forward.Leader) (int64, error) { return 0, nil }

func (f *fixture) Flow(context.Context, metadata.PartitionID, *statepb.FlowQuery) (*statepb.Flow, error) {
	if f.down.Load() {
		return nil, errDown
	}
	return &statepb.Flow{EndOffset: 10}, nil
}

func (f *fixture) commit(offset int64) {
	_, err := f.Offsets.CommitOffsets(f.ctx, &api.CommitOffsetsRequest{Group: "billing", Offsets: []*api.GroupOffset{{Topic: "orders", Offset: offset}}})
	testkit.Must(f.t, err)
}

// commitWhileDown commits a transaction "x" whose marker is refused.
func (f *fixture) commitWhileDown() {
	begun, err := f.Transactions.InitTransactions(f.ctx, &api.InitTransactionsRequest{TransactionalId: "x", Holder: 1})
	testkit.Must(f.t, err)
	_, err = f.Transactions.AddPartitions(f.ctx, &api.AddPartitionsRequest{Transaction: begun.GetNext(), Partitions: []*api.TopicPartition{{Topic: "orders"}}})
	testkit.Must(f.t, err)
	f.down.Store(true)
	// The answer waits for the markers for half of this.
	ended, err := f.Transactions.EndTransaction(testkit.ContextFor(f.t, time.Second), &api.EndTransactionRequest{Transaction: begun.GetNext(), Commit: true})
	if err != nil || !ended.GetCommitted() {
		f.t.Fatalf("the commit got %v, %v: its outcome must not depend on the markers", ended, err)
	}
}

func (f *fixture) wantCompleted() {
	testkit.Eventually(f.t, "the transaction is complete", func() bool {
		open, _ := f.Transactions.CountOpen()
		return open == 0
	})
	if f.written.Load() == 0 {
		f.t.Fatal("the transaction is complete without its marker")
	}
}

func TestAMarkerIsRetriedUntilItIsWritten(t *testing.T) {
	f := newFixture(t)
	f.commitWhileDown()
	testkit.Eventually(t, "a second try", func() bool { return f.refused.Load() >= 2 })
	if open, _ := f.Transactions.CountOpen(); open != 1 {
		t.Fatalf("%d transactions are ending, want the one that lacks its marker", open)
	}
	f.down.Store(false)
	f.wantCompleted()
}

func TestTheNextTermWritesTheMarkersThatAreLeft(t *testing.T) {
	f := newFixture(t)
	f.commitWhileDown()
	number := coordstate.Of("x", len(f.logs))
	f.node.Lead(metadata.PartitionGroup(metadata.CoordinatorsID, number), f.logs[number].Machine())
	f.down.Store(false)
	f.wantCompleted()
}

func TestTheNextTermAssignsAMemberWhoseJoinWasLeftWithoutIt(t *testing.T) {
	f := newFixture(t)
	number, topicID := coordstate.Of("billing", len(f.logs)), f.node.View().Topic("orders").GetId()
	_, err := replication.Commit[*statepb.CoordinatorResult](f.ctx, f.logs[number], &statepb.CoordinatorCommand{
		DeferAssignment: true, Kind: &statepb.CoordinatorCommand_Join{Join: &statepb.JoinGroup{
			Group: "billing", Topics: []*statepb.TopicSize{{TopicId: topicID, Partitions: 1}},
			Member: &statepb.GroupMember{Id: "m", TopicIds: []string{topicID}, SessionTimeoutMs: maxSessionMs},
		}},
	}, nil)
	testkit.Must(t, err)
	f.node.Lead(metadata.PartitionGroup(metadata.CoordinatorsID, number), f.logs[number].Machine())
	var beat *api.HeartbeatResponse
	for len(beat.GetAssignments()) == 0 {
		beat, err = f.Groups.Heartbeat(f.ctx, &api.HeartbeatRequest{Group: "billing", MemberId: "m", SeenVersion: beat.GetVersion(), MaxWaitMs: 1000})
		testkit.Must(t, err, f.ctx.Err())
	}
}

func TestADeposedCoordinatorReportsNoOffsetsAndRenewsNoLease(t *testing.T) {
	f := newFixture(t)
	f.commit(3)
	offsets, err := f.Offsets.KafkaOffsets(f.ctx, "billing", nil, true)
	if err != nil || offsets[metadata.TopicPartition{Topic: "orders"}].Offset != 3 {
		t.Fatalf("the group has the offsets %v, %v", offsets, err)
	}
	f.logs[coordstate.Of("billing", len(f.logs))].FailBarrier.Store(true)
	_, err = f.Offsets.KafkaOffsets(f.ctx, "billing", nil, true)
	fakelog.WantCode(t, "offsets", err, errcode.NotLeader)
	_, err = f.Groups.LocalGroups(f.ctx)
	fakelog.WantCode(t, "groups", err, errcode.NotLeader)
	fakelog.WantCode(t, "a heartbeat", f.Groups.HeartbeatClassic(f.ctx, "billing", new(statepb.ClassicCaller)), errcode.NotLeader)
}

func TestAProtectedGroupIsNotDeletedAndItsSeekMustReachThePartition(t *testing.T) {
	f := newFixture(t, "protect.groups=billing")
	f.commit(3)
	fakelog.WantCode(t, "a deletion", f.Groups.DeleteLocalGroup(f.ctx, "billing"), errcode.GroupProtected)
	seek := &api.SeekGroupRequest{Group: "billing", Offsets: []*api.GroupOffset{{Topic: "orders"}}}
	f.down.Store(true)
	_, err := f.Offsets.SeekGroup(f.ctx, seek)
	fakelog.WantCode(t, "a seek that cannot cancel removals", err, errcode.OutcomeUnknown)
	f.down.Store(false)
	_, err = f.Offsets.SeekGroup(f.ctx, seek)
	testkit.Must(t, err)
}

func TestAKafkaRewindMustReachThePartitionWhicheverCoordinatorGetsItsRetry(t *testing.T) {
	for _, level := range []uint32{1, metadata.LevelRewinds} {
		t.Run(fmt.Sprint("level ", level), func(t *testing.T) {
			f := newFixture(t, "protect.groups=billing")
			testkit.Must(t, f.node.Restore(fakelog.StateWith(t, f.node.Machine, &statepb.Broker{Id: 9, Disk: "other", FeatureLevel: level}), nil))
			commit := func(offsets *Offsets, offset int64) error {
				return offsets.CommitKafkaOffsets(f.ctx, "billing", &statepb.ClassicCaller{Generation: -1}, nil, []KafkaOffset{
					{TopicPartition: metadata.TopicPartition{Topic: "orders"}, Offset: offset, Note: new(statepb.OffsetNote)},
				})[0]
			}
			f.down.Store(true)
			testkit.Must(t, commit(f.Offsets, 5))
			fakelog.WantCode(t, "a rewind", commit(f.Offsets, 1), errcode.OutcomeUnknown)

			number, restored := coordstate.Of("billing", len(f.logs)), coordstate.NewMachine()
			state, lookup, err := f.logs[number].Machine().Checkpoint()
			testkit.Must(t, err, restored.Restore(state, lookup))
			f.node.Lead(metadata.PartitionGroup(metadata.CoordinatorsID, number), restored)
			successor := &Offsets{env: f.Offsets.env}
			fakelog.WantCode(t, "its retry", commit(successor, 1), errcode.OutcomeUnknown)
			f.down.Store(false)
			testkit.Must(t, commit(successor, 1))

			f.down.Store(true)
			if level >= metadata.LevelRewinds {
				testkit.Must(t, commit(successor, 1))
			}
			testkit.Must(t, commit(successor, 2))
		})
	}
}

func TestAMarkerIsNotOwedToATopicWhoseDeletionHasBeenForgotten(t *testing.T) {
	f := newFixture(t)
	f.down.Store(true)
	testkit.Must(t, f.Transactions.writeMarker(f.ctx, &statepb.PartitionRef{TopicId: "forgotten"}, new(statepb.Decision)))
}

func TestLagIsUnknownWhileAPartitionDoesNotAnswer(t *testing.T) {
	f := newFixture(t)
	f.commit(3)
	described, err := f.Lag.DescribeGroup(f.ctx, &api.DescribeGroupRequest{Group: "billing"})
	if err != nil || described.GetLag() != 7 {
		t.Fatalf("got %v, %v, want a lag of 7", described, err)
	}
	f.down.Store(true)
	if described, err = f.Lag.DescribeGroup(f.ctx, &api.DescribeGroupRequest{Group: "billing"}); err != nil || described.Lag != nil {
		t.Fatalf("got %v, %v, want no lag", described, err)
	}
}
