package main

import (
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// paceInterval offers 10,000 records a second.
	paceInterval = 100 * time.Microsecond
	// leadIn is paced but not measured, while the consumer connects.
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
	return append(percentiles(millis), rate), readBack(ctx, bed, s.topic, s.written)
}

// measureEndToEnd times each record from when it should have been sent, so that
// a stall counts against all the records that it holds up.
func measureEndToEnd(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
	s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forLatency)
	if err != nil {
		return nil, err
	}
	defer s.close()
	consume, err := bed.newConsumer(ctx, s.topic)
	if err != nil {
		return nil, err
	}
	first := s.written
	firstMeasured := first + int64(leadIn/paceInterval)
	millis := make([]float64, max(duration/paceInterval, 1))
	end := firstMeasured + int64(len(millis))

	spent, err := bed.meter("flow", func() error {
		began := time.Now()
		due := func(n int64) time.Time { return began.Add(time.Duration(n-first) * paceInterval) }
		both, ctx := errgroup.WithContext(ctx)
		both.Go(func() error {
			return readAll(ctx, consume, s.topic, end, func(n int64) {
				if n >= firstMeasured {
					millis[n-firstMeasured] = millisSince(due(n))
				}
			})
		})
		both.Go(func() error { return s.pace(ctx, end, due) })
		return both.Wait()
	})
	if err != nil {
		return nil, err
	}
	return append(percentiles(millis), spent.perGB("", s.megabytes(end-first))...), checkCount(ctx, bed, s.topic, end)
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
