package main

import (
	"context"
	"errors"
	"os/exec"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

func installMillpond(ctx context.Context) (string, error) {
	for _, program := range []string{"./cmd/broker", "./cmd/client"} {
		if _, err := cluster.Build(program); err != nil {
			return "", err
		}
	}
	commit, err := output(ctx, exec.Command("git", "describe", "--always", "--dirty"))
	if err != nil {
		commit = "unknown" // The source need not be a checkout.
	}
	return commit, nil
}

func startMillpond(ctx context.Context, o options) (*testbed, error) {
	return startBrokers(ctx, o, false, func(d millpondDriver) (driver, error) { return d, nil })
}

func startMillpondForKafka(ctx context.Context, o options) (*testbed, error) {
	return startBrokers(ctx, o, true, func(d millpondDriver) (driver, error) {
		kafka, err := newKafkaDriver(d.brokers.KafkaAddrs(), nil)
		return listenerDriver{kafka, d}, err
	})
}

// startBrokers leaves every setting at its default.
func startBrokers(ctx context.Context, o options, kafka bool, drive func(millpondDriver) (driver, error)) (_ *testbed, err error) {
	bed := new(testbed)
	if bed.cliPath, err = cluster.Build("./cmd/client"); err != nil {
		return nil, err
	}
	if bed.profiler, err = newProfiler(o.profileDir); err != nil {
		return nil, err
	}
	bed.brokers, err = cluster.Start(ctx, cluster.Config{
		Brokers: replicas, NoProxies: true, Kafka: kafka,
		Prepare: func(id int, cmd *exec.Cmd) { cmd.Args = append(cmd.Args, bed.profiler.brokerFlags(id)...) },
	})
	if err != nil {
		return nil, err
	}
	bed.servers = bed.brokers
	c, err := client.New(client.Config{Brokers: bed.brokers.Addrs()})
	if err == nil {
		bed.driver, err = drive(millpondDriver{bed.brokers, c})
	}
	if err != nil {
		return nil, errors.Join(err, bed.Close())
	}
	return bed, nil
}

// listenerDriver is Kafka's client on Millpond.
type listenerDriver struct {
	*kafkaDriver
	native millpondDriver
}

func (d listenerDriver) inSync(ctx context.Context, t topic) error { return d.native.inSync(ctx, t) }

func (d listenerDriver) disconnect() {
	d.kafkaDriver.disconnect()
	d.native.disconnect()
}

type millpondDriver struct {
	brokers *cluster.Cluster
	client  *client.Client
}

func (d millpondDriver) createTopic(ctx context.Context, t topic) error {
	_, err := d.client.CreateTopic(ctx, client.TopicSpec{Name: t.name, Partitions: int32(t.partitions), ReplicationFactor: replicas})
	return err
}

func (d millpondDriver) deleteTopic(ctx context.Context, t topic) error {
	return d.client.DeleteTopic(ctx, t.name)
}

func (d millpondDriver) inSync(ctx context.Context, _ topic) error {
	return d.brokers.CheckHealth(ctx, d.brokers.IDs()...)
}

func (d millpondDriver) leader(ctx context.Context, t topic) (int, error) {
	return d.brokers.Leader(ctx, t.name, 0)
}

// count counts offsets, which transaction markers take too.
func (d millpondDriver) count(ctx context.Context, t topic) (records int64, err error) {
	offsets, err := d.client.ListOffsets(ctx, client.OffsetQuery{Topic: t.name})
	for _, p := range offsets {
		records += p.EndOffset
	}
	return records, err
}

func (d millpondDriver) disconnect() { _ = d.client.Close() } // Nothing is left to lose.

func (d millpondDriver) newProducer(_ context.Context, t topic, _ tuning) (producer, error) {
	p, err := d.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, BufferBytes: inFlightBytes})
	return &millpondProducer{topic: t, producer: p}, err
}

// newConsumer shares no connection with a producer, as in another process.
func (d millpondDriver) newConsumer(_ context.Context, t topic) (consumer, error) {
	return func(ctx context.Context, each func(int, []byte) error) error {
		c, err := client.New(client.Config{Brokers: d.brokers.Addrs()})
		if err != nil {
			return err
		}
		defer c.Close()
		for batch, err := range c.ReadBatches(ctx, client.ReadConfig{Topic: t.name}) {
			if err != nil {
				return err
			}
			for i := range batch.Records {
				if err := each(int(batch.Partition), batch.Records[i].Value); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	}, nil
}

type millpondProducer struct {
	topic    topic
	producer *client.Producer
	value    []byte
}

func (p *millpondProducer) record(n int64) client.Record {
	p.value = p.topic.value(p.value, n)
	return client.Record{Topic: p.topic.name, Partition: int32(p.topic.partitionOf(n)), Value: p.value}
}

func (p *millpondProducer) enqueue(ctx context.Context, n int64) error {
	_, err := p.producer.Enqueue(ctx, p.record(n))
	return err
}

func (p *millpondProducer) flush(ctx context.Context) error { return p.producer.Flush(ctx) }

func (p *millpondProducer) send(ctx context.Context, n int64) error {
	_, err := p.producer.Send(ctx, p.record(n))
	return err
}

func (p *millpondProducer) close() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.producer.Close(ctx) // Only a run that has failed leaves records unflushed.
}
