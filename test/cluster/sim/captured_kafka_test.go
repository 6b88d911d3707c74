package sim_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// moveWithin is how soon after a fault every client must be served again.
const moveWithin = 10 * time.Second

// nameAt returns a group name or transactional id whose coordinator a broker leads.
func nameAt(t *testing.T, c *sim.Cluster, id int, prefix string) string {
	t.Helper()
	franz := c.Franz()
	defer franz.Close()
	for i := range 10 * metadata.CoordinatorCount {
		name := fmt.Sprint(prefix, i)
		found := kadm.NewClient(franz).FindGroupCoordinators(t.Context(), name)[name]
		if testkit.Must(t, found.Err); int(found.NodeID) == id {
			return name
		}
	}
	t.Fatalf("broker %d leads no coordinator", id)
	return ""
}

// askKafka sends one request to one broker.
func askKafka[Response kmsg.Response](t *testing.T, c *sim.Cluster, id int, request kmsg.Request) Response {
	t.Helper()
	franz := c.Franz(kgo.SeedBrokers(c.KafkaAddr(id)))
	defer franz.Close()
	response, err := franz.SeedBrokers()[0].Request(t.Context(), request)
	testkit.Must(t, err)
	return response.(Response)
}

func kafkaMetadata(t *testing.T, c *sim.Cluster, id int, topics ...string) (brokers, leaders []int) {
	t.Helper()
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response := askKafka[*kmsg.MetadataResponse](t, c, id, request)
	for _, b := range response.Brokers {
		brokers = append(brokers, int(b.NodeID))
	}
	for _, topic := range response.Topics {
		leaders = append(leaders, int(topic.Partitions[0].Leader))
	}
	return slices.Sorted(slices.Values(brokers)), leaders
}

func kafkaCoordinator(t *testing.T, c *sim.Cluster, id int, name string) int {
	t.Helper()
	request := &kmsg.FindCoordinatorRequest{CoordinatorKey: name, CoordinatorKeys: []string{name}}
	return int(askKafka[*kmsg.FindCoordinatorResponse](t, c, id, request).Coordinators[0].NodeID)
}

func TestFranzLeavesItsOnlySeedOnceThatIsCutOff(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		d.Create("orders", 1)
		d.AwaitHealth()
		cut := c.Leader("orders", 0)
		dial := func(options ...kgo.Opt) *kgo.Client {
			return c.Franz(append(options, kgo.SeedBrokers(c.KafkaAddr(cut)), kgo.DefaultProduceTopic("orders"))...)
		}
		producer, reader := dial(), dial(kgo.ConsumeTopics("orders"))
		transactional := dial(kgo.TransactionalID(nameAt(t, c, cut, "id")))
		member := dial(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(nameAt(t, c, cut, "group")), kgo.DisableAutoCommit())
		admin := kadm.NewClient(dial())

		round := func(ctx context.Context, name string, producers ...*kgo.Client) {
			jobs := map[string]func() error{
				"an admin": func() error {
					_, err := admin.CreateTopic(ctx, 1, 1, nil, name)
					if errors.Is(err, kerr.RequestTimedOut) { // Its outcome is unknown, so the client leaves the retry to its caller.
						_, err = admin.CreateTopic(ctx, 1, 1, nil, name)
					}
					return err
				},
				"a transaction": func() error {
					testkit.Must(t, transactional.BeginTransaction())
					if err := transactional.ProduceSync(ctx, kgo.StringRecord("other")).FirstErr(); err != nil {
						return err
					}
					return transactional.EndTransaction(ctx, kgo.TryCommit)
				},
				"a reader": func() error { return pollFor(ctx, reader, name) },
				"a member": func() error {
					if err := pollFor(ctx, member, name); err != nil {
						return err
					}
					return member.CommitUncommittedOffsets(ctx)
				},
			}
			for i, p := range producers {
				jobs[fmt.Sprint("producer ", i)] = func() error { return p.ProduceSync(ctx, kgo.StringRecord(name)).FirstErr() }
			}
			runAll(ctx, t, jobs)
		}
		round(t.Context(), "before", producer)
		time.Sleep(time.Minute)

		c.Isolate(cut)
		round(testkit.ContextFor(t, moveWithin), "during", producer)
		round(testkit.ContextFor(t, moveWithin), "later", producer, dial())
	})
}

func pollFor(ctx context.Context, franz *kgo.Client, value string) error {
	for ctx.Err() == nil {
		if slices.ContainsFunc(franz.PollFetches(ctx).Records(), func(r *kgo.Record) bool { return string(r.Value) == value }) {
			return nil
		}
	}
	return ctx.Err()
}

