package broker

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// delayDeletes keeps the deletes that other brokers send n waiting until resume is closed, as an
// election of the metadata's leader would. Call it before another broker joins.
func delayDeletes(n *Node, resume <-chan struct{}) (waiting <-chan *statepb.DeleteTopic) {
	m, arrived := n.member.Load(), make(chan *statepb.DeleteTopic, 1)
	// A second router keeps the service's own handler, which the node's is about to lose.
	config := m.node
	config.Router = forward.NewRouter(config.Self, config.Host, m.network)
	cluster.NewMetadata(config, m.replica, "", m.network)

	forward.Register(m.node.Router, forward.Repeatable, func(ctx context.Context, _ forward.Leader, command *statepb.MetadataCommand) (*statepb.MetadataResult, error) {
		if deletion := command.GetDeleteTopic(); deletion != nil {
			select {
			case arrived <- deletion:
			default:
			}
			select {
			case <-resume:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		encoded, err := deliver(ctx, config.Router, metadata.GroupID, command)
		if err != nil {
			return nil, err
		}
		result := new(statepb.MetadataResult)
		return result, proto.Unmarshal(encoded, result)
	})
	return arrived
}

// No backup has such a record and no gap reports it, so a restore to its time must not have the topic.
func TestARecordWrittenWhileADeleteIsDelayedComesAfterTheDeletion(t *testing.T) {
	t.Parallel()
	ctx, leader, resume := testkit.Context(t), start(t, Config{}), make(chan struct{})
	waiting := delayDeletes(leader, resume)
	c := connect(t, client.Config{}, leader)
	_, err := c.CreateTopic(ctx, client.TopicSpec{Name: "orders"})
	testkit.Must(t, err)
	early := produce(t, leader, "orders", "copied")
	run := backup.RunConfig{To: "file://" + t.TempDir(), Logger: testkit.Quiet}
	_, err = backup.Run(ctx, c, run)
	testkit.Must(t, err)

	asked, deleted := start(t, Config{ID: 2, Join: leader.Addr()}), make(chan error, 1)
	go func() {
		_, err := asked.member.Load().grpc.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: "orders"})
		deleted <- err
	}()
	select {
	case deletion := <-waiting:
		sentMs := max(time.Now().UnixMilli(), deletion.GetTimeMs())
		testkit.Until(ctx, t, "the clock moves on", func() bool { return time.Now().UnixMilli() > sentMs })
	case err := <-deleted:
		t.Fatalf("the delete was not delayed: %v", err)
	}
	late := produce(t, leader, "orders", "never copied")
	close(resume)
	testkit.Must(t, <-deleted)
	_, err = backup.Run(ctx, c, run)
	testkit.Must(t, err)

	target := connect(t, client.Config{}, start(t, Config{}))
	topicsAsOf := func(written *api.ProduceResponse) int {
		t.Helper()
		_, err := backup.Restore(ctx, target, backup.RestoreConfig{From: run.To, ToTime: time.UnixMilli(written.GetAppendTimeMs())})
		testkit.Must(t, err)
		topics, err := target.ListTopics(ctx)
		testkit.Must(t, err)
		return len(topics)
	}
	if topicsAsOf(late) != 0 {
		t.Fatal("a restore to the time of the late record has the topic, though the backup lacks that record")
	}
	if topicsAsOf(early) != 1 {
		t.Fatal("a restore to the time of the early record lacks the topic")
	}
}
