package client

import (
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/watermark"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// span is a fetched stretch of one partition, still encoded. Decoding it only as
// it is consumed keeps memory to one decompressed batch.
type span struct {
	topicPartition
	topicID   string
	batches   []*pb.Batch // may begin before from and go on past to
	from, to  int64
	endOffset int64
	// fetched is the partition as of to. It says nothing once the span is cut short.
	fetched watermark.Partition

	window window
	// passedUntil is set by each when it reaches the end of the window for good.
	passedUntil bool

	watermark *readerWatermark
	// own is the partition as far as each has come, and others is the reader's other partitions.
	own, others watermark.Partition
}

// stopAt ends the span at an offset past which the partition will not be read, if it gets that far.
func (s *span) stopAt(stop int64) {
	if s.to > stop {
		s.to, s.fetched.Ms = max(stop, s.from), watermark.None
	}
	s.fetched.Idle = s.fetched.Idle || s.to >= stop
}

// countIn makes the span's records advance a reader's watermark.
func (s *span) countIn(w *readerWatermark, partitions *standings) {
	s.watermark, s.others = w, partitions.besides(s.topicPartition)
	s.own = watermark.Partition{Ms: partitions.of(s.topicPartition).Ms}
}

// window is a range of times. A zero bound is no bound.
type window struct {
	clock       Clock
	from, until time.Time
}

// each visits the records of the span that are in its window, and returns
// errLoopEnded if visit returns false. It reuses the Record that it passes.
func (s *span) each(visit func(*Record) bool) error {
	if err := s.decode(visit); err != nil {
		return err
	}
	s.own = watermark.Partition{Ms: max(s.own.Ms, s.fetched.Ms), Idle: s.fetched.Idle}
	s.watermark.advance(s.own, s.others)
	return nil
}

func (s *span) decode(visit func(*Record) bool) error {
	r := Record{Topic: s.topic, Partition: s.partition}
	timed := !s.window.from.IsZero() || !s.window.until.IsZero()
	for _, b := range s.batches {
		if b.GetBaseOffset() <= s.to {
			s.own.Ms = max(s.own.Ms, watermark.FromOptional(b.WatermarkBeforeMs))
		}
		if b.GetBaseOffset() >= s.to {
			return nil
		}
		if h, err := batch.ParseHeader(b.GetData()); err == nil && h.Control() {
			continue
		}
		r.AppendTime = time.UnixMilli(b.GetAppendTimeMs())
		if s.window.clock == AppendClock && !s.window.until.IsZero() && !r.AppendTime.Before(s.window.until) {
			s.stopAt(b.GetBaseOffset())
			s.passedUntil = true
			return nil
		}
		r.Watermark = s.watermark.advance(s.own, s.others)
		afterMs := watermark.FromOptional(b.WatermarkAfterMs)
		for raw, err := range batch.Records(b.GetData()) {
			if err != nil {
				return s.wrap(failure(fmt.Sprintf("the batch at offset %d arrived damaged: %v", b.GetBaseOffset(), err), ErrDamaged))
			}
			if r.Offset = b.GetBaseOffset() + int64(raw.OffsetDelta); r.Offset >= s.to {
				continue
			}
			// The records that are left out count too, so the watermark does not depend on where a read began.
			if ms := watermark.Count(s.own.Ms, raw.TimeMs, afterMs); ms > s.own.Ms {
				s.own.Ms = ms
				r.Watermark = s.watermark.advance(s.own, s.others)
			}
			if r.Offset < s.from {
				continue
			}
			r.Key, r.Value, r.Headers, r.EventTime = raw.Key, raw.Value, headersFrom(raw.Headers), time.UnixMilli(raw.TimeMs)
			if timed && !s.window.holds(&r) {
				continue
			}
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

func headersFrom(raw []batch.RecordHeader) []Header {
	if len(raw) == 0 {
		return nil
	}
	headers := make([]Header, len(raw))
	for i, h := range raw {
		headers[i] = Header(h)
	}
	return headers
}
