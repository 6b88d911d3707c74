package client

import (
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/watermark"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// completedFetch is a stretch of one partition from a fetch response, still encoded. Decoding it only as
// it is consumed keeps memory to one decompressed batch.
type completedFetch struct {
	TopicPartition
	topicID   string
	batches   []*pb.Batch // may begin before from and go on past to
	from, to  int64
	endOffset int64
	// fetched is the partition as of to. It says nothing once the fetch is cut short.
	fetched watermark.Partition

	window window
	// passedUntil is set by each when it reaches the end of the window for good.
	passedUntil bool

	watermark *readerWatermark
	// own is the partition as far as each has come, and others is the reader's other partitions.
	own, others watermark.Partition
}

// stopAt ends the fetch at an offset past which the partition will not be read, if it gets that far.
func (cf *completedFetch) stopAt(stop int64) {
	if cf.to > stop {
		cf.to, cf.fetched.Ms = max(stop, cf.from), watermark.None
	}
	cf.fetched.Idle = cf.fetched.Idle || cf.to >= stop
}

// countIn makes the fetch's records advance a reader's watermark.
func (cf *completedFetch) countIn(w *readerWatermark, partitions *partitionWatermarks) {
	cf.watermark, cf.others = w, partitions.besides(cf.TopicPartition)
	cf.own = watermark.Partition{Ms: partitions.of(cf.TopicPartition).Ms}
}

// window is a range of times. A zero bound is no bound.
type window struct {
	clock       Clock
	from, until time.Time
}

// each visits the records of the fetch that are in its window, and returns
// errLoopEnded if visit returns false. It reuses the Record that it passes.
func (cf *completedFetch) each(visit func(*Record) bool) error {
	if err := cf.decode(visit); err != nil {
		return err
	}
	cf.own = watermark.Partition{Ms: max(cf.own.Ms, cf.fetched.Ms), Idle: cf.fetched.Idle}
	cf.watermark.advance(cf.own, cf.others)
	return nil
}

func (cf *completedFetch) decode(visit func(*Record) bool) error {
	r := Record{Topic: cf.Topic, Partition: cf.Partition}
	timed := !cf.window.from.IsZero() || !cf.window.until.IsZero()
	for _, b := range cf.batches {
		if b.GetBaseOffset() <= cf.to {
			cf.own.Ms = max(cf.own.Ms, watermark.FromOptional(b.WatermarkBeforeMs))
		}
		if b.GetBaseOffset() >= cf.to {
			return nil
		}
		if h, err := batch.ParseHeader(b.GetData()); err == nil && h.Control() {
			continue
		}
		r.AppendTime = time.UnixMilli(b.GetAppendTimeMs())
		if cf.window.clock == AppendClock && !cf.window.until.IsZero() && !r.AppendTime.Before(cf.window.until) {
			cf.stopAt(b.GetBaseOffset())
			cf.passedUntil = true
			return nil
		}
		r.Watermark = cf.watermark.advance(cf.own, cf.others)
		afterMs := watermark.FromOptional(b.WatermarkAfterMs)
		for raw, err := range batch.Records(b.GetData()) {
			if err != nil {
				return cf.wrap(failure(fmt.Sprintf("the batch at offset %d arrived damaged: %v", b.GetBaseOffset(), err), ErrDamaged))
			}
			r.Offset = b.GetBaseOffset() + int64(raw.OffsetDelta)
			if r.Offset >= cf.to {
				continue
			}
			// The records that are left out count too, so the watermark does not depend on where a read began.
			if ms := watermark.Count(cf.own.Ms, raw.TimeMs, afterMs); ms > cf.own.Ms {
				cf.own.Ms = ms
				r.Watermark = cf.watermark.advance(cf.own, cf.others)
			}
			if r.Offset < cf.from {
				continue
			}
			r.Key, r.Value, r.EventTime = raw.Key, raw.Value, time.UnixMilli(raw.TimeMs)
			if timed && !cf.window.holds(&r) {
				continue
			}
			if count := raw.Headers.Len(); count > maxReadHeaders {
				return cf.wrap(failure(fmt.Sprintf("the record at offset %d has %d headers, and a reader's limit is %d: go on from offset %d",
					r.Offset, count, maxReadHeaders, r.Offset+1), ErrTooLarge))
			}
			r.Headers = headersFrom(raw.Headers)
			if !visit(&r) {
				return errLoopEnded
			}
		}
	}
	return nil
}

func (w *window) holds(r *Record) bool {
	t := w.clock.timeOf(r)
	return (w.from.IsZero() || !t.Before(w.from)) && (w.until.IsZero() || t.Before(w.until))
}

// maxReadHeaders is for records that 0.1.0 stored, which had no limit. It is more than fit in the default max.message.bytes.
const maxReadHeaders = 1 << 20

func headersFrom(raw batch.HeadersView) []Header {
	if raw.Len() == 0 {
		return nil
	}
	headers := make([]Header, 0, raw.Len())
	for key, value := range raw.All() {
		headers = append(headers, Header{string(key), value})
	}
	return headers
}
