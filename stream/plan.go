package stream

import (
	"cmp"
	"context"
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// minFillBytes keeps reads worth their round trips when there are many partitions.
const minFillBytes = 64 << 10

// inOrder is the order of a batch. A partition's watermark never goes back, so each keeps its own order.
func inOrder(a, b *client.Record) int {
	return cmp.Or(
		cmp.Compare(watermark.Millis(a.Watermark), watermark.Millis(b.Watermark)),
		cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset),
	)
}

// take returns the next records in order, up to maxBytes, and reports whether it left
// any. Taking from the partition that is furthest behind in event time keeps few
// windows open, however large the backlog.
//
// If aligned, it also does not run ahead of a partition that has nothing to read and
// is not idle, since that holds windows open.
func (f *feed) take(ctx context.Context, maxBytes int, idleAfter time.Duration, aligned bool) (records []client.Record, full bool, err error) {
	cursors := f.cursors()
	backlog := slices.DeleteFunc(slices.Clone(cursors), func(c *cursor) bool { return len(c.ahead) == 0 && c.scanned >= c.StableOffset })
	share := max(maxBytes/max(len(backlog), 1), minFillBytes)
	refill := func(ctx context.Context, c *cursor) error {
		if len(c.ahead) > 0 || c.scanned >= c.StableOffset {
			return nil
		}
		c.ahead = nil
		return c.fill(ctx, f.client, c.StableOffset, share)
	}
	if err := inParallel(ctx, backlog, refill); err != nil {
		return nil, false, err
	}

	var queue []*cursor
	limitMs := int64(math.MaxInt64)
	enqueue := func(c *cursor) {
		if len(c.ahead) > 0 {
			at, _ := slices.BinarySearchFunc(queue, c, func(a, b *cursor) int { return inOrder(&b.ahead[0], &a.ahead[0]) })
			queue = slices.Insert(queue, at, c) // the next is last
		} else if at := c.eventTime(idleAfter); aligned && !at.Idle {
			limitMs = min(limitMs, at.Ms)
		}
	}
	for _, c := range cursors {
		enqueue(c)
	}
	for len(queue) > 0 && maxBytes > 0 {
		c := queue[len(queue)-1]
		if watermark.Millis(c.ahead[0].Watermark) > limitMs {
			return records, false, nil
		}
		maxBytes -= sizeOf(&c.ahead[0])
		records, c.ahead, queue = append(records, c.ahead[0]), c.ahead[1:], queue[:len(queue)-1]
		if err := refill(ctx, c); err != nil {
			return nil, false, err
		}
		enqueue(c)
	}
	return records, len(queue) > 0, nil
}

// eventTime returns how far event time has come in the partition, after a take.
func (c *cursor) eventTime(idleAfter time.Duration) watermark.Partition {
	if len(c.ahead) > 0 {
		// The next record will be judged by this watermark in any case.
		return watermark.Partition{Ms: watermark.Millis(c.ahead[0].Watermark)}
	}
	return watermark.Partition{Ms: watermark.Millis(c.Watermark), Idle: c.StableOffset == c.EndOffset && c.IdleFor >= idleAfter}
}

// plan moves the feed past the records that were just taken, and describes them as the successor of last.
func (f *feed) plan(cfg *Config, last *statepb.PipelineCheckpoint, records []client.Record) *statepb.PipelinePlan {
	plan := &statepb.PipelinePlan{
		Generation: last.GetGeneration(), Number: last.GetNumber() + 1, LatenessMs: -watermark.Less(0, cfg.Lateness),
		Records: int64(len(records)), Fingerprint: fingerprint(records), MaxAheadMs: cfg.MaxAhead.Milliseconds(), Revises: cfg.ReviseFor > 0,
	}
	for _, s := range f.sources {
		input := &statepb.PipelineInput{Topic: s.topic, TopicId: s.id}
		for _, c := range s.cursors {
			to := c.scanned
			if len(c.ahead) > 0 {
				to = c.ahead[0].Offset
			}
			if to > c.next {
				input.Ranges, c.next = append(input.Ranges, &statepb.PipelineRange{Partition: c.Partition, From: c.next, To: to}), to
			}
		}
		if len(input.Ranges) > 0 {
			plan.Inputs = append(plan.Inputs, input)
		}
	}
	plan.WatermarkMs = max(f.watermarkMs(cfg), last.GetWatermarkMs())
	return plan
}

// watermarkMs returns how far the sources have brought event time, after a take.
func (f *feed) watermarkMs(cfg *Config) int64 {
	var partitions []watermark.Partition
	for _, c := range f.cursors() {
		partitions = append(partitions, c.eventTime(cfg.IdleAfter))
	}
	return watermark.Less(watermark.Merge(partitions...).Ms, cfg.Lateness)
}

// replay reads the records of an unfinished plan again, and moves the feed past them.
func (f *feed) replay(ctx context.Context, plan *statepb.PipelinePlan) (records []client.Record, _ error) {
	stops := map[client.TopicPartition]int64{}
	for _, input := range plan.GetInputs() {
		for _, r := range input.GetRanges() {
			stops[client.TopicPartition{Topic: input.GetTopic(), Partition: r.GetPartition()}] = r.GetTo()
		}
	}
	cursors := f.cursors()
	err := inParallel(ctx, cursors, func(ctx context.Context, c *cursor) error {
		if stop, ok := stops[client.TopicPartition{Topic: c.source.topic, Partition: c.Partition}]; ok {
			return c.fill(ctx, f.client, stop, math.MaxInt)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, c := range cursors {
		records, c.ahead, c.next = append(records, c.ahead...), nil, c.scanned
	}
	slices.SortFunc(records, func(a, b client.Record) int { return inOrder(&a, &b) })
	if fingerprint(records) != plan.GetFingerprint() {
		return nil, failure(ErrSourceGone, "it cannot run again as it was planned: it had %d records, and its offsets now hold %d that are not the same; "+
			"reset the pipeline, and give a compacted source a min.compaction.lag.ms longer than any outage", plan.GetRecords(), len(records))
	}
	return records, nil
}

func fingerprint(records []client.Record) uint64 {
	hash := fnv.New64a()
	var data []byte
	for i := range records {
		r := &records[i]
		data = binary.BigEndian.AppendUint32(append(data[:0], r.Topic...), uint32(r.Partition))
		data = binary.BigEndian.AppendUint64(data, uint64(r.Offset))
		data = binary.BigEndian.AppendUint64(data, uint64(watermark.Millis(r.Watermark)))
		hash.Write(data)
	}
	return hash.Sum64()
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(parallelReads)
	for _, item := range items {
		tasks.Go(func() error { return do(ctx, item) })
	}
	return tasks.Wait()
}
