package main

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

// program returns the path of "broker" or "client".
func (o options) program(name string) (string, error) {
	if o.programs != "" {
		return filepath.Abs(filepath.Join(o.programs, name))
	}
	return cluster.Build("./cmd/" + name)
}

func installMillpond(ctx context.Context, o options) (string, error) {
	broker, brokerErr := o.program("broker")
	_, clientErr := o.program("client")
	if err := errors.Join(brokerErr, clientErr); err != nil {
		return "", err
	}
	if o.programs != "" {
		return output(ctx, exec.Command(broker, "--version"))
	}
	commit, err := output(ctx, exec.Command("git", "describe", "--always", "--dirty"))
	if err != nil {
		commit = "unknown" // The source need not be a checkout.
	}
	return commit, nil
}

func startMillpond(ctx context.Context, o options) (*testbed, error) {
	return startBrokers(ctx, o, cluster.Config{NoProxies: true})
}

func startMillpondForKafka(ctx context.Context, o options) (*testbed, error) {
	return startBrokers(ctx, o, cluster.Config{NoProxies: true, Kafka: true})
}

// startMillpondWithTLS encrypts what the client sends, and what the brokers send each other.
func startMillpondWithTLS(ctx context.Context, o options) (*testbed, error) {
	return startBrokers(ctx, o, cluster.Config{NoProxies: true, Secured: true})
}

// startBrokers leaves every setting at its default. With a Kafka listener, it drives that.
func startBrokers(ctx context.Context, o options, config cluster.Config) (_ *testbed, err error) {
	bed := new(testbed)
	if config.Binary, err = o.program("broker"); err != nil {
		return nil, err
	}
	if bed.cliPath, err = o.program("client"); err != nil {
		return nil, err
	}
	if bed.profiler, err = newProfiler(o.profileDir); err != nil {
		return nil, err
	}
	prepare := config.Prepare
	config.Brokers = replicas
	config.Prepare = func(id int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, bed.profiler.brokerFlags(id)...)
		if prepare != nil {
			prepare(id, cmd)
		}
	}
	if bed.brokers, err = cluster.Start(ctx, config); err != nil {
		return nil, err
	}
	bed.servers = bed.brokers
	if err := bed.connect(config.Kafka); err != nil {
		return nil, errors.Join(err, bed.Close())
	}
	return bed, nil
}

func (bed *testbed) connect(kafka bool) (err error) {
	d := millpondDriver{brokers: bed.brokers, config: client.Config{Brokers: bed.brokers.Addrs()}}
	if d.config.TLS, err = bed.brokers.AdminTLS(); err != nil {
		return err
	}
	if d.client, err = client.New(d.config); err != nil {
		return err
	}
	bed.driver, bed.profiler.tls = d, d.config.TLS
	if !kafka {
		return nil
	}
	listener, err := newKafkaDriver(bed.brokers.KafkaAddrs())
	bed.driver = listenerDriver{listener, d}
	return err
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
	config  client.Config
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
		c, err := client.New(d.config)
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
