package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// Servers that write less than quietBytes in quietTime are done.
const (
	quietTime  = 100 * time.Millisecond
	quietBytes = 1 << 20
)

// A stream writes a new topic's records in order.
type stream struct {
	topic
	producer
	written int64
}

// newStream writes one record to each partition, so that connecting is not measured.
func (bed *testbed) newStream(ctx context.Context, partitions, recordBytes int, tuned tuning) (*stream, error) {
	t, err := bed.newTopic(ctx, partitions, recordBytes)
	if err != nil {
		return nil, err
	}
	p, err := bed.newProducer(ctx, t, tuned)
	if err != nil {
		return nil, err
	}
	s := &stream{topic: t, producer: p}
	if err = s.enqueueNext(ctx, partitions); err == nil {
		err = s.flush(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stream) enqueueNext(ctx context.Context, records int) error {
	for range records {
		if err := s.enqueue(ctx, s.written); err != nil {
			return err
		}
		s.written++
	}
	return nil
}

func (s *stream) sendNext(ctx context.Context) error {
	s.written++
	return s.send(ctx, s.written-1)
}

// flood writes as fast as it can, for the duration or up to the size, and waits for the acknowledgements.
func (s *stream) flood(ctx context.Context, duration time.Duration, megabytes float64) error {
	first := s.written
	for began := time.Now(); s.written == first || (time.Since(began) < duration && s.megabytes(s.written-first) < megabytes); {
		if err := s.enqueueNext(ctx, 64); err != nil { // Asking the time for each record would show.
			return err
		}
	}
	return s.flush(ctx)
}

// bulk floods a topic, and reads it from its start.
//
// A system that does not sync can acknowledge at the speed of memory for as long
// as the kernel lets dirty pages pile up. What it could sustain lies between the
// acknowledged rate and the headline one, which runs on until every follower has
// caught up and sync(2) has returned. Targets take the higher for such a system.
func bulk(partitions, recordBytes int) runFunc {
	return func(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
		s, err := bed.newStream(ctx, partitions, recordBytes, forThroughput)
		if err != nil {
			return nil, err
		}
		defer s.close()
		flushDisks()
		before := s.written
		var acknowledged, stored time.Duration
		write, err := bed.meter("write", func() error {
			began := time.Now()
			if err := s.flood(ctx, duration, bed.floodMegabytes); err != nil {
				return err
			}
			acknowledged = time.Since(began)
			settled, err := bed.settle(ctx, s.topic)
			stored = settled.Sub(began)
			return err
		})
		if err != nil {
			return nil, err
		}

		var reads []figure
		if partitions == usualPartitions && recordBytes == usualRecordBytes {
			reads, err = bed.readTwice(ctx, s)
		} else {
			_, err = bed.catchUp(ctx, "read", s) // This only checks the records.
		}
		if err != nil {
			return nil, err
		}
		records := s.written - before
		return slices.Concat(
			[]figure{
				{throughput, s.megabytes(records) / stored.Seconds()},
				{acknowledgedRate, s.megabytes(records) / acknowledged.Seconds()},
				{recordRate, float64(records) / stored.Seconds()},
			},
			write.perGB("", s.megabytes(records)),
			reads,
		), checkCount(ctx, bed, s.topic, s.written)
	}
}

// readTwice reads a stream with the page cache emptied, and then again. How much of what was
// just written stays in memory differs by system, but each has the same chance to keep what was just read.
func (bed *testbed) readTwice(ctx context.Context, s *stream) (figures []figure, err error) {
	if err := emptyCache(perServer(bed.Dir)...); err != nil {
		return nil, err
	}
	for _, read := range []struct{ phase, rate, prefix string }{{"cold-read", coldReadRate, coldReadPhase}, {"read", readRate, readPhase}} {
		spent, err := bed.catchUp(ctx, read.phase, s)
		if err != nil {
			return nil, err
		}
		megabytes := s.megabytes(s.written)
		figures = slices.Concat(figures, []figure{{read.rate, megabytes / spent.elapsed.Seconds()}}, spent.perGB(read.prefix, megabytes))
	}
	return figures, nil
}

// catchUp reads all of a stream. The clock stops at the last record, not when the consumer has closed.
func (bed *testbed) catchUp(ctx context.Context, phase string, s *stream) (cost, error) {
	consume, err := bed.newConsumer(ctx, s.topic)
	if err != nil {
		return cost{}, err
	}
	var elapsed time.Duration
	var arrived atomic.Int64
	spent, err := bed.meter(phase, func() error {
		began := time.Now()
		return readAll(ctx, consume, s.topic, s.written, func(int64) {
			if arrived.Add(1) == s.written {
				elapsed = time.Since(began)
			}
		})
	})
	spent.elapsed = elapsed
	return spent, err
}

// settle returns the time at which all three replicas were on disk. A majority
// can acknowledge while the third is behind, and even counts as in sync, so it
// also watches the servers' writes. The quiet that shows their end is not counted.
func (bed *testbed) settle(ctx context.Context, t topic) (at time.Time, err error) {
	err = await(ctx, "the servers to stop writing", func() error {
		before, err := usageOf(bed.servers)
		if err != nil {
			return err
		}
		flushDisks()
		at = time.Now()
		time.Sleep(quietTime)
		after, err := usageOf(bed.servers)
		if err == nil && after.writtenBytes-before.writtenBytes > quietBytes {
			err = errors.New("they have not")
		}
		return err
	})
	return at, errors.Join(err, bed.awaitSync(ctx, t))
}
