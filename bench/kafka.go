package main

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

//go:embed pom.xml
var kafkaPOM string

// kafkaJVMFlags are those of kafka-server-start.sh, less its logging and JMX.
var kafkaJVMFlags = []string{
	"-Xmx1G", "-Xms1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
	"-XX:-UseDynamicNumberOfCompilerThreads", // so that their time can be counted
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}

// kafkaConfig departs from the defaults to help Kafka: the kernel sizes the socket
// buffers, followers fetch many batches at a time, and a deleted topic goes at
// once, not in the middle of a later workload.
const kafkaConfig = `
node.id=%[1]d
process.roles=broker,controller
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
advertised.listeners=PLAINTEXT://%[2]s
controller.listener.names=CONTROLLER
controller.quorum.voters=%[4]s
log.dirs=%[5]s
auto.create.topics.enable=false
min.insync.replicas=2
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
replica.fetch.max.bytes=8388608
replica.fetch.response.max.bytes=33554432
log.segment.delete.delay.ms=200
log.initial.task.delay.ms=200
`

func kafkaJars(ctx context.Context, o options) (string, error) {
	return tool(ctx, o, "kafka", kafkaPOM, func(dir, pom string) *exec.Cmd {
		return exec.Command("mvn", "--batch-mode", "--quiet", "--file", pom, "-DincludeScope=runtime", "-DoutputDirectory="+dir,
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
	})
}

func installKafka(ctx context.Context, o options) (string, error) {
	const advice = "Kafka needs Java (17 or later) and Maven; -systems can leave it out"
	java, err := output(ctx, exec.Command("java", "--version"))
	if err != nil {
		return "", fmt.Errorf("%s: %w", advice, err)
	}
	jars, err := kafkaJars(ctx, o)
	if err != nil {
		return "", fmt.Errorf("%s: %w", advice, err)
	}
	version, err := output(ctx, kafkaCommand(jars, "kafka.Kafka", "--version"))
	java, _, _ = strings.Cut(java, "\n")
	return version + " on " + java, err
}

func kafkaCommand(jars string, args ...string) *exec.Cmd {
	return exec.Command("java", slices.Concat(kafkaJVMFlags, []string{"-cp", filepath.Join(jars, "*")}, args)...)
}

func startKafka(ctx context.Context, o options) (*testbed, error) {
	config := func(p *peers, id int) string {
		voters := perServer(func(id int) string { return fmt.Sprintf("%d@%s", id, p.peerAddr(id)) })
		return fmt.Sprintf(kafkaConfig, id, p.clientAddr(id), p.peerAddr(id), strings.Join(voters, ","), p.Dir(id))
	}
	connect := func(ctx context.Context, p *peers) (driver, error) {
		d, err := newKafkaDriver(perServer(p.clientAddr))
		if err != nil {
			return nil, err
		}
		if err := await(ctx, "three brokers", func() error { return d.formed(ctx) }); err != nil {
			d.disconnect()
			return nil, err
		}
		return d, nil
	}
	jars, err := kafkaJars(ctx, o)
	if err != nil {
		return nil, err
	}
	return startPeers(ctx, config, func(file string) (*exec.Cmd, error) {
		_, err := output(ctx, kafkaCommand(jars, "kafka.tools.StorageTool", "format", "--cluster-id", "bWlsbHBvbmQtYmVuY2gtMQ", "--config", file))
		return kafkaCommand(jars, "kafka.Kafka", file), err
	}, connect)
}

const (
	// kafkaRetryPause replaces pauses of up to 5 s, so that a failover times the brokers and not the client.
	kafkaRetryPause = 20 * time.Millisecond
	// kafkaBatchBytes is about the most that a broker takes by default.
	kafkaBatchBytes = 1 << 20
	// kafkaLinger lets batches fill. A full buffer ends it.
	kafkaLinger     = 50 * time.Millisecond
	kafkaFetchBytes = 4 << 20 // For each partition.
	// kafkaRejoinTime lets brokers that were paused find out that they have been fenced.
	kafkaRejoinTime = 4 * time.Second
)

// kafkaDriver is franz-go, with the same settings for Kafka and for Millpond's Kafka listener.
type kafkaDriver struct {
	addrs       []string
	topicConfig map[string]*string
	client      *kgo.Client
	admin       *kadm.Client
}

func newKafkaDriver(addrs []string) (_ *kafkaDriver, err error) {
	d := &kafkaDriver{addrs: addrs}
	if d.client, err = d.connect(); err != nil {
		return nil, err
	}
	d.admin = kadm.NewClient(d.client)
	return d, nil
}

func (d *kafkaDriver) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options,
		kgo.SeedBrokers(d.addrs...),
		kgo.MetadataMinAge(kafkaRetryPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return kafkaRetryPause }),
	)...)
}

func (d *kafkaDriver) disconnect() { d.client.Close() }

