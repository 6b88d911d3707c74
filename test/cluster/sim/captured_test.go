package sim_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// lastingFaults each leave a broker open to clients, and of no use to them.
var lastingFaults = map[string]func(t *testing.T, c *sim.Cluster, id int){
	"cut off":   func(_ *testing.T, c *sim.Cluster, id int) { c.Isolate(id) },
	"paused":    func(_ *testing.T, c *sim.Cluster, id int) { c.Pause(id) },
	"disk hung": func(_ *testing.T, c *sim.Cluster, id int) { c.SlowDisk(id, time.Hour) },
	"restarted with old metadata": func(t *testing.T, c *sim.Cluster, id int) {
		c.Kill(id)
		c.Isolate(id)
		c.Connect(client.Config{}).Create("unheard-of", 1)
		testkit.Must(t, c.Restart(t.Context(), id))
	},
}

func TestEveryClientLeavesItsOnlySeedOnceThatIsOfNoUse(t *testing.T) {
	for name, fault := range lastingFaults {
		for _, id := range []int{1, 2} { // the leader of the metadata, and a follower
			t.Run(fmt.Sprintf("broker %d %s", id, name), func(t *testing.T) {
				sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
					round := startClients(t, c, id)
					round(testkit.ContextFor(t, time.Minute), "before")
					time.Sleep(5 * time.Second)
					fault(t, c, id)
					round(testkit.ContextFor(t, moveWithin), "during")
				})
			})
		}
	}
}

// startClients returns a round of work for each kind of client. All that they use is led by the seed.
func startClients(t *testing.T, c *sim.Cluster, seed int) (round func(ctx context.Context, name string)) {
	connect := func() *client.Client { return c.Connect(client.Config{Brokers: []string{c.Addr(seed)}}).Client }
	ctx, admin := testkit.ContextFor(t, time.Hour), connect()
	topic, err := admin.CreateTopic(ctx, client.TopicSpec{Name: "orders", Partitions: 3})
	testkit.Must(t, err)
	time.Sleep(5 * time.Second) // for the leaders to reach their first replicas
	number := int32(slices.IndexFunc(topic.Partitions, func(p client.Partition) bool { return int(p.Replicas[0]) == seed }))
	config := client.ProducerConfig{Partitioner: func(client.Record, int) int32 { return number }}
	producer := c.Connect(client.Config{Brokers: []string{c.Addr(seed)}}).Producer(config)
	transactional, err := connect().NewTransactionalProducer(ctx, client.TransactionConfig{ID: nameAt(t, c, seed, "id"), Partitioner: config.Partitioner})
	testkit.Must(t, err)
	groupName := nameAt(t, c, seed, "group")
	group, err := connect().JoinGroup(ctx, client.GroupConfig{Group: groupName, Topics: []string{"orders"}, Logger: testkit.Quiet})
	testkit.Must(t, err)
	reader, describer, plain, plainGroup := connect(), connect(), c.API(c.IDs(seed)[0]), nameAt(t, c, seed, "plain")

	return func(ctx context.Context, name string) {
		record := client.Record{Topic: "orders", Value: []byte(name)}
		isWanted := func(r client.Record) bool { return string(r.Value) == name }
		runAll(ctx, t, map[string]func() error{
			"an admin": func() error { return errOf(admin.CreateTopic(ctx, client.TopicSpec{Name: name})) },
			"a description": func() error {
				for {
					described, err := describer.DescribeTopic(ctx, "orders")
					if err != nil || !described.Unconfirmed && described.Partitions[number].Leader != 0 {
						return err
					}
					wait.Sleep(ctx, 100*time.Millisecond)
				}
			},
			"a producer": func() error { return errOf(producer.Send(ctx, record)) },
			"a transaction": func() error {
				return transactional.Transact(ctx, func(tx *client.Txn) error { return errOf(tx.Send(ctx, client.Record{Topic: "orders"})) })
			},
			"a reader": func() error {
				for r, err := range reader.Read(ctx, client.ReadConfig{Topic: "orders", From: client.Earliest}) {
					if err != nil || isWanted(r) {
						return err
					}
				}
				return ctx.Err()
			},
			"a member": func() error {
				for b, err := range group.Batches(ctx) {
					if err == nil {
						err = group.Commit(ctx, b)
					}
					if err != nil || slices.ContainsFunc(b.Records, isWanted) {
						return err
					}
				}
				return ctx.Err()
			},
			"a forwarded write": untilAvailable(ctx, func() error {
				return errOf(plain.Produce(ctx, &api.ProduceRequest{Topic: "orders", Partition: number, Records: []*api.Record{{}}}))
			}),
			"a forwarded read": untilAvailable(ctx, func() error { return errOf(plain.Fetch(ctx, &api.FetchRequest{Topic: "orders", Partition: number})) }),
			"a forwarded commit": untilAvailable(ctx, func() error {
				return errOf(plain.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: plainGroup, Offsets: []*api.GroupOffset{{Topic: "orders"}}}))
			}),
		})
	}
}

func errOf[T any](_ T, err error) error { return err }

// untilAvailable retries as a plain gRPC client does. It sets no deadline of its own, so only the broker can end an attempt.
func untilAvailable(ctx context.Context, attempt func() error) func() error {
	return func() error {
		for {
			err := attempt()
			if code := status.Code(err); code != codes.Unavailable && code != codes.Unknown || !wait.Sleep(ctx, 100*time.Millisecond) {
				return err
			}
		}
	}
}

func TestABrokerWithOldMetadataDoesNotMakeAClientForgetTheNewBrokers(t *testing.T) {
	sim.Test(t, sim.Config{Spares: 2}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{Brokers: []string{c.Addr(3)}})
		d.Create("orders", 1)
		c.Isolate(3)
		testkit.Must(t, c.Join(d.Ctx, 4, 5))
		d.Create("unheard-of", 1)
		_, err := d.ListTopics(d.Ctx)
		testkit.Must(t, err)

		// Broker 3 is the only one that answers, and it lists 1 to 3.
		for _, id := range c.IDs(3) {
			c.Cut(sim.Clients, id)
		}
		_, err = d.ClusterStatus(d.Ctx)
		testkit.Must(t, err)
		c.HealAll()
		c.Pause(3)
		c.Cut(sim.Clients, 1)
		c.Cut(sim.Clients, 2)
		_, err = d.CreateTopic(testkit.ContextFor(t, moveWithin), client.TopicSpec{Name: "later"})
		testkit.Must(t, err)
	})
}
