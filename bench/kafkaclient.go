package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// kafkaRetryPause replaces pauses of up to 5 s, so that a failover times the brokers and not the client.
	kafkaRetryPause = 20 * time.Millisecond
	// kafkaBatchBytes is about the most that a broker takes by default.
	kafkaBatchBytes = 1 << 20
	// kafkaLinger lets batches fill. A full buffer ends it.
	kafkaLinger     = 50 * time.Millisecond
	kafkaFetchBytes = 4 << 20 // For each partition.
)

// kafkaDriver is franz-go, with the same settings for Kafka and for Millpond's Kafka listener.
type kafkaDriver struct {
	addrs       []string
	topicConfig map[string]*string
	client      *kgo.Client
	admin       *kadm.Client
}

func newKafkaDriver(addrs []string, topicConfig map[string]*string) (_ *kafkaDriver, err error) {
	d := &kafkaDriver{addrs: addrs, topicConfig: topicConfig}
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
