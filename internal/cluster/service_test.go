package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// fixture is the service with one topic, "orders", and the partitions and coordinators that it asks.
type fixture struct {
	*Service
	ctx      context.Context
	node     *fakelog.Node
	metadata *Metadata
	// err is the answer of every partition and coordinator.
	err error
	// asked has the steps of a survey, in order.
	asked []string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{ctx: testkit.Context(t), node: fakelog.NewNode(t)}
	f.node.Lead(f.node.CreateTopic("orders").GroupID(0), partition.New(nil))
	f.metadata = NewMetadata(f.node.Node, f.node.Machine, "cluster", nil)
	f.Service = New(f.metadata, Partitions{Retention: f, Backups: f, Tiers: f}, Coordinators{f, f})
	return f
}

func (f *fixture) Expiring(context.Context, *metadata.Topic, int, int64) ([]*api.ExpiringOffsets, error) {
	return nil, f.err
}

func (f *fixture) CancelRemovals(context.Context, *metadata.View, []metadata.PartitionID) error {
	return f.err
}

func (f *fixture) CancelDeletions(context.Context, *metadata.View, *metadata.Topic) error { return nil }

func (f *fixture) CheckStore() error { return f.err }

func (f *fixture) Report(context.Context) *peerpb.StoreReport { return nil }

func (f *fixture) SpreadHolds(context.Context, *metadata.Topic) error { return f.err }

func (f *fixture) AwaitBackup(context.Context, *metadata.Topic, []metadata.PartitionID) {}

func (f *fixture) LastWritten(_ context.Context, _ *metadata.Topic, _ []metadata.PartitionID, nowMs int64) (writtenMs, endTotal int64) {
	return nowMs + time.Hour.Milliseconds(), 1
}

func (f *fixture) Bounds(_ context.Context, _ time.Duration, _ *statepb.BoundsQuery, partitions []metadata.PartitionID) []*api.PartitionBounds {
	f.asked = append(f.asked, fmt.Sprintf("bounds of %d", len(partitions)))
	return nil
}

// TickAll creates a topic, as another client might while the coordinators answer.
func (f *fixture) TickAll(context.Context, *metadata.Topic, int64) (settledMs, latestMs int64, err error) {
	f.asked = append(f.asked, "tick")
	f.node.CreateTopic("late")
	return 1, 1, f.err
}

var errDown = errcode.New(errcode.Unavailable, "the partition is down")

func TestWithoutTheBarrierKnownTopicsAreFoundButNoneIsCalledUnknown(t *testing.T) {
	f := newFixture(t)
	_, err := f.metadata.Topic(f.ctx, "missing", "", 0)
	fakelog.WantCode(t, "a missing topic", err, errcode.UnknownTopic)

	f.node.Leading(metadata.GroupID).(*fakelog.Log).FailBarrier.Store(true)
	_, errs := f.metadata.FindAll(testkit.ContextFor(t, 100*time.Millisecond), []metadata.TopicPartition{{Topic: "missing"}, {Topic: "orders"}})
	fakelog.WantCode(t, "a topic that this view may lack", errs[0], errcode.Unavailable)
	testkit.Must(t, errs[1])
}

func TestAHoldThatMissesAPartitionIsInForceButNotAcknowledged(t *testing.T) {
	f := newFixture(t)
	add := &api.AddHoldRequest{Name: "audit", Topic: "orders"}
	f.err = errDown
	_, err := f.Holds.AddHold(f.ctx, add)
	fakelog.WantCode(t, "the hold", err, errcode.OutcomeUnknown)
	_, err = f.Topics.DeleteTopic(f.ctx, &api.DeleteTopicRequest{Name: "orders"})
	fakelog.WantCode(t, "a deletion", err, errcode.Held)
	f.err = nil
	_, err = f.Holds.AddHold(f.ctx, add)
	testkit.Must(t, err)
}

func TestOnlyAChangeOfProtectionMustReachThePartitions(t *testing.T) {
	f := newFixture(t)
	f.err = errDown
	_, err := f.Topics.AlterTopic(f.ctx, &api.AlterTopicRequest{Name: "orders", Config: testkit.Settings("retention.ms=1000")})
	testkit.Must(t, err)
	_, err = f.Topics.AlterTopic(f.ctx, &api.AlterTopicRequest{Name: "orders", Config: testkit.Settings("protect.groups=billing")})
	fakelog.WantCode(t, "a new protection", err, errcode.OutcomeUnknown)
}

