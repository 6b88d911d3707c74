package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestAPipelineGivesEachWindowOnceThroughABrokersDeathAndReturn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: "sums"})
	testkit.Must(t, err)
	testkit.Must(t, f.WaitHealthy(f.ctx))

	// Record n has the value n, the key n%keys and the event time n ms. Each round ends inside a window.
	const keys, windowMs, round = 3, 100, 250
	sent := 0
	send := func() {
		var last client.Ack
		for end := sent + round; sent < end; sent++ {
			last, err = f.producer.Enqueue(f.ctx, client.Record{Topic: topic, Value: fmt.Append(nil, sent), EventTime: time.UnixMilli(int64(sent))})
			testkit.Must(t, err)
		}
		_, err = last.Wait(f.ctx)
		testkit.Must(t, err)
	}
	wantSums := func() {
		t.Helper()
		var want, got []string
		for start := 0; start+windowMs < sent; start += windowMs {
			var sums [keys]int
			for n := start; n < start+windowMs; n++ {
				sums[n%keys] += n
			}
			for key, sum := range sums {
				want = append(want, fmt.Sprint(start, key, sum))
			}
		}
		for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: "sums"}) {
			testkit.Must(t, err)
			if got = append(got, string(r.Value)); slices.Contains(got, want[len(want)-1]) {
				break
			}
		}
		testkit.WantEqual(t, "the sums", got, want...)
	}

	p := stream.New(stream.Config{Name: "sum", Interval: 10 * time.Millisecond, MaxBatchBytes: 32 << 10, Logger: testkit.Quiet})
	sums := stream.Aggregate(stream.From(p, stream.DecodeJSON[int], topic), "sum", windowMs*time.Millisecond,
		func(n int) string { return fmt.Sprint(n % keys) }, func(sum, n int) int { return sum + n })
	sums.To("sums", func(w stream.Window[int]) (client.Record, error) {
		return client.Record{Value: fmt.Appendf(nil, "%d %s %d", w.Start.UnixMilli(), w.Key, w.Value)}, nil
	})
	// The leader of the state dies between a batch's plan and its checkpoint.
	paused, killed := make(chan struct{}), make(chan struct{})
	var pause sync.Once
	sums.Sink(func(ctx context.Context, b stream.Batch[stream.Window[int]]) error {
		if b.Watermark.UnixMilli() > round {
			pause.Do(func() {
				close(paused)
				select {
				case <-killed:
				case <-ctx.Done():
				}
			})
		}
		return nil
	})
	ctx, stop := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		defer stop()
		if err := p.Run(ctx, f.client); !errors.Is(err, context.Canceled) {
			t.Errorf("Run returned %v", err)
		}
	})

	send()
	wantSums()
	send()
	select {
	case <-paused:
	case <-ctx.Done():
		t.Fatal("the second round did not reach the sink")
	}
	victim, err := f.Leader(f.ctx, "__pipeline.sum", 1)
	testkit.Must(t, err)
	f.Kill(victim)
	close(killed)
	send()
	wantSums()
	testkit.Must(t, f.Restart(f.ctx, victim))
	send()
	wantSums()
}
