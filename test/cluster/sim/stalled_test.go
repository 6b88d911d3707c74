package sim_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

func TestPartitionsWhoseFollowersStallHoldUpNoOther(t *testing.T) {
	// Each writer has five batches in flight, so they have 55 MB, which is more than any budget.
	const writers, batches, recordBytes = 12, 5, 950_000
	for _, test := range []struct {
		name    string
		stalled int
		kafka   bool
	}{{"one", 1, false}, {"four", 4, false}, {"four, over Kafka's protocol", 4, true}} {
		t.Run(test.name, func(t *testing.T) {
			sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
				leader, led := withSingle(t, c, 12)
				d, stalled := c.Connect(client.Config{}), led[:test.stalled]

				sends := make([]func(ctx context.Context, topic string, partition int32, value []byte) (wait func() error), writers+1)
				for i := range sends {
					sends[i] = librarySender(t, d.Producer(client.ProducerConfig{Partitioner: func(r client.Record, _ int) int32 { return r.Partition }}))
					if test.kafka {
						sends[i] = franzSender(c)
					}
					testkit.Must(t, sends[i](d.Ctx, "orders", stalled[i%len(stalled)], nil)(), sends[i](d.Ctx, "single", 0, nil)())
				}
				heal := stallFollowers(c, leader)
				value := make([]byte, recordBytes)
				var waits []func() error
				for i, send := range sends[:writers] {
					for range batches {
						waits = append(waits, send(d.Ctx, "orders", stalled[i%len(stalled)], value))
					}
				}
				time.Sleep(100 * time.Millisecond)

				ctx := testkit.ContextFor(t, 3*time.Second)
				others := sends[writers:]
				if !test.kafka { // Kafka's protocol answers the requests of a connection in order.
					others = sends[writers-1:]
				}
				jobs := map[string]func() error{}
				for i, send := range others {
					jobs[fmt.Sprint("writer ", i)] = send(ctx, "single", 0, value)
				}
				runAll(ctx, t, jobs)

				heal()
				for _, wait := range waits {
					testkit.Must(t, wait())
				}
				var stored int64
				for _, p := range d.Offsets("orders") {
					stored += p.EndOffset
				}
				if want := int64(len(sends) + len(waits)); stored != want {
					t.Errorf("%d records are stored, want %d", stored, want)
				}
			})
		})
	}
}

func librarySender(t *testing.T, p *client.Producer) func(context.Context, string, int32, []byte) func() error {
	return func(ctx context.Context, topic string, partition int32, value []byte) func() error {
		ack, err := p.Enqueue(ctx, client.Record{Topic: topic, Partition: partition, Value: value})
		testkit.Must(t, err)
		return func() error {
			_, err := ack.Wait(ctx)
			return err
		}
	}
}

func franzSender(c *sim.Cluster) func(context.Context, string, int32, []byte) func() error {
	franz := c.Franz(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	return func(ctx context.Context, topic string, partition int32, value []byte) func() error {
		done := make(chan error, 1)
		franz.Produce(ctx, &kgo.Record{Topic: topic, Partition: partition, Value: value}, func(_ *kgo.Record, err error) { done <- err })
		return func() error { return <-done }
	}
}

func TestAStalledPartitionHoldsUpNoOthersRetention(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		_, err := d.CreateTopic(d.Ctx, client.TopicSpec{Name: "single", ReplicationFactor: 1, Config: testkit.Settings("retention.ms=1")})
		testkit.Must(t, err)
		leader := c.Leader("single", 0)
		d.Create("orders", 3, "retention.ms=1000")
		d.AwaitHealth()
		for number := range int32(3) {
			d.Produce(client.ProducerConfig{Partitioner: func(client.Record, int) int32 { return number }}, client.Record{Topic: "orders"})
		}
		stallFollowers(c, leader)
		time.Sleep(3 * time.Second)
		d.Send(client.Record{Topic: "single"})
		testkit.Until(testkit.ContextFor(t, 4*time.Second), t, "the record expires", func() bool { return d.Offsets("single")[0].StartOffset == 1 })
	})
}

// withSingle creates "single", with one replica, and "orders". It returns their common leader, and the partitions of "orders" that it leads.
func withSingle(t *testing.T, c *sim.Cluster, partitions int32, settings ...string) (leader int, led []int32) {
	d := c.Connect(client.Config{})
	_, err := d.CreateTopic(d.Ctx, client.TopicSpec{Name: "single", ReplicationFactor: 1, Config: testkit.Settings(settings...)})
	testkit.Must(t, err)
	leader = c.Leader("single", 0)
	for _, p := range d.Create("orders", partitions, settings...).Partitions {
		if int(p.Leader) == leader {
			led = append(led, p.Partition)
		}
	}
	d.AwaitHealth()
	return leader, led
}