func TestAPauseIsRefusedWhileABrokerThatWouldIgnoreItIsDown(t *testing.T) {
	f := newFixture(t)
	paused := testkit.Settings("cleanup.paused=true")
	_, err := f.Topics.AlterTopic(f.ctx, &api.AlterTopicRequest{Name: "orders", Config: paused})
	testkit.Must(t, err)

	old := &statepb.Broker{Id: f.node.Self.Node + 1, Disk: "down", FeatureLevel: 1}
	testkit.Must(t, f.node.Restore(fakelog.StateWith(t, f.node.Machine, old), nil))
	_, created := f.Topics.CreateTopic(f.ctx, &api.CreateTopicRequest{Name: "u", Config: paused})
	_, altered := f.Topics.AlterTopic(f.ctx, &api.AlterTopicRequest{Name: "orders", Config: paused})
	_, restored := f.Restores.BeginRestore(f.ctx, &api.BeginRestoreRequest{Restore: &api.Restore{Id: 1, Topics: []*api.CatalogTopic{
		{Name: "v", Id: "00000000-0000-4000-8000-000000000001", Config: paused, PartitionsMs: []int64{1}},
	}}})
	for _, err := range []error{created, altered, restored} {
		if err == nil || !strings.Contains(err.Error(), "upgrade it first") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestReplicasAreNotChosenWhileABrokerWouldIgnoreTheChoice(t *testing.T) {
	f := newFixture(t)
	old := &statepb.Broker{Id: f.node.Self.Node + 1, Disk: "down", FeatureLevel: 1}
	testkit.Must(t, f.node.Restore(fakelog.StateWith(t, f.node.Machine, old), nil))
	here := []*api.ReplicaAssignment{{Replicas: []int32{f.node.Self.Node}}}
	_, created := f.Topics.CreateTopic(f.ctx, &api.CreateTopicRequest{Name: "u", Assignments: here})
	_, altered := f.Topics.AlterTopic(f.ctx, &api.AlterTopicRequest{Name: "orders", Partitions: 2, Assignments: here})
	_, reassigned := f.Moves.ReassignPartitions(f.ctx, &api.ReassignPartitionsRequest{Reassignments: []*api.Reassignment{{Topic: "orders", Cancel: true}}})
	for _, err := range []error{created, altered, reassigned} {
		if err == nil || !strings.Contains(err.Error(), "upgrade it first") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestADeletionComesAfterTheLastWriteOfALeaderWhoseClockIsAhead(t *testing.T) {
	f := newFixture(t)
	aheadMs := time.Now().Add(time.Hour).UnixMilli()
	_, err := f.Topics.DeleteTopic(f.ctx, &api.DeleteTopicRequest{Name: "orders"})
	testkit.Must(t, err)
	if deletion := f.node.View().Deletions()[0]; deletion.GetTimeMs() <= aheadMs {
		t.Fatalf("the deletion is %v, but a record was written at %d or later", deletion, aheadMs)
	}
}

func TestASurveyReadsTheMetadataAndTheBoundsAfterTheClocks(t *testing.T) {
	f := newFixture(t)
	_, err := f.Surveys.Survey(f.ctx, new(api.SurveyRequest))
	testkit.Must(t, err)
	testkit.WantEqual(t, "steps", f.asked, "tick", "bounds of 2")
}

func TestStatusNamesWhatHasNoLeader(t *testing.T) {
	f := newFixture(t)
	f.node.CreateTopic("unled")
	status, err := f.Status.ClusterStatus(f.ctx, new(api.ClusterStatusRequest))
	testkit.Must(t, err)
	if status.GetHealthy() || status.GetProblems()[0] != `partition 0 of "unled" has no leader that is ready` {
		t.Fatalf("the problems are %q", status.GetProblems())
	}
	if counts := f.Status.Counts().Topics; counts != (RaftGroupCounts{Total: 2, Leaderless: 1, Led: 1}) {
		t.Fatalf("the counts are %+v", counts)
	}
}
