package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	scaleRestarts   = 5
	seeksPerRestart = 20
	recordsPerMark  = 1000

	// The scale workload has each of its figures at both sizes.
	atSmall, atLarge = ", a tenth stored", ", all stored"
	restartTime      = "ms to restart"
	offsetSeekTime   = "ms to seek by offset"
	timeSeekTime     = "ms to seek by time"
	restartMemory    = "MB peak RSS after a restart"
	loadMemory       = "MB peak RSS while writing"
	// burstMegabytes are written before each kill, so that there is a tail to recover.
	burstMegabytes = 40
)

// An archive is a topic that grows, and is restarted and searched at each size.
type archive struct {
	*testbed
	stream *stream
	marks  []mark
	random *rand.Rand
}

// A mark is a time just before a record was enqueued.
type mark struct {
	n  int64
	at time.Time
}

func measureScale(ctx context.Context, _ time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience+time.Duration(o.storedGB*float64(patience)))
	defer cancel()
	err = onNewCluster(ctx, system{start: startMillpond}, o, func(bed *testbed) error {
		s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
		if err != nil {
			return err
		}
		defer s.close()
		a := archive{testbed: bed, stream: s, random: rand.New(rand.NewPCG(1, 1))}
		var peakBytes int64
		for _, size := range []struct {
			suffix    string
			megabytes float64
		}{{atSmall, 100 * o.storedGB}, {atLarge, 1000 * o.storedGB}} {
			for left := scaleRestarts - 1; left >= 0; left-- {
				if err := a.grow(ctx, size.megabytes-float64(left)*min(burstMegabytes, size.megabytes/10)); err != nil {
					return err
				}
				used, err := usageOf(a.servers)
				if err != nil {
					return err
				}
				if left == scaleRestarts-1 {
					figures = append(figures, figure{loadMemory + size.suffix, float64(used.peakBytes) / 1e6})
				}
				peakBytes = max(peakBytes, used.peakBytes)
				measured, err := a.restartAndSeek(ctx)
				if err != nil {
					return err
				}
				for _, f := range measured {
					figures = append(figures, figure{f.name + size.suffix, f.value})
				}
			}
			figures = append(figures, figure{"GB" + size.suffix, s.megabytes(s.written) / 1000})
		}
		if err := readBack(ctx, bed, s.topic, s.written); err != nil {
			return err
		}
		used, err := usageOf(a.servers)
		figures = append(figures, figure{peakMemory, float64(max(peakBytes, used.peakBytes)) / 1e6})
		return err
	})
	return figures, err
}

func (a *archive) grow(ctx context.Context, megabytes float64) error {
	s := a.stream
	for s.megabytes(s.written) < megabytes {
		a.marks = append(a.marks, mark{s.written, time.Now().Truncate(time.Millisecond)})
		if err := s.enqueueNext(ctx, recordsPerMark); err != nil {
			return err
		}
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	return a.awaitSync(ctx, s.topic)
}

// restartAndSeek empties the page cache, which would hold the small size and not the large.
func (a *archive) restartAndSeek(ctx context.Context) (figures []figure, err error) {
	ids := a.brokers.IDs()
	a.Kill(ids...)
	if err := emptyCache(perServer(a.Dir)...); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := a.brokers.Restart(ctx, ids...); err != nil {
		return nil, err
	}
	if err := a.brokers.WaitHealthy(ctx); err != nil {
		return nil, err
	}
	restart := millisSince(began)

	c, err := client.New(client.Config{Brokers: a.brokers.Addrs()})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	var byOffset, byTime []float64
	for range seeksPerRestart {
		offsetMillis, offsetErr := a.seek(ctx, c, false)
		timeMillis, timeErr := a.seek(ctx, c, true)
		if err := errors.Join(offsetErr, timeErr); err != nil {
			return nil, err
		}
		byOffset, byTime = append(byOffset, offsetMillis), append(byTime, timeMillis)
	}
	used, err := usageOf(a.servers)
	return []figure{
		{restartTime, restart}, {offsetSeekTime, median(byOffset)}, {timeSeekTime, median(byTime)},
		{restartMemory, float64(used.peakBytes) / 1e6},
	}, err
}

// seek returns the milliseconds to the first record from a random place.
func (a *archive) seek(ctx context.Context, c *client.Client, byTime bool) (float64, error) {
	t, m := a.stream.topic, a.marks[a.random.IntN(len(a.marks))]
	m.n += a.random.Int64N(recordsPerMark)
	partitions := int64(t.partitions)
	offset := m.n / partitions
	from := client.AtOffset(offset)
	if byTime {
		from = client.AtTime(m.at)
	}
	began := time.Now()
	for r, err := range c.Read(ctx, client.ReadConfig{Topic: t.name, Partitions: []int32{int32(t.partitionOf(m.n))}, From: from}) {
		millis := millisSince(began)
		if err != nil {
			return 0, err
		}
		if r.Offset > offset || (!byTime && r.Offset < offset) || r.AppendTime.Before(m.at) {
			return 0, fmt.Errorf("a seek for offset %d, enqueued at %v, found offset %d of %v", offset, m.at, r.Offset, r.AppendTime)
		}
		return millis, t.check(r.Offset*partitions+int64(r.Partition), r.Value)
	}
	return 0, errors.New("a seek found nothing")
}
