package stream_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

func TestMain(m *testing.M) {
	testkit.Overlap(2)
	m.Run()
}

var (
	noon     = time.Date(2025, time.January, 1, 12, 0, 0, 0, time.UTC)
	errCrash = errors.New("crash")
)

// rig is a broker with the topics "in", "out" and "late".
type rig struct {
	*client.Client
	t    *testing.T
	ctx  context.Context
	dir  string
	node *broker.Node
	// advertise is for the next start of the broker.
	advertise string
}

func newRig(t *testing.T, partitions int32) *rig {
	t.Parallel()
	r := emptyRig(t)
	r.create("in", partitions)
	r.create("out", 1)
	r.create("late", 1)
	return r
}

func emptyRig(t *testing.T) *rig {
	ctx := testkit.ContextFor(t, 2*testkit.Patience)
	r := &rig{t: t, ctx: ctx, dir: t.TempDir()}
	r.startBroker(testkit.ReserveAddr(t))
	t.Cleanup(func() { _ = r.node.Close() })
	r.Client = r.connect(0)
	return r
}

func (r *rig) startBroker(address string) {
	var err error
	r.node, err = broker.Start(broker.Config{Dir: r.dir, Listen: address, Advertise: r.advertise, HTTPListen: "127.0.0.1:0", Logger: testkit.Quiet})
	testkit.Must(r.t, err)
}

func (r *rig) connect(timeout time.Duration) *client.Client {
	c, err := client.New(client.Config{Brokers: []string{r.node.Addr()}, Timeout: timeout})
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) create(topic string, partitions int32) {
	r.t.Helper()
	_, err := r.CreateTopic(r.ctx, client.TopicSpec{Name: topic, Partitions: partitions})
	testkit.Must(r.t, err)
}

func (r *rig) configure(topic string, config map[string]string) {
	r.t.Helper()
	_, err := r.AlterTopic(r.ctx, client.TopicChange{Name: topic, Config: config})
	testkit.Must(r.t, err)
}

func (r *rig) trim(topic string, partition int32, before int64) {
	r.t.Helper()
	_, err := r.TrimPartition(r.ctx, topic, partition, before)
	testkit.Must(r.t, err)
}

// ticks turns text such as "a1 b12" into records for "in": a key of one letter, and the seconds after noon.
func ticks(partition int32, text string) (records []client.Record) {
	for word := range strings.FieldsSeq(text) {
		seconds, _ := time.ParseDuration(word[1:] + "s")
		records = append(records, client.Record{Topic: "in", Partition: partition, Key: []byte(word[:1]), Value: []byte(word), EventTime: noon.Add(seconds)})
	}
	return records
}

func (r *rig) send(partition int32, text string) { r.produce(ticks(partition, text)) }

func (r *rig) produce(records []client.Record) {
	r.t.Helper()
	p, err := r.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	testkit.Must(r.t, err)
	for _, record := range records {
		_, err := p.Enqueue(r.ctx, record)
		testkit.Must(r.t, err)
	}
	testkit.Must(r.t, p.Close(r.ctx))
}

func (r *rig) records(topic string) (records []client.Record) {
	r.t.Helper()
	for record, err := range r.Read(r.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(r.t, err)
		records = append(records, record)
	}
	return records
}

func (r *rig) values(topic string) string {
	var values []string
	for _, record := range r.records(topic) {
		values = append(values, string(record.Value))
	}
	return strings.Join(values, " ")
}

func (r *rig) holds(topic, want string) {
	r.t.Helper()
	if got := r.values(topic); got != want {
		r.t.Fatalf("topic %q holds %q, want %q", topic, got, want)
	}
}

func (r *rig) comesToHold(topic, want string) {
	r.t.Helper()
	for deadline := time.Now().Add(testkit.Patience); r.values(topic) != want && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	r.holds(topic, want)
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	testkit.Eventually(r.t, what, condition)
}

// status is that of the pipeline "p".
func (r *rig) status() stream.Status {
	r.t.Helper()
	all, err := stream.List(r.ctx, r.Client)
	testkit.Must(r.t, err)
	for _, s := range all {
		if s.Name == "p" {
			testkit.Must(r.t, s.Err)
			return s
		}
	}
	return stream.Status{}
}

func (r *rig) run(p *stream.Pipeline) error { return p.Run(r.ctx, r.Client) }

// start runs a pipeline in the background, until stop is called.
func (r *rig) start(p *stream.Pipeline) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx, r.Client) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			r.t.Errorf("Run returned %v", err)
		}
	})
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) reset(cfg stream.ResetConfig) (stream.ResetResult, error) {
	cfg.Name = "p"
	return stream.Reset(r.ctx, r.Client, cfg)
}

var once = stream.Config{StopAtEnd: true}

// begin returns a pipeline, "p" by default, and the values of "in".
func begin(cfg stream.Config) (*stream.Pipeline, stream.Stream[string]) {
	if cfg.Name == "" {
		cfg.Name = "p"
	}
	cfg.Logger, cfg.Interval = cmp.Or(cfg.Logger, testkit.Quiet), 10*time.Millisecond
	p := stream.New(cfg)
	return p, stream.From(p, decodeText, "in")
}

func decodeText(r client.Record) (string, error) { return string(r.Value), nil }
func encodeText(s string) (client.Record, error) { return client.Record{Value: []byte(s)}, nil }
func letter(s string) string                     { return s[:1] }
func count(n int, _ string) int                  { return n + 1 }

// windowText gives "a@5=2" for key a, the window from 5 seconds after noon, and the value 2.
func windowText[A any](w stream.Window[A]) (string, error) {
	return fmt.Sprintf("%s@%v=%v", w.Key, w.Start.Sub(noon).Seconds(), w.Value), nil
}

// counter counts each key of "in" in windows of 5 seconds, into "out" and any sinks.
func counter(cfg stream.Config, sinks ...func(context.Context, stream.Batch[string]) error) *stream.Pipeline {
	p, in := begin(cfg)
	counts := stream.Map(stream.Aggregate(in, "count", 5*time.Second, letter, count), windowText)
	counts.To("out", encodeText)
	for _, sink := range sinks {
		counts.Sink(sink)
	}
	return p
}

func crash(context.Context, stream.Batch[string]) error { return errCrash }

// diary is a sink that notes every batch.
type diary struct {
	mu      sync.Mutex
	batches []stream.Batch[string]
}

func (d *diary) write(_ context.Context, b stream.Batch[string]) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.batches = append(d.batches, b)
	return nil
}

func (d *diary) all() []stream.Batch[string] {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.batches)
}
