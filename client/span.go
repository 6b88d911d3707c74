package client

import (
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/batch"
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

	window window
	// passedUntil is set by each when it reaches the end of the window for good.
	passedUntil bool
}

// window is a range of times. A zero bound is no bound.
type window struct {
	clock       Clock
	from, until time.Time
}

// each visits the records of the span that are in its window, and returns
// errLoopEnded if visit returns false. It reuses the Record that it passes.
func (s *span) each(visit func(*Record) bool) error {
	r := Record{Topic: s.topic, Partition: s.partition}
	timed := !s.window.from.IsZero() || !s.window.until.IsZero()
	for _, b := range s.batches {
		if b.GetBaseOffset() >= s.to {
			return nil
		}
		if h, err := batch.ParseHeader(b.GetData()); err == nil && h.Control() {
			continue
		}
		r.AppendTime = time.UnixMilli(b.GetAppendTimeMs())
		if s.window.clock == AppendClock && !s.window.until.IsZero() && !r.AppendTime.Before(s.window.until) {
			s.to, s.passedUntil = max(b.GetBaseOffset(), s.from), true
			return nil
		}
		for raw, err := range batch.Records(b.GetData()) {
			if err != nil {
				return s.wrap(failure(fmt.Sprintf("the batch at offset %d arrived damaged: %v", b.GetBaseOffset(), err), ErrDamaged))
			}
			if r.Offset = b.GetBaseOffset() + int64(raw.OffsetDelta); r.Offset < s.from || r.Offset >= s.to {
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
