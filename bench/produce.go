package main

import (
	"context"
	"errors"
	"slices"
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

// flood writes as fast as it can for the duration, and waits for the acknowledgements.
func (s *stream) flood(ctx context.Context, duration time.Duration) error {
	for began := time.Now(); time.Since(began) < duration; {
		if err := s.enqueueNext(ctx, 64); err != nil { // Asking the time for each record would show.
			return err
		}
	}
	return s.flush(ctx)
}

// bulk floods a topic, and then reads it from its start, out of the page cache.
//
// A system that does not sync can acknowledge at the speed of memory for as long
// as the kernel lets dirty pages pile up, which is gigabytes. So the headline rate
// runs on until every follower has caught up and sync(2) has returned: it is what
// a run of any length would sustain. The acknowledged rate is reported beside it.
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
			if err := s.flood(ctx, duration); err != nil {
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

		consume, err := bed.newConsumer(ctx, s.topic)
		if err != nil {
			return nil, err
		}
		read, err := bed.meter("read", func() error { return readAll(ctx, consume, s.topic, s.written, nil) })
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
			[]figure{{readRate, s.megabytes(s.written) / read.elapsed.Seconds()}},
			read.perGB("read ", s.megabytes(s.written)),
		), checkCount(ctx, bed, s.topic, s.written)
	}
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
