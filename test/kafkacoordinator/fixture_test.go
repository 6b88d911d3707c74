// Package kafkacoordinator_test tests Kafka's groups and transactions with franz-go, against embedded brokers.
package kafkacoordinator_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.Overlap(2)
	goleak.VerifyTestMain(m)
}

const (
	topic      = "orders"
	partitions = 4
	group      = "billing"
)

type cluster struct {
	t     *testing.T
	ctx   context.Context
	nodes map[int]*broker.Node
	seeds []string
	grpc  *client.Client
	// kafka belongs to no group.
	kafka *kgo.Client
}

// start returns a cluster that has the topic.
func start(t *testing.T, size int) *cluster {
	t.Parallel()
	configs, peers := make([]broker.Config, size), map[int]string{}
	for i := range configs {
		configs[i] = broker.Config{ID: i + 1, Dir: t.TempDir(), Listen: testkit.AnyPort}
		if size > 1 {
			peers[i+1] = testkit.ReserveAddr(t)
			configs[i].Listen, configs[i].Peers = "", peers
		}
	}
	c := launch(t, configs...)
	_, err := c.grpc.CreateTopic(c.ctx, client.TopicSpec{Name: topic, Partitions: partitions})
	testkit.Must(t, err)
	return c
}

func launch(t *testing.T, configs ...broker.Config) *cluster {
	ctx := testkit.ContextFor(t, time.Minute)
	c := &cluster{t: t, ctx: ctx, nodes: map[int]*broker.Node{}}
	var addresses []string
	for _, config := range configs {
		config.KafkaListen, config.Logger = testkit.ReserveAddr(t), testkit.Logger(t)
		node, err := broker.Start(config)
		testkit.Must(t, err)
		t.Cleanup(func() { testkit.Must(t, node.Close()) })
		c.nodes[config.ID], c.seeds, addresses = node, append(c.seeds, node.KafkaAddr()), append(addresses, node.Addr())
	}
	for _, node := range c.nodes {
		testkit.Must(t, node.Ready(ctx))
	}
	var err error
	c.grpc, err = client.New(client.Config{Brokers: addresses})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = c.grpc.Close() })
	c.kafka = c.client()
	return c
}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.seeds...), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond),
		// The short back-off would use up the default 20 retries within one slow election.
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.RequestRetries(1000),
	}, options...)...)
	testkit.Must(c.t, err)
	c.t.Cleanup(cl.Close)
	return cl
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	testkit.Until(c.ctx, c.t, what, holds)
}

// ask sends a request to the coordinator that it names.
func ask[Response kmsg.Response](c *cluster, request kmsg.Request) Response {
	c.t.Helper()
	response, err := c.kafka.Request(c.ctx, request)
	testkit.Must(c.t, err)
	return response.(Response)
}

// expect checks an error code. Nil stands for none.
func (c *cluster) expect(code int16, want *kerr.Error) {
	c.t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		c.t.Errorf("got %v, want %v", got, want)
	}
}

// produce writes one record to each partition.
func (c *cluster) produce(cl *kgo.Client, value string) {
	c.t.Helper()
	var records []*kgo.Record
	for i := range int32(partitions) {
		records = append(records, &kgo.Record{Partition: i, Value: []byte(value)})
	}
	testkit.Must(c.t, cl.ProduceSync(c.ctx, records...).FirstErr())
}

// expectCommitted checks that read-committed consumers of both protocols see these values in partition 0, and nothing between them.
func (c *cluster) expectCommitted(want ...string) {
	c.t.Helper()
	var overKafka, overGRPC []string
	cl := c.client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	defer cl.Close()
	for len(overKafka) < len(want) && c.ctx.Err() == nil {
		cl.PollFetches(c.ctx).EachRecord(func(r *kgo.Record) { overKafka = append(overKafka, string(r.Value)) })
	}
	for r, err := range c.grpc.Read(c.ctx, client.ReadConfig{Topic: topic, Partitions: []int32{0}, StopAtEnd: true}) {
		testkit.Must(c.t, err)
		overGRPC = append(overGRPC, string(r.Value))
	}
	if !slices.Equal(overKafka, want) || !slices.Equal(overGRPC, want) {
		c.t.Errorf("Kafka's protocol reads %q and gRPC %q, want %q", overKafka, overGRPC, want)
	}
}

// stopCoordinator stops the broker that coordinates a group or transactional id.
func (c *cluster) stopCoordinator(key string) {
	var found *kmsg.FindCoordinatorResponse
	c.eventually("there is a coordinator", func() bool {
		found = ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: key})
		return found.ErrorCode == 0
	})
	testkit.Must(c.t, c.nodes[int(found.NodeID)].Close())
}
