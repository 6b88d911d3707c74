package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// joinGroup joins the tests' group, to read the fixture's topic.
func (f *fixture) joinGroup(config client.GroupConfig) *client.Group {
	f.t.Helper()
	config.Group, config.Topics, config.Logger = group, []string{topic}, testkit.Logger(f.t)
	g, err := f.client.JoinGroup(f.ctx, config)
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { _ = g.Close(f.t.Context()) }) // The context has ended, so this does not wait.
	return g
}

func (f *fixture) nextBatch(g *client.Group) client.Batch {
	f.t.Helper()
	for batch, err := range g.Batches(f.ctx) {
		testkit.Must(f.t, err)
		return batch
	}
	f.t.Fatal("there are no more batches")
	return client.Batch{}
}

func TestKilledStaticMemberRestartsWithoutARebalance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.addTopic(copies, 1)
	_, err := f.client.AlterTopic(f.ctx, client.TopicChange{Name: topic, Partitions: 4})
	testkit.Must(t, err)
	bystander := f.joinOverWire(group, "bystander", reads(topic))
	worker := f.startCopier(client.AtLeastOnce, "never")
	bystander.await(2)
	stop := bystander.watch()
	// Only the worker's two partitions are copied, so each life must have both.
	for life := range 2 {
		for partition := range int32(4) {
			mustAsk(f, pb.BrokerServiceClient.Produce, &pb.ProduceRequest{Topic: topic, Partition: partition, Records: []*pb.Record{{Value: fmt.Append(nil, "life ", life)}}})
		}
		worker.stdout.await(t, fmt.Sprintf(`(?s)wrote life %d.*wrote life %[1]d`, life))
		if life == 0 {
			worker.Kill()
			worker = f.startCopier(client.AtLeastOnce, "never")
		}
	}
	testkit.Must(t, stop())
	if members := f.describeGroup(group).GetMembers(); len(members) != 2 {
		t.Errorf("the members are %v", members)
	}
}

func TestSlowMemberIsNotEvicted(t *testing.T) {
	t.Parallel()
	const session = 2 * time.Second
	f := newFixture(t, loneBroker, nil)
	f.sendValues(topic, "slow")
	g := f.joinGroup(client.GroupConfig{SessionTimeout: session, StopAtEnd: true})
	id, calls := g.MemberID(), 0
	testkit.Must(t, g.Run(f.ctx, func(ctx context.Context, _ client.Batch) error {
		calls++
		// The batch takes as long as it takes to evict a silent member with a longer session.
		silent := f.joinOverWire(neighbourGroup(), "silent", &pb.Join{Topics: []string{topic}, SessionTimeoutMs: session.Milliseconds() + 500})
		f.awaitGroupGone(silent.group)
		return context.Cause(ctx)
	}))
	if calls != 1 || g.MemberID() != id {
		t.Errorf("the batch was handled %d times, and member %s is now %s", calls, id, g.MemberID())
	}
	f.wantCommitted(1)
}

func TestStuckMemberIsEvictedAndItsCommitRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	f.sendValues(topic, "stuck")
	g := f.joinGroup(client.GroupConfig{SessionTimeout: 10 * patience, ProcessingTimeout: 300 * time.Millisecond})
	for batch, err := range g.Batches(f.ctx) {
		testkit.Must(t, err)
		f.joinOverWire(group, "heir", reads(topic)).await(1)
		if cause, err := context.Cause(batch.Context()), g.Commit(f.ctx, batch); !errors.Is(cause, client.ErrNotOwner) || !errors.Is(err, client.ErrNotOwner) {
			t.Errorf("the batch's context ended with %v, and its commit gave %v", cause, err)
		}
		break
	}
	f.wantCommitted(-1)
	eventually(t, "the member to come back", func() error {
		members := f.describeGroup(group).GetMembers()
		if !slices.ContainsFunc(members, func(m *pb.GroupMember) bool { return m.GetId() == g.MemberID() }) {
			return fmt.Errorf("the members are %v", members)
		}
		return nil
	})
}

func TestMemberBelowTheLogStartFailsUnlessItChoseAReset(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(100)
	testkit.Must(t, f.client.CommitOffsets(f.ctx, group, client.GroupOffset{Topic: topic, Offset: 10}))
	f.trim(70)

	g := f.joinGroup(client.GroupConfig{})
	err := g.Run(f.ctx, func(_ context.Context, batch client.Batch) error {
		return fmt.Errorf("it skipped to offset %d", batch.Records[0].Offset)
	})
	if outOfRange, ok := errors.AsType[*client.OutOfRangeError](err); !ok || outOfRange.Lost() != 60 {
		t.Errorf("the run ended with %v, want an error for 60 lost records", err)
	}
	testkit.Must(t, g.Close(f.ctx))
	f.wantCommitted(10)

	var lost int64
	g = f.joinGroup(client.GroupConfig{Reset: client.ResetEarliest, OnDataLoss: func(loss client.DataLoss) { lost += loss.Lost }})
	if first := f.nextBatch(g).Records[0].Offset; first != 70 || lost != 60 {
		t.Errorf("the reset went to offset %d and reported %d lost records", first, lost)
	}
}
