package sim_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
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
				d := c.Connect(client.Config{})
				_, err := d.CreateTopic(d.Ctx, client.TopicSpec{Name: "single", ReplicationFactor: 1})
				testkit.Must(t, err)
				leader := c.Leader("single", 0)
				stalled := slices.DeleteFunc(d.Create("orders", 12).Partitions, func(p client.Partition) bool { return int(p.Leader) != leader })[:test.stalled]
				d.AwaitHealth()

				sends := make([]func(ctx context.Context, topic string, partition int32, value []byte) (wait func() error), writers+1)
				for i := range sends {
					sends[i] = librarySender(t, d.Producer(client.ProducerConfig{Partitioner: func(r client.Record, _ int) int32 { return r.Partition }}))
					if test.kafka {
						sends[i] = franzSender(c)
					}
					testkit.Must(t, sends[i](d.Ctx, "orders", stalled[i%len(stalled)].Partition, nil)(), sends[i](d.Ctx, "single", 0, nil)())
				}
				for _, id := range c.IDs(leader) {
					c.SlowDisk(id, time.Hour)
				}
				value := make([]byte, recordBytes)
				var waits []func() error
				for i, send := range sends[:writers] {
					for range batches {
						waits = append(waits, send(d.Ctx, "orders", stalled[i%len(stalled)].Partition, value))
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

				for _, id := range c.IDs(leader) {
					c.HealDisk(id)
				}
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
		for _, id := range c.IDs(leader) {
			c.SlowDisk(id, time.Hour)
		}
		time.Sleep(3 * time.Second)
		d.Send(client.Record{Topic: "single"})
		testkit.Until(testkit.ContextFor(t, 4*time.Second), t, "the record expires", func() bool { return d.Offsets("single")[0].StartOffset == 1 })
	})
}
