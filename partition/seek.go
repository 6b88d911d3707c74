package partition

import (
	"context"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/replication"
)

// Clock is one of a record's two times.
type Clock int

// The clocks.
const (
	AppendTime Clock = iota
	EventTime
)

// Hit is the record that a search by time found.
type Hit struct {
	Found  bool
	Offset int64
	TimeMs int64
}

// Seek returns the first retained record whose time is at least timeMs.
func (p *Partition) Seek(ctx context.Context, history replication.History, clock Clock, timeMs int64) (hit Hit, err error) {
	err = p.inspect(ctx, history, func(v *view) (err error) {
		if clock == EventTime {
			hit, err = v.seekEventTime(max(timeMs, noTime+1))
			return err
		}
		b, found, err := v.firstBatch(func(m Mark) bool { return m.appendTimeMs >= timeMs })
		hit = Hit{found, max(b.Offset, v.Start), b.AppendTimeMs}
		return err
	})
	return hit, err
}

// firstBatch returns the first retained batch after which passed holds.
func (v *view) firstBatch(passed func(Mark) bool) (first Batch, found bool, err error) {
	retainedAndPassed := func(m Mark) bool { return m.offset > v.Start && passed(m) }
	if !retainedAndPassed(v.active.end) {
		return Batch{}, false, nil
	}
	_, s, mark, err := v.locate(retainedAndPassed)
	if err != nil {
		return Batch{}, false, err
	}
	err = v.scan(s, mark, markBytes, func(b Batch) bool {
		first, found = b, retainedAndPassed(b.after)
		return !found
	})
	return first, found, err
}

// seekEventTime may have to try several segments: event times are in no order,
// and the record that made a segment look right may have been trimmed.
func (v *view) seekEventTime(timeMs int64) (hit Hit, err error) {
	number, err := v.search(func(s summary) bool { return s.end.offset > v.Start && s.maxEventTimeEverMs >= timeMs })
	for ; err == nil && !hit.Found && number <= len(v.segments); number++ {
		var sum summary
		if sum, err = v.summary(number); err == nil && sum.end.maxEventTimeMs >= timeMs {
			hit, err = v.seekInSegment(number, timeMs)
		}
	}
	return hit, err
}

func (v *view) seekInSegment(number int, timeMs int64) (hit Hit, err error) {
	s, err := v.span(number)
	if err != nil {
		return hit, err
	}
	mark := s.markBefore(func(m Mark) bool { return m.offset > v.Start && m.maxEventTimeMs >= timeMs })
	var undecodable error
	err = v.scan(s, mark, markBytes, func(b Batch) bool {
		if b.End() <= v.Start || b.maxEventTimeMs < timeMs {
			return true
		}
		for record, err := range batch.Records(b.Data) {
			if err != nil {
				undecodable = fault.New(fault.DataDamaged, "the batch at offset %d cannot be decoded: %v", b.Offset, err)
				return false
			}
			if offset := b.Offset + int64(record.OffsetDelta); offset >= v.Start && record.TimeMs >= timeMs {
				hit = Hit{true, offset, record.TimeMs}
				return false
			}
		}
		return true
	})
	if undecodable != nil {
		return hit, undecodable
	}
	return hit, err
}
