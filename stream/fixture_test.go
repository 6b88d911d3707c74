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
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	m.Run()
}

var (
	noon     = time.Date(2025, time.January, 1, 12, 0, 0, 0, time.UTC)
	errCrash = errors.New("crash")
)

// rig is a broker with the topics "in", "out" and "late".
type rig struct {
	*embedded.Driver
	node *embedded.Node
}

func newRig(t *testing.T, partitions int32) *rig {
	virtual.Parallel(t)
	r := emptyRig(t)
	r.Create("in", partitions)
	r.Create("out", 1)
	r.Create("late", 1)
	return r
}

func emptyRig(t *testing.T, options ...embedded.Option) *rig {
	node := embedded.Start(t, broker.Config{}, append(options, embedded.HTTP)...)
	return &rig{node.Connect(t, client.Config{}), node}
}

func (r *rig) connect(timeout time.Duration) *client.Client {
	return r.node.Connect(r.T, client.Config{Timeout: timeout}).Client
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
	r.T.Helper()
	r.Produce(client.ProducerConfig{Partitioner: client.ExplicitPartition}, records...)
}

func (r *rig) values(topic string) string {
	var values []string
	for _, record := range r.Records(topic) {
		values = append(values, string(record.Value))
	}
	return strings.Join(values, " ")
}

func (r *rig) holds(topic, want string) {
	r.T.Helper()
	if got := r.values(topic); got != want {
		r.T.Fatalf("topic %q holds %q, want %q", topic, got, want)
	}
}

func (r *rig) comesToHold(topic, want string) {
	r.T.Helper()
	for deadline := time.Now().Add(testkit.Patience); r.values(topic) != want && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	r.holds(topic, want)
}

// status is that of the pipeline "p".
func (r *rig) status() stream.Status {
	r.T.Helper()
	all, err := stream.List(r.Ctx, r.Client)
	testkit.Must(r.T, err)
	for _, s := range all {
		if s.Name == "p" {
			testkit.Must(r.T, s.Err)
			return s
		}
	}
	return stream.Status{}
}

func (r *rig) run(p *stream.Pipeline) error { return p.Run(r.Ctx, r.Client) }

// start runs a pipeline in the background, until stop is called.
func (r *rig) start(p *stream.Pipeline) (stop func()) {
	ctx, cancel := context.WithCancel(r.Ctx)
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx, r.Client) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			r.T.Errorf("Run returned %v", err)
		}
	})
	r.T.Cleanup(stop)
	return stop
}

func (r *rig) reset(cfg stream.ResetConfig) (stream.ResetResult, error) {
	cfg.Name = "p"
	return stream.Reset(r.Ctx, r.Client, cfg)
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
