// Package holds_test tests holds over both protocols, against embedded brokers.
package holds_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.Overlap(6)
	goleak.VerifyTestMain(m)
}

const (
	topic   = "orders"
	hold    = "case-17"
	records = 10
)

// eagerCompaction compacts whatever has been written, in the next round.
var eagerCompaction = []string{"cleanup.policy=compact", "max.compaction.lag.ms=1"}

type cluster struct {
	*client.Client
	t       *testing.T
	ctx     context.Context
	configs map[int32]broker.Config
	nodes   map[int32]*broker.Node
	// ahead is added to every broker's clock.
	ahead atomic.Int64
	log   brokerLog
}

type brokerLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *brokerLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *brokerLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func start(t *testing.T, size int32) *cluster {
	t.Parallel()
	ctx := testkit.ContextFor(t, time.Minute)
	c := &cluster{t: t, ctx: ctx, configs: map[int32]broker.Config{}, nodes: map[int32]*broker.Node{}}
	logger := slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), &c.log), nil))
	for id := int32(1); id <= size; id++ {
		c.configs[id] = broker.Config{ID: int(id), Dir: t.TempDir(), Listen: testkit.ReserveAddr(t), KafkaListen: testkit.AnyPort, Join: c.configs[1].Listen, Logger: logger}
		t.Cleanup(func() { c.stop(id) })
		c.run(id)
		testkit.Must(t, c.nodes[id].Ready(ctx))
	}
	c.Client = c.connect(0)
	return c
}

func (c *cluster) run(id int32) {
	c.t.Helper()
	now := func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }
	started, err := broker.StartIn(broker.Environment{Now: now}, c.configs[id])
	testkit.Must(c.t, err)
	c.nodes[id] = started
}

func (c *cluster) stop(id int32) {
	if n := c.nodes[id]; n != nil {
		delete(c.nodes, id)
		testkit.Must(c.t, n.Close())
	}
}

func (c *cluster) connect(timeout time.Duration) *client.Client {
	config := client.Config{Timeout: timeout}
	for _, n := range c.nodes {
		config.Brokers = append(config.Brokers, n.Addr())
	}
	connected, err := client.New(config)
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	testkit.Until(c.ctx, c.t, what, done)
}

func configOf(settings []string) map[string]string {
	config := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = value
	}
	return config
}

// create takes settings as key=value.
func (c *cluster) create(name string, partitions int32, settings ...string) client.Topic {
	c.t.Helper()
	created, err := c.CreateTopic(c.ctx, client.TopicSpec{Name: name, Partitions: partitions, Config: configOf(settings)})
	testkit.Must(c.t, err)
	return created
}

func (c *cluster) hold(name string) {
	c.t.Helper()
	_, err := c.AddHold(c.ctx, client.HoldSpec{Name: hold, Topic: name})
	testkit.Must(c.t, err)
}

func (c *cluster) release() {
	c.t.Helper()
	_, err := c.ReleaseHold(c.ctx, client.HoldRelease{Name: hold})
	testkit.Must(c.t, err)
}

func (c *cluster) producer() *client.Producer {
	p, err := c.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = p.Close(c.t.Context()) }) // that has ended, so this does not wait
	return p
}

// fill writes records to each partition, a batch each and all with one key.
func (c *cluster) fill(name string) {
	c.t.Helper()
	p := c.producer()
	for _, o := range c.offsets(name) {
		for i := range records {
			_, err := p.Send(c.ctx, client.Record{Topic: name, Partition: o.Partition, Key: []byte("key"), Value: fmt.Append(nil, i)})
			testkit.Must(c.t, err)
		}
	}
}

func (c *cluster) offsets(name string) []client.PartitionOffsets {
	c.t.Helper()
	offsets, err := c.ListOffsets(c.ctx, client.OffsetQuery{Topic: name})
	testkit.Must(c.t, err)
	return offsets
}

func (c *cluster) count(name string) (count int) {
	c.t.Helper()
	for _, err := range c.Read(c.ctx, client.ReadConfig{Topic: name, StopAtEnd: true}) {
		testkit.Must(c.t, err)
		count++
	}
	return count
}

// awaitRetention returns once a round of retention has begun and ended on every broker. The
// sign is a topic without a hold that is emptied twice, so by two different rounds.
func (c *cluster) awaitRetention() {
	c.t.Helper()
	const witness = "witness"
	_, err := c.CreateTopic(c.ctx, client.TopicSpec{Name: witness, Partitions: int32(len(c.nodes)), Config: configOf([]string{"retention.ms=0"})})
	if !errors.Is(err, client.ErrTopicExists) {
		testkit.Must(c.t, err)
	}
	p := c.producer()
	for range 2 {
		for i := range len(c.nodes) {
			_, err := p.Send(c.ctx, client.Record{Topic: witness, Partition: int32(i)})
			testkit.Must(c.t, err)
		}
		c.awaitEmpty(witness)
	}
}

func (c *cluster) awaitEmpty(name string) {
	c.t.Helper()
	c.eventually("retention has emptied "+name, func() bool {
		return !slices.ContainsFunc(c.offsets(name), func(o client.PartitionOffsets) bool { return o.StartOffset < o.EndOffset })
	})
}

// expectWhole checks that what fill wrote is all there.
func (c *cluster) expectWhole(name string) {
	c.t.Helper()
	if got, want := c.count(name), records*len(c.offsets(name)); got != want {
		c.t.Fatalf("topic %q has %d records, want %d", name, got, want)
	}
}

// expectRefusals tries to trim each partition, and to delete the topic.
func (c *cluster) expectRefusals(name string) {
	c.t.Helper()
	var refusals []error
	for _, o := range c.offsets(name) {
		_, err := c.TrimPartition(c.ctx, name, o.Partition, o.EndOffset)
		refusals = append(refusals, err)
	}
	for _, err := range append(refusals, c.DeleteTopic(c.ctx, name)) {
		if !errors.Is(err, client.ErrHeld) || !strings.Contains(err.Error(), `hold "`+hold+`"`) {
			c.t.Fatalf("got %v, want a refusal that names the hold", err)
		}
	}
}
