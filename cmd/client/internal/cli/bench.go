package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/bench"
)

const (
	defaultBenchDuration = 10 * time.Second
	defaultBenchBytes    = 1024
)

func bindDuration(o *option[time.Duration], flags *pflag.FlagSet) {
	o.bind(flags, "duration", "", "run for this `DURATION` (default 10s)", positiveDuration)
}

// benchWrite is bench produce, and with oneAtATime, bench latency.
type benchWrite struct {
	oneAtATime  bool
	sizeBytes   option[int32]
	duration    option[time.Duration]
	rate        option[int64]
	txnInterval option[time.Duration]
	producer    producerFlags
	create      bool
	shape       topicShape
}

func (c *benchWrite) bind(flags *pflag.FlagSet) {
	c.sizeBytes.bind(flags, "size", "", "`BYTES` in each record (default 1024)", positiveCount)
	bindDuration(&c.duration, flags)
	c.rate.bind(flags, "rate", "", "send `N` records a second, and time each from when it was due", between[int64](1, 1e9))
	if !c.oneAtATime {
		c.txnInterval.bind(flags, "txn-interval", "", "write in transactions, and commit one every `DURATION`, such as 100ms",
			durationBetween(time.Millisecond, time.Hour))
	}
	c.producer.bind(flags)
	flags.BoolVar(&c.create, "create", false, "create the topic, with -p, -r and -c, unless it exists")
	c.shape.bind(flags)
}

func (c *benchWrite) run(ctx context.Context, e *env, args []string) error {
	write := c.writePlainly
	if c.txnInterval.given {
		if err := c.producer.checkTransactional("--txn-interval"); err != nil {
			return err
		}
		write = c.writeInTransactions
	}
	topic, err := c.topic(ctx, e, args[0])
	if err != nil {
		return err
	}
	load := bench.Load{
		Topic: topic, SizeBytes: int(c.sizeBytes.or(defaultBenchBytes)), Duration: c.duration.or(defaultBenchDuration),
		RatePerSecond: c.rate.value, Stop: ctx.Done(),
	}
	if load.SizeBytes > topic.MaxMessageBytes {
		return fmt.Errorf("--size %d is %w: topic %q takes %d bytes", load.SizeBytes, client.ErrTooLarge, topic.Name, topic.MaxMessageBytes)
	}
	r, err := write(e, load)
	if err != nil {
		return err
	}
	if due := float64(c.rate.value) * load.Duration.Seconds(); ctx.Err() == nil && float64(r.Records) < math.Floor(0.99*due) {
		e.Notef("warning: only %d of the %.0f records that were due could be sent, so the latency at this rate is worse than shown", r.Records, due)
	}
	return e.print(r)
}

func (c *benchWrite) writePlainly(e *env, load bench.Load) (measurement, error) {
	producer, err := e.client.NewProducer(c.producer.config())
	if err != nil {
		return measurement{}, err
	}
	send := load.Pipelined
	if c.oneAtATime && !c.rate.given {
		send = load.OneAtATime
	}
	r, err := measure(e, func(m *bench.Meter) error { return send(e.windDown, producer, m) })
	return r, cmp.Or(err, producer.Close(e.windDown))
}

func (c *benchWrite) writeInTransactions(e *env, load bench.Load) (measurement, error) {
	producer, err := await(e.windDown, e, e.client.NewTransactionalProducer, client.TransactionConfig{
		ID: "bench-" + rand.Text(), Timeout: 2*c.txnInterval.value + time.Minute, Compression: c.producer.compression.value,
	})
	if err != nil {
		return measurement{}, err
	}
	defer producer.Close()
	return measure(e, func(m *bench.Meter) error { return load.Transactional(e.windDown, producer, c.txnInterval.value, m) })
}

func (c *benchWrite) topic(ctx context.Context, e *env, name string) (client.Topic, error) {
	if c.shape.given() && !c.create {
		return client.Topic{}, misuse("-p, -r and -c describe a new topic; add --create")
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, name)
	switch {
	case errors.Is(err, client.ErrUnknownTopic) && c.create:
		return await(ctx, e, e.client.CreateTopic, c.shape.spec(name))
	case errors.Is(err, client.ErrUnknownTopic):
		return topic, advisedError{err, "Add --create, or make the topic with 'client topic create NAME'."}
	case err == nil && c.shape.given():
		e.Notef("Topic %q exists, with %s, and is used as it is.", name, summarize(topic).shape())
	}
	return topic, err
}

type benchRead struct{ duration option[time.Duration] }

func (c *benchRead) bind(flags *pflag.FlagSet) {
	bindDuration(&c.duration, flags)
	new(option[int32]).bind(flags, "size", "", "ignored, so that the same `BYTES` can be given to every benchmark", positiveCount)
}

func (c *benchRead) run(ctx context.Context, e *env, args []string) error {
	const fill = "Fill the topic first with 'client bench produce NAME --create'."
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if errors.Is(err, client.ErrUnknownTopic) {
		return advisedError{err, fill}
	}
	if err != nil {
		return err
	}
	r, err := measure(e, func(m *bench.Meter) error {
		return bench.Consume(ctx, e.client, topic.Name, c.duration.or(defaultBenchDuration), m)
	})
	if errors.Is(err, errNothingMeasured) {
		return advisedError{err, fill}
	}
	if err != nil {
		return err
	}
	return e.print(r)
}

var errNothingMeasured = errors.New("there were no records to measure")

func measure(e *env, run func(*bench.Meter) error) (measurement, error) {
	m := new(bench.Meter)
	defer e.Progress(func(elapsed time.Duration) string {
		return throughput(m.Records.Load(), m.PayloadBytes.Load(), elapsed)
	})()
	if err := run(m); err != nil {
		return measurement{}, err
	}
	if m.Records.Load() == 0 {
		return measurement{}, errNothingMeasured
	}
	seconds := m.Elapsed.Seconds()
	milliseconds := func(q float64) float64 { return float64(m.Latency.Quantile(q)) / float64(time.Millisecond) }
	return measurement{
		Records: m.Records.Load(), Seconds: seconds,
		RecordsPerS: float64(m.Records.Load()) / seconds, MBPerS: float64(m.PayloadBytes.Load()) / 1e6 / seconds,
		P50Ms: milliseconds(0.5), P99Ms: milliseconds(0.99), MaxMs: milliseconds(1), Transactions: m.Transactions,
	}, nil
}

type measurement struct {
	Records      int64   `json:"records"`
	Seconds      float64 `json:"seconds"`
	RecordsPerS  float64 `json:"records_per_s"`
	MBPerS       float64 `json:"mb_per_s"`
	P50Ms        float64 `json:"p50_ms"`
	P99Ms        float64 `json:"p99_ms"`
	MaxMs        float64 `json:"max_ms"`
	Transactions int64   `json:"transactions,omitempty"`
}

func (r measurement) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s in %.2f s: %.0f records/s, %.2f MB/s\n", plural(r.Records, "record"), r.Seconds, r.RecordsPerS, r.MBPerS)
	fmt.Fprintf(w, "latency: p50 %.2f ms, p99 %.2f ms, max %.2f ms\n", r.P50Ms, r.P99Ms, r.MaxMs)
	if r.Transactions > 0 {
		fmt.Fprintf(w, "%s, one every %.0f ms\n", plural(r.Transactions, "transaction"), 1000*r.Seconds/float64(r.Transactions))
	}
}