func stallFollowers(c *sim.Cluster, leader int) (heal func()) {
	for _, id := range c.IDs(leader) {
		c.SlowDisk(id, time.Hour)
	}
	return func() {
		for _, id := range c.IDs(leader) {
			c.HealDisk(id)
		}
	}
}

func TestUnaryCallsToStalledPartitionsLeaveRoomForOthers(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		leader, led := withSingle(t, c, 12)
		records := []*api.Record{{Value: make([]byte, 950_000)}}
		produce := func(ctx context.Context, topic string, partition int32) error {
			return errOf(c.API(leader).Produce(ctx, &api.ProduceRequest{Topic: topic, Partition: partition, Records: records}))
		}
		heal, results := stallFollowers(c, leader), make(chan error, 55)
		for i := range cap(results) {
			go func() { results <- produce(t.Context(), "orders", led[i%len(led)]) }()
			time.Sleep(10 * time.Millisecond)
		}
		ctx := testkit.ContextFor(t, 3*time.Second)
		runAll(ctx, t, map[string]func() error{"another partition's writer": untilAvailable(ctx, func() error { return produce(ctx, "single", 0) })})
		heal()
		waited := 0
		for range cap(results) {
			if <-results == nil {
				waited++
			}
		}
		if waited < 8 {
			t.Errorf("%d calls waited out the stall, and there is room for 8", waited)
		}
	})
}

func TestAStalledPartitionHoldsUpNoOthersCompaction(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		leader, led := withSingle(t, c, 3, "cleanup.policy=compact", "min.compaction.lag.ms=1000", "max.compaction.lag.ms=1000")
		ctx, broker := testkit.ContextFor(t, time.Minute), c.API(leader)
		writeTwice := func(topic string, partition int32) (compacted func() bool) {
			record := &api.Record{Key: []byte("k"), Value: []byte("v")}
			testkit.Must(t, errOf(broker.Produce(ctx, &api.ProduceRequest{Topic: topic, Partition: partition, Records: []*api.Record{record, record}})))
			return func() bool {
				fetched, err := broker.Fetch(ctx, &api.FetchRequest{Topic: topic, Partition: partition})
				return err == nil && len(fetched.GetRecords()) == 1
			}
		}
		stalled := writeTwice("orders", led[0])
		heal := stallFollowers(c, leader)
		time.Sleep(2 * time.Second)
		testkit.Until(testkit.ContextFor(t, 4*time.Second), t, "the other partition is compacted", writeTwice("single", 0))

		// Every commit takes longer than the first run waited.
		heal()
		for _, id := range c.IDs(leader) {
			c.SlowDisk(id, 1500*time.Millisecond)
		}
		testkit.Until(ctx, t, "the slow partition is compacted", stalled)
	})
}

// The refusal's answer waits behind that of a stalled batch, so the producer sends on for as long as the stall lasts.
func TestNoKafkaBatchOvertakesOneThatAStalledPartitionRefused(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		leader, led := withSingle(t, c, 3)
		broker := c.Franz(kgo.MaxVersions(kversion.V3_6_0())).Broker(leader)
		send := func(valueBytes int) <-chan error {
			var builder batch.Builder
			builder.Add(batch.Record{TimeMs: time.Now().UnixMilli(), Value: make([]byte, valueBytes)})
			request := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{
				{Partition: led[0], Records: builder.Finish(batch.Options{Producer: batch.NoProducer})},
			}}}}
			result := make(chan error, 1)
			go func() {
				response, err := broker.Request(t.Context(), request)
				if err == nil {
					err = kerr.ErrorForCode(response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
				}
				result <- err
			}()
			return result
		}
		testkit.Must(t, <-send(1))
		heal := stallFollowers(c, leader)
		first := send(600_000)
		time.Sleep(1200 * time.Millisecond)
		second := send(600_000)
		time.Sleep(500 * time.Millisecond)
		third := send(1)
		time.Sleep(100 * time.Millisecond)
		heal()
		testkit.Must(t, <-first)
		if second, third := <-second, <-third; !errors.Is(second, kerr.NotEnoughReplicas) || !errors.Is(third, kerr.NotEnoughReplicas) {
			t.Fatalf("the second batch got %v, and the third %v", second, third)
		}
		time.Sleep(100 * time.Millisecond)
		testkit.Must(t, <-send(600_000))
	})
}
