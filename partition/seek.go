package partition

import (
	"cmp"
	"context"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/replication/statemachine"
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
func (p *Partition) Seek(ctx context.Context, history statemachine.History, clock Clock, timeMs int64) (Hit, error) {
	return inspect(ctx, p, history, func(v *view) (Hit, error) {
		if clock == EventTime {
			return v.seekEventTime(max(timeMs, noTime+1))
		}
		b, found, err := v.firstBatch(func(m Mark) bool { return m.appendTimeMs >= timeMs })
		return Hit{found, max(b.Offset, v.LogStart), b.AppendTimeMs}, err
	})
}

// SeekLatestEvent returns the first of the retained records with the latest event time.
func (p *Partition) SeekLatestEvent(ctx context.Context, history statemachine.History) (Hit, error) {
	return inspect(ctx, p, history, func(v *view) (hit Hit, _ error) {
		// The latest time that the indexes know of may be of a record that is gone,
		// so this closes in from below: found <= latest <= bound.
		bound, err := v.eventTimeBound()
		if err != nil || bound == noTime {
			return hit, err
		}
		for probe := bound; ; probe = hit.TimeMs + 1 + int64(uint64(bound-hit.TimeMs-1)/2) {
			next, err := v.seekEventTime(probe)
			if err == nil && !next.Found {
				bound = probe - 1
				if !hit.Found {
					next, err = v.seekEventTime(noTime + 1)
				}
			}
			if next.Found {
				hit = next
			}
			if err != nil || !hit.Found || hit.TimeMs >= bound {
				return hit, err
			}
		}
	})
}

func (v *view) eventTimeBound() (int64, error) {
	bound := int64(noTime)
	for _, extent := range v.tiered.GetExtents() {
		bound = max(bound, extent.GetMaxEventTimeMs())
	}
	for number := range v.compacted.GetChunks() {
		if end := v.chunkEnd(number); end.offset > v.localStart {
			bound = max(bound, end.maxEventTimeMs)
		}
	}
	for number := range len(v.segments) + 1 {
		s, err := v.summary(number)
		if err != nil {
			return 0, err
		}
		if s.end.offset > v.firstDirtyOffset() {
			bound = max(bound, s.end.maxEventTimeMs)
		}
	}
	return bound, nil
}

// firstBatch returns the first retained batch after which passed holds.
func (v *view) firstBatch(passed func(Mark) bool) (first Batch, found bool, err error) {
	r := remote{view: v}
	block, _, err := r.find(passed)
	if err == nil && block != nil {
		err = r.lookInBlock(block, func(b Batch) bool {
			first, found = b, b.End() > v.LogStart && passed(b.after)
			return !found
		})
	}
	if err != nil || found {
		return first, found, err
	}
	return v.firstLocalBatch(passed)
}

// firstLocalBatch is firstBatch from the local start on.
func (v *view) firstLocalBatch(passed func(Mark) bool) (first Batch, found bool, err error) {
	floor := v.localStart
	retainedAndPassed := func(m Mark) bool { return m.offset > floor && passed(m) }
	look := func(b Batch) bool {
		first, found = b, retainedAndPassed(b.after)
		return !found
	}
	if number := v.findChunk(retainedAndPassed); number < len(v.compacted.GetChunks()) {
		err = v.scanChunk(number, look)
		return first, found, err
	}
	floor = v.firstDirtyOffset()
	if !retainedAndPassed(v.active.end) {
		return Batch{}, false, nil
	}
	_, s, mark, err := v.locate(retainedAndPassed)
	if err == nil {
		err = v.scan(s, mark, markBytes, look)
	}
	return first, found, err
}

// eventSearch looks through batches for the first record from an offset on whose event time is at least timeMs.
type eventSearch struct {
	from, timeMs int64
	hit          Hit
	err          error
}

func (e *eventSearch) goesOn() bool { return !e.hit.Found && e.err == nil }

func (e *eventSearch) fail(err error) { e.err = cmp.Or(e.err, err) }

func (e *eventSearch) visit(b Batch) bool {
	if b.End() <= e.from || b.maxEventTimeMs < e.timeMs {
		return true
	}
	for record, err := range batch.Scan(b.Data) {
		if err != nil {
			e.err = errcode.New(errcode.DataDamaged, "the batch at offset %d cannot be decoded: %v", b.Offset, err)
		} else if offset := b.Offset + int64(record.OffsetDelta); offset >= e.from && record.TimeMs >= e.timeMs {
			e.hit = Hit{true, offset, record.TimeMs}
			break
		}
	}
	return e.goesOn()
}

// seekEventTime may have to try several chunks and segments: event times are in no
// order, and the record that made one look right may have been trimmed.
func (v *view) seekEventTime(timeMs int64) (Hit, error) {
	e := &eventSearch{from: v.LogStart, timeMs: timeMs}
	remote{view: v}.seekEventTime(v.tiered.GetExtents(), e)
	for number := 0; e.goesOn() && number < len(v.compacted.GetChunks()); number++ {
		if end := v.chunkEnd(number); end.offset > v.localStart && end.maxEventTimeMs >= timeMs {
			e.fail(v.scanChunk(number, e.visit))
		}
	}
	if !e.goesOn() {
		return e.hit, e.err
	}
	e.from = v.firstDirtyOffset()
	number, err := v.search(func(s summary) bool { return s.end.offset > e.from && s.maxEventTimeEverMs >= timeMs })
	for e.fail(err); e.goesOn() && number <= len(v.segments); number++ {
		e.fail(v.seekInSegment(number, e))
	}
	return e.hit, e.err
}

func (v *view) seekInSegment(number int, e *eventSearch) error {
	if sum, err := v.summary(number); err != nil || sum.end.maxEventTimeMs < e.timeMs {
		return err
	}
	s, err := v.segmentIndex(number)
	if err != nil {
		return err
	}
	return v.scan(s, s.markBefore(func(m Mark) bool { return m.offset > e.from && m.maxEventTimeMs >= e.timeMs }), markBytes, e.visit)
}
