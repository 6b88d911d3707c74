// Package backpressure_test tests protected groups, rates and their metrics over both protocols, against embedded brokers.
package backpressure_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	goleak.VerifyTestMain(m)
}

const (
	topic      = "orders"
	group      = "billing"
	protected  = "protect.groups=" + group
	valueBytes = 200
)

type cluster struct {
	*client.Client
	t     *testing.T
	ctx   context.Context
	nodes map[int32]*broker.Node
}

// start returns a cluster that has the topic, with one partition. Settings are key=value.
func start(t *testing.T, size int, settings ...string) *cluster {
	t.Parallel()
	ctx := testkit.ContextFor(t, time.Minute)
	c := &cluster{t: t, ctx: ctx, nodes: map[int32]*broker.Node{}}
	var addresses []string
	for id := range int32(size) {
		config := broker.Config{
			ID: int(id + 1), Dir: t.TempDir(), Listen: testkit.AnyPort, KafkaListen: testkit.AnyPort, HTTPListen: testkit.AnyPort,
			Logger: testkit.Logger(t),
		}
		if id > 0 {
			config.Join = addresses[0]
		}
		node, err := broker.Start(config)
		testkit.Must(t, err)
		t.Cleanup(func() { testkit.Must(t, node.Close()) })
		testkit.Must(t, node.Ready(ctx))
		c.nodes[id+1], addresses = node, append(addresses, node.Addr())
	}
	var err error
	c.Client, err = client.New(client.Config{Brokers: addresses})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	c.create(topic, settings...)
	return c
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	testkit.Until(c.ctx, c.t, what, holds)
}

func configOf(settings []string) map[string]string {
	config := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = value
	}
	return config
}

func (c *cluster) create(name string, settings ...string) {
	c.t.Helper()
	_, err := c.CreateTopic(c.ctx, client.TopicSpec{Name: name, Config: configOf(settings)})
	testkit.Must(c.t, err)
}

func (c *cluster) alter(settings ...string) {
	c.t.Helper()
	_, err := c.AlterTopic(c.ctx, client.TopicChange{Name: topic, Config: configOf(settings)})
	testkit.Must(c.t, err)
}

func (c *cluster) producer(config client.ProducerConfig) *client.Producer {
	p, err := c.NewProducer(config)
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = p.Close(c.t.Context()) }) // that has ended, so this does not wait
	return p
}

func (c *cluster) kafka(options ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.nodes[1].KafkaAddr()), kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, options...)...)
	testkit.Must(c.t, err)
	c.t.Cleanup(cl.Close)
	return cl
}

func value(number int64) []byte { return fmt.Appendf(nil, "%0*d", valueBytes, number) }

func record(number int64) client.Record { return client.Record{Topic: topic, Value: value(number)} }

// write appends the records with the numbers from up to to.
func (c *cluster) write(from, to int64) {
	c.t.Helper()
	p := c.producer(client.ProducerConfig{BufferBytes: 32 << 10})
	for number := from; number < to; number++ {
		_, err := p.Enqueue(c.ctx, record(number))
		testkit.Must(c.t, err)
	}
	testkit.Must(c.t, p.Close(c.ctx))
}

func (c *cluster) offsets(name string) client.PartitionOffsets {
	c.t.Helper()
	offsets, err := c.ListOffsets(c.ctx, client.OffsetQuery{Topic: name})
	testkit.Must(c.t, err)
	return offsets[0]
}

func (c *cluster) commit(name string, offset int64) {
	c.t.Helper()
	testkit.Must(c.t, c.CommitOffsets(c.ctx, name, client.GroupOffset{Topic: topic, Offset: offset}))
}

func (c *cluster) describe(name string) client.GroupDescription {
	c.t.Helper()
	d, err := c.DescribeGroup(c.ctx, name)
	testkit.Must(c.t, err)
	return d
}

// expectStart checks where the log starts once retention has had its turn. The
// sign is an unprotected topic that is emptied twice, so by two different rounds.
func (c *cluster) expectStart(want int64) {
	c.t.Helper()
	const witness = "witness"
	if _, err := c.CreateTopic(c.ctx, client.TopicSpec{Name: witness, Config: map[string]string{"retention.ms": "0"}}); !errors.Is(err, client.ErrTopicExists) {
		testkit.Must(c.t, err)
	}
	p := c.producer(client.ProducerConfig{})
	for range 2 {
		at, err := p.Send(c.ctx, client.Record{Topic: witness})
		testkit.Must(c.t, err)
		c.eventually("retention has run", func() bool { return c.offsets(witness).StartOffset > at.Offset })
	}
	c.eventually("retention has reached the group", func() bool { return c.offsets(topic).StartOffset >= want })
	if got := c.offsets(topic).StartOffset; got != want {
		c.t.Fatalf("the log starts at %d, want %d", got, want)
	}
}

func (c *cluster) expectBehind(err error) {
	c.t.Helper()
	if !errors.Is(err, client.ErrGroupBehind) || !strings.Contains(err.Error(), `group "billing" is`) {
		c.t.Fatalf("got %v, want to be told that the group is behind", err)
	}
}

// expectHeldBack checks that a new producer's record is refused.
func (c *cluster) expectHeldBack() error {
	c.t.Helper()
	_, err := c.producer(client.ProducerConfig{DeliveryTimeout: patience}).Send(c.ctx, record(0))
	c.expectBehind(err)
	return err
}

// patience is for waits that are meant to run out. It leaves a busy machine time for one refusal.
const patience = time.Second

func (c *cluster) impatient() context.Context {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	c.t.Cleanup(cancel)
	return ctx
}