// formed asks a broker, not the client's cache.
func (d *kafkaDriver) formed(ctx context.Context) error {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, d.client)
	if err == nil && len(metadata.Brokers) != replicas {
		err = fmt.Errorf("%d have joined", len(metadata.Brokers))
	}
	return err
}

func (d *kafkaDriver) createTopic(ctx context.Context, t topic) error {
	_, err := d.admin.CreateTopic(ctx, int32(t.partitions), replicas, d.topicConfig, t.name)
	return err
}

func (d *kafkaDriver) deleteTopic(ctx context.Context, t topic) error {
	_, err := d.admin.DeleteTopic(ctx, t.name)
	return err
}

func (d *kafkaDriver) partitions(ctx context.Context, t topic) ([]kmsg.MetadataResponseTopicPartition, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
	metadata, err := request.RequestWith(ctx, d.client)
	if err != nil {
		return nil, err
	}
	if len(metadata.Topics) != 1 || len(metadata.Topics[0].Partitions) != t.partitions {
		return nil, fmt.Errorf("a broker does not know topic %s", t.name)
	}
	return metadata.Topics[0].Partitions, nil
}

// inSync need not look at offsets: acks=all waits for the whole ISR.
func (d *kafkaDriver) inSync(ctx context.Context, t topic) error {
	partitions, err := d.partitions(ctx, t)
	for _, p := range partitions {
		if p.Leader < 0 || len(p.ISR) != replicas {
			return fmt.Errorf("partition %d has leader %d and ISR %v", p.Partition, p.Leader, p.ISR)
		}
	}
	return err
}

func (d *kafkaDriver) leader(ctx context.Context, t topic) (int, error) {
	partitions, err := d.partitions(ctx, t)
	if err != nil {
		return 0, err
	}
	return int(partitions[0].Leader), nil
}

func (d *kafkaDriver) count(ctx context.Context, t topic) (records int64, err error) {
	var ends kadm.ListedOffsets
	err = await(ctx, "the end offsets", func() (err error) { // A new leader refuses for a moment.
		if ends, err = d.admin.ListEndOffsets(ctx, t.name); err != nil {
			return err
		}
		return ends.Error()
	})
	ends.Each(func(end kadm.ListedOffset) { records += end.Offset })
	return records, err
}

// newProducer leaves acks=all and idempotence on, with which the client keeps five requests in flight to each broker.
func (d *kafkaDriver) newProducer(_ context.Context, t topic, tuned tuning) (producer, error) {
	linger := kafkaLinger
	if tuned == forLatency {
		linger = 0
	}
	c, err := d.connect(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(kafkaBatchBytes),
		kgo.ProducerLinger(linger),
		kgo.MaxBufferedRecords(inFlightBytes/t.recordBytes),
		kgo.UnknownTopicRetries(-1),
	)
	p := &kafkaProducer{topic: t, client: c}
	p.spare.New = func() any { return new(kgo.Record) }
	p.settled = p.settle
	return p, err
}

func (d *kafkaDriver) newConsumer(_ context.Context, t topic) (consumer, error) {
	return func(ctx context.Context, each func(int, []byte) error) error {
		c, err := d.connect(kgo.ConsumeTopics(t.name), kgo.FetchMaxPartitionBytes(kafkaFetchBytes))
		if err != nil {
			return err
		}
		defer c.Close()
		for {
			fetches := c.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			for r := range fetches.RecordsAll() {
				if err := each(int(r.Partition), r.Value); err != nil {
					return err
				}
			}
		}
	}, nil
}

type kafkaProducer struct {
	topic  topic
	client *kgo.Client
	// The client keeps a record until it is settled. Reusing them, and one
	// method value, spares it allocations that the other clients do not have.
	spare   sync.Pool
	settled func(*kgo.Record, error)
	failure atomic.Pointer[error]
}

func (p *kafkaProducer) record(n int64) *kgo.Record {
	r := p.spare.Get().(*kgo.Record)
	*r = kgo.Record{Topic: p.topic.name, Partition: int32(p.topic.partitionOf(n)), Value: p.topic.value(r.Value, n)}
	return r
}

func (p *kafkaProducer) settle(r *kgo.Record, err error) {
	if err != nil {
		p.failure.CompareAndSwap(nil, new(err))
	}
	p.spare.Put(r)
}

func (p *kafkaProducer) firstFailure() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (p *kafkaProducer) enqueue(ctx context.Context, n int64) error {
	p.client.Produce(ctx, p.record(n), p.settled)
	return p.firstFailure()
}

func (p *kafkaProducer) flush(ctx context.Context) error {
	if err := p.client.Flush(ctx); err != nil {
		return err
	}
	return p.firstFailure()
}

// send flushes because ProduceSync would outwait ctx for a record that is in flight.
func (p *kafkaProducer) send(ctx context.Context, n int64) error {
	if err := p.enqueue(ctx, n); err != nil {
		return err
	}
	return p.flush(ctx)
}

func (p *kafkaProducer) close() { p.client.Close() }