// runAll runs jobs at once, and ends the test unless all have succeeded when ctx ends.
func runAll(ctx context.Context, t *testing.T, jobs map[string]func() error) {
	t.Helper()
	results := map[string]chan error{}
	for name, job := range jobs {
		result := make(chan error, 1)
		results[name] = result
		go func() { result <- job() }()
	}
	for name, result := range results {
		select {
		case err := <-result:
			result <- err
		case <-ctx.Done():
		}
		if len(result) == 0 {
			t.Errorf("%s was not served in time", name)
		} else if err := <-result; err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

func TestACutOffBrokerKeepsWhatItServesVisibleAndPointsElsewhereForTheRest(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		d.Create("orders", 1)
		_, err := d.CreateTopic(d.Ctx, client.TopicSpec{Name: "single", ReplicationFactor: 1})
		testkit.Must(t, err)
		cut := c.Leader("single", 0)
		c.Isolate(cut)
		time.Sleep(3 * time.Second)

		if brokers, leaders := kafkaMetadata(t, c, cut, "orders"); !slices.Equal(brokers, c.IDs(cut)) || leaders[0] != -1 {
			t.Errorf("for a topic that broker %d cannot serve, it lists brokers %v and leader %v", cut, brokers, leaders)
		}
		if brokers, leaders := kafkaMetadata(t, c, cut, "single", "orders"); !slices.Equal(brokers, c.IDs()) || leaders[0] != cut || !slices.Contains(c.IDs(cut), leaders[1]) {
			t.Errorf("with one that it can, broker %d lists brokers %v and leaders %v", cut, brokers, leaders)
		}
		if got := kafkaCoordinator(t, c, cut, "billing"); !slices.Contains(c.IDs(cut), got) {
			t.Errorf("broker %d names coordinator %d", cut, got)
		}
		c.Kill(c.IDs(cut)...)
		producer := c.Franz(kgo.SeedBrokers(c.KafkaAddr(cut)), kgo.DefaultProduceTopic("single"))
		testkit.Must(t, producer.ProduceSync(testkit.ContextFor(t, moveWithin), kgo.StringRecord("v")).FirstErr())
	})
}

// Leadership stays where it is, since every other voter lacks a link too.
func TestABrokerNamesALeaderThatOnlyItsPeersReach(t *testing.T) {
	sim.Test(t, sim.Config{Spares: 2}, func(t *testing.T, c *sim.Cluster) {
		const asked, other = 4, 5
		d := c.Connect(client.Config{})
		d.Create("orders", 1)
		testkit.Must(t, c.Join(d.Ctx, asked), c.Join(d.Ctx, other))
		d.AwaitHealth()
		leader := c.Leader("orders", 0)
		group := nameAt(t, c, leader, "group")
		for _, voter := range c.IDs(leader, asked, other) {
			c.Cut(other, voter)
		}
		c.Cut(asked, leader)
		time.Sleep(moveWithin)

		if brokers, leaders := kafkaMetadata(t, c, asked, "orders"); !slices.Equal(brokers, c.IDs()) || leaders[0] != leader {
			t.Errorf("broker %d leads, and broker %d lists brokers %v and leader %v", leader, asked, brokers, leaders)
		}
		if got := kafkaCoordinator(t, c, asked, group); got != leader {
			t.Errorf("broker %d coordinates, and broker %d names %d", leader, asked, got)
		}
	})
}

// Closing it would leave the writes that follow the question unanswered, and their retries would be stored again.
func TestAClientThatLosesARaceToCreateATopicKeepsItsConnection(t *testing.T) {
	sim.Test(t, sim.Config{Prepare: func(config *broker.Config) { config.AutoCreateTopics = true }}, func(t *testing.T, c *sim.Cluster) {
		var dials, lost atomic.Int32
		dial := func(ctx context.Context, _, address string) (net.Conn, error) {
			dials.Add(1)
			return c.Dial(ctx, address)
		}
		request := func() *kmsg.MetadataRequest {
			return &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("fresh")}}}
		}
		jobs := map[string]func() error{}
		for _, id := range c.IDs() {
			seed := c.Franz(kgo.SeedBrokers(c.KafkaAddr(id)), kgo.Dialer(dial)).SeedBrokers()[0]
			jobs[c.KafkaAddr(id)] = func() error {
				response, err := request().RequestWith(t.Context(), seed)
				if err != nil {
					return err
				}
				if response.Topics[0].ErrorCode != 0 {
					lost.Add(1)
				}
				return errOf(request().RequestWith(t.Context(), seed))
			}
		}
		runAll(testkit.ContextFor(t, time.Minute), t, jobs)
		if lost.Load() == 0 || int(dials.Load()) != len(jobs) {
			t.Errorf("%d clients lost the race, and %d opened %d connections", lost.Load(), len(jobs), dials.Load())
		}
	})
}
