package main

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	usualRate = 10_000 // Records a second.
	// leadIn is paced but not timed.
	leadIn = 500 * time.Millisecond
)

func measureOneAtATime(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
	s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forLatency)
	if err != nil {
		return nil, err
	}
	defer s.close()
	var millis []float64
	spent, err := bed.meter("write", func() error {
		for began := time.Now(); len(millis) == 0 || time.Since(began) < duration; {
			sent := time.Now()
			if err := s.sendNext(ctx); err != nil {
				return err
			}
			millis = append(millis, millisSince(sent))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rate := figure{recordRate, float64(len(millis)) / spent.elapsed.Seconds()}
	return slices.Concat(percentiles(millis), []figure{rate}, spent.perGB("", s.megabytes(int64(len(millis))))), readBack(ctx, bed, s.topic, s.written)
}

// fixedRate times each record to a consumer, from when it should have been sent, so
// that a stall counts against all the records that it holds up.
func fixedRate(partitions, recordsPerSecond int) runFunc {
	interval := time.Second / time.Duration(recordsPerSecond)
	return func(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
		s, err := bed.newStream(ctx, partitions, usualRecordBytes, forLatency)
		if err != nil {
			return nil, err
		}
		defer s.close()
		first := s.written
		firstTimed := first + int64(leadIn/interval)
		end := firstTimed + max(int64(duration/interval), 1)
		var began time.Time
		due := func(n int64) time.Time { return began.Add(time.Duration(n-first) * interval) }

		var spent cost
		arrivals, err := bed.follow(ctx, s.topic, first, end, func(ctx context.Context) (err error) {
			spent, err = bed.meter("flow", func() error {
				began = time.Now()
				return s.pace(ctx, end, due)
			})
			return err
		})
		if err != nil {
			return nil, err
		}
		var millis []float64
		for n := firstTimed; n < end; n++ {
			millis = append(millis, arrivals[n].Sub(due(n)).Seconds()*1000)
		}
		cores := figure{brokersCores, spent.brokersCPU.Seconds() / spent.elapsed.Seconds()}
		return slices.Concat(percentiles(millis), []figure{cores}, spent.perGB("", s.megabytes(end-first))), checkCount(ctx, bed, s.topic, end)
	}
}

// follow returns when each record before end reached a consumer. It calls write, to add
// those from first on, once the consumer has the others and so has found every partition.
func (bed *testbed) follow(ctx context.Context, t topic, first, end int64, write func(context.Context) error) ([]time.Time, error) {
	consume, err := bed.newConsumer(ctx, t)
	if err != nil {
		return nil, err
	}
	arrivals := make([]time.Time, end)
	var arrived atomic.Int64
	connected := make(chan struct{})
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		return readAll(ctx, consume, t, end, func(n int64) {
			arrivals[n] = time.Now()
			if arrived.Add(1) == first {
				close(connected)
			}
		})
	})
	both.Go(func() error {
		select {
		case <-connected:
			return write(ctx)
		case <-ctx.Done():
			return nil // The reader says how far it got.
		}
	})
	return arrivals, both.Wait()
}

// pace enqueues the records before end, none before it is due.
func (s *stream) pace(ctx context.Context, end int64, due func(n int64) time.Time) error {
	for s.written < end {
		if early := time.Until(due(s.written)); early > 0 {
			nap(early)
		} else if err := s.enqueueNext(ctx, 1); err != nil {
			return err
		}
	}
	return s.flush(ctx)
}

// measureFailover leaves a server down, so it is the last workload on a cluster.
func measureFailover(ctx context.Context, bed *testbed, _ time.Duration) ([]figure, error) {
	s, err := bed.newStream(ctx, 1, usualRecordBytes, forLatency)
	if err != nil {
		return nil, err
	}
	defer s.close()
	for range 100 {
		if err := s.sendNext(ctx); err != nil {
			return nil, err
		}
	}
	if err := bed.awaitSync(ctx, s.topic); err != nil {
		return nil, err
	}
	leader, err := bed.leader(ctx, s.topic)
	if err != nil {
		return nil, err
	}
	killed := time.Now()
	bed.Kill(leader)
	if err := s.sendNext(ctx); err != nil {
		return nil, err
	}
	resumed := figure{resumeTime, millisSince(killed)}
	return []figure{resumed}, readBack(ctx, bed, s.topic, s.written)
}

func percentiles(millis []float64) []figure {
	slices.Sort(millis)
	at := func(share float64) float64 { return millis[int(math.Ceil(share*float64(len(millis))))-1] }
	return []figure{{medianLatency, at(0.5)}, {tailLatency, at(0.99)}, {"max ms", at(1)}}
}

func millisSince(t time.Time) float64 { return time.Since(t).Seconds() * 1000 }
