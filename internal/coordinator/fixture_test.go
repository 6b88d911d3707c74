package coordinator_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	goleak.VerifyTestMain(m)
}

const (
	topic      = "orders"
	partitions = 4
	group      = "billing"
)

type cluster struct {
	*embedded.Cluster
	// kafka belongs to no group. It speaks the first transaction protocol, unless a test replaces it.
	kafka *kgo.Client
}

// start returns a cluster that has the topic.
func start(t *testing.T, size int) *cluster {
	t.Parallel()
	c := &cluster{Cluster: embedded.NewCluster(t, size, embedded.Kafka)}
	c.kafka = c.client(embedded.FirstTransactionProtocol())
	c.Create(topic, partitions)
	return c
}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	return c.Franz(append([]kgo.Opt{
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.FetchMaxWait(100 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.RequestRetries(1000), // The short back-off would use up the default 20 within one slow election.
	}, options...)...)
}

// ask sends a request to the coordinator that it names.
func ask[Response kmsg.Response](c *cluster, request kmsg.Request) Response {
	c.T.Helper()
	response, err := c.kafka.Request(c.Ctx, request)
	testkit.Must(c.T, err)
	return response.(Response)
}

// expect checks an error code. Nil stands for none.
func (c *cluster) expect(code int16, want *kerr.Error) {
	c.T.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		c.T.Errorf("got %v, want %v", got, want)
	}
}

// produce writes one record to each partition.
func (c *cluster) produce(cl *kgo.Client, value string) {
	c.T.Helper()
	var records []*kgo.Record
	for i := range int32(partitions) {
		records = append(records, &kgo.Record{Partition: i, Value: []byte(value)})
	}
	testkit.Must(c.T, cl.ProduceSync(c.Ctx, records...).FirstErr())
}

// expectCommitted checks that read-committed consumers of both protocols see these values in partition 0, and nothing between them.
func (c *cluster) expectCommitted(want ...string) {
	c.T.Helper()
	var overKafka, overGRPC []string
	cl := c.client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	defer cl.Close()
	for len(overKafka) < len(want) && c.Ctx.Err() == nil {
		cl.PollFetches(c.Ctx).EachRecord(func(r *kgo.Record) { overKafka = append(overKafka, string(r.Value)) })
	}
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, Partitions: []int32{0}, StopAtEnd: true}) {
		testkit.Must(c.T, err)
		overGRPC = append(overGRPC, string(r.Value))
	}
	if !slices.Equal(overKafka, want) || !slices.Equal(overGRPC, want) {
		c.T.Errorf("Kafka's protocol reads %q and gRPC %q, want %q", overKafka, overGRPC, want)
	}
}

// stopCoordinator stops the broker that coordinates a group or transactional id.
func (c *cluster) stopCoordinator(key string) {
	var found *kmsg.FindCoordinatorResponse
	c.Eventually("there is a coordinator", func() bool {
		found = ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: key})
		return found.ErrorCode == 0
	})
	c.Nodes[found.NodeID].Stop()
}
