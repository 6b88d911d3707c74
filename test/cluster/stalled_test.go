package cluster_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// sharedBytes is what docs/limits.md promises for each direction.
const sharedBytes = 48 << 20

// A crowded broker has a topic of large records for stalled clients to ask for, and a model of another for good ones.
type crowded struct {
	*cluster.Cluster
	tb      testing.TB
	ctx     context.Context
	metrics string
	written map[string]int64
}

func newCrowded(tb testing.TB) *crowded {
	ports, err := cluster.ReservePorts(1)
	testkit.Must(tb, err)
	tb.Cleanup(ports.Release)
	c := &crowded{tb: tb, metrics: ports.Addr(0), written: map[string]int64{}}
	c.Cluster = cluster.New(tb, cluster.Config{Brokers: 1, NoProxies: true, Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--http-listen", c.metrics)
	}})
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(tb.Context(), patience)
	tb.Cleanup(cancel)
	admin := c.connect()
	for _, name := range []string{"large", "good"} {
		_, err = admin.CreateTopic(c.ctx, client.TopicSpec{Name: name})
		testkit.Must(tb, err)
	}
	c.roundTrip(admin, "large", 8)
	return c
}

func (c *crowded) connect() *client.Client {
	good, err := client.New(client.Config{Brokers: c.Addrs(), Timeout: patience})
	testkit.Must(c.tb, err)
	c.tb.Cleanup(func() { testkit.Must(c.tb, good.Close()) })
	return good
}

// largeValue is far above what a connection can send or receive without borrowing.
func largeValue(offset int64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%010d", offset), 100_000)
}

// roundTrip writes large records and reads them back: each once, in order.
func (c *crowded) roundTrip(good *client.Client, topic string, count int64) {
	c.tb.Helper()
	from := c.written[topic]
	c.written[topic] += count
	producer, err := good.NewProducer(client.ProducerConfig{})
	testkit.Must(c.tb, err)
	for i := range count {
		_, err := producer.Enqueue(c.ctx, client.Record{Topic: topic, Value: largeValue(from + i)})
		testkit.Must(c.tb, err)
	}
	testkit.Must(c.tb, producer.Close(c.ctx))
	next := from
	for r, err := range good.Read(c.ctx, client.ReadConfig{Topic: topic, From: client.AtOffset(from), StopAtEnd: true}) {
		testkit.Must(c.tb, err)
		if r.Offset != next || !bytes.Equal(r.Value, largeValue(next)) {
			c.tb.Fatalf("read %.10s at offset %d where %d was due", r.Value, r.Offset, next)
		}
		next++
	}
	if next != from+count {
		c.tb.Fatalf("the topic ends at %d, want %d", next, from+count)
	}
}

// await scrapes until a series is as wanted, and holds each scrape to the bound.
func (c *crowded) await(series string, wanted func(float64) bool) {
	c.tb.Helper()
	eventually(c.tb, series, func() error {
		page := scrape(c.tb, c.metrics)
		for _, direction := range []string{"request", "response"} {
			if bytes := sumOf(c.tb, page, `grpc_in_flight_bytes{direction="`+direction); bytes > sharedBytes {
				c.tb.Fatalf("%v bytes of %ss are in flight, over the limit of %d", bytes, direction, sharedBytes)
			}
		}
		if got := sumOf(c.tb, page, series); !wanted(got) {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func positive(n float64) bool { return n > 0 }

func zero(n float64) bool { return n == 0 }

func TestStalledClientsStayInBoundsAndHoldNobodyUp(t *testing.T) {
	t.Parallel()
	c := newCrowded(t)
	early := c.connect()
	c.roundTrip(early, "good", 1)
	hangUp := stall(t, c.Addr(1), stalledScripts(t, "large"))
	c.await("grpc_waiting_messages", positive)

	c.roundTrip(early, "good", 4)
	c.roundTrip(c.connect(), "good", 4)
	c.await("grpc_stalled_closes_total", positive)

	hangUp()
	c.await("grpc_waiting_messages", zero)
	c.await("grpc_in_flight_bytes", zero)
	testkit.Must(t, c.Stop(c.ctx, 1))
}

// BenchmarkStalledClients reports a broker's peak resident memory from before 1,000 clients
// stall until none waits, and how long a good client's round trips of a large record take meanwhile.
func BenchmarkStalledClients(b *testing.B) {
	for b.Loop() {
		c := newCrowded(b)
		good := c.connect()
		c.roundTrip(good, "good", 1)
		b.ReportMetric(c.peakMiB(), "before-MiB")
		hangUp := stall(b, c.Addr(1), stalledScripts(b, "large"))
		c.await("grpc_waiting_messages", positive)
		var trips []time.Duration
		c.await("grpc_waiting_messages", func(waiting float64) bool {
			began := time.Now()
			c.roundTrip(good, "good", 1)
			trips = append(trips, time.Since(began))
			return waiting == 0
		})
		slices.Sort(trips)
		b.ReportMetric(c.peakMiB(), "peak-MiB")
		b.ReportMetric(trips[len(trips)/2].Seconds()*1000, "median-trip-ms")
		b.ReportMetric(trips[len(trips)-1].Seconds()*1000, "worst-trip-ms")
		hangUp()
		c.Kill(1)
	}
}

// peakMiB needs Linux.
func (c *crowded) peakMiB() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Pid(1)))
	testkit.Must(c.tb, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	testkit.Must(c.tb, err)
	return kib / 1024
}
