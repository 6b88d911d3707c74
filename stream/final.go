package stream

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// A window is open until the watermark reaches its end, and closed from then on. It stays in the
// state, to be revised, until the checkpoint's final time reaches its end as well. So:
//
//   - The final time never goes back, and never passes the watermark.
//   - A window that ends after it is whole: the state has all that it took, or it took nothing.
//     One that ends at or before it is gone, and no record opens it again.
//   - It moves only after a batch's steps have run. A batch's output thus depends on neither the
//     clock nor the state's limit, and is the same when it runs again.

const (
	// marksKept is how many samples of the watermark span ReviseFor.
	marksKept = 16
	// When the state is over its limit, one part in evictionShare of the limit
	// is freed as well, so that the next batches need not look through it again.
	evictionShare = 16
)

// finalize moves the final time of a batch's checkpoint on, and drops what that passes from the state.
// sourcesMs is the sources' own watermark, which CloseAtEnd can leave far behind the checkpoint's.
func (p *Pipeline) finalize(s *state, next *statepb.PipelineCheckpoint, revises bool, sourcesMs int64, now time.Time) error {
	moveTo := func(finalMs int64) error {
		if finalMs <= next.GetFinalMs() {
			return nil
		}
		next.FinalMs = finalMs
		return s.dropBefore(finalMs)
	}
	dueMs := next.GetWatermarkMs()
	if revises {
		dueMs = min(expire(next, p.cfg.ReviseFor, now), watermark.Less(sourcesMs, p.cfg.ReviseFor))
	}
	if err := moveTo(dueMs); err != nil {
		return err
	}

	limit, entries := p.cfg.MaxStateBytes, s.open.entries+s.closed.entries
	// More than one round is needed only if aggregates grow as their members settle.
	for s.bytes() > limit && next.GetFinalMs() < next.GetWatermarkMs() {
		if err := moveTo(min(s.timeThatFrees(s.bytes()-limit+limit/evictionShare), next.GetWatermarkMs())); err != nil {
			return err
		}
	}
	left := s.open.entries + s.closed.entries
	if s.bytes() > limit {
		return failure(ErrStateTooLarge, "the state would be %d bytes in %d entries, over MaxStateBytes, which is %d; nothing is lost: start it again with a higher limit",
			s.bytes(), left, limit)
	}
	next.EvictedEntries += entries - left
	return nil
}

// expire samples the watermark, and returns the time up to which windows have had their time for
// revisions. That must have passed on two clocks. By event time alone, a replay of days would
// give a straggler moments; by the process's alone, an outage would use the time up.
func expire(c *statepb.PipelineCheckpoint, reviseFor time.Duration, now time.Time) int64 {
	age := func(m *statepb.PipelineMark) time.Duration { return now.Sub(time.UnixMilli(m.GetAtMs())) }
	if n := len(c.GetMarks()); n == 0 || age(c.GetMarks()[n-1]) >= reviseFor/marksKept {
		c.Marks = append(c.Marks, &statepb.PipelineMark{AtMs: now.UnixMilli(), WatermarkMs: c.GetWatermarkMs()})
	}
	closedMs := watermark.None
	for len(c.GetMarks()) > 0 && age(c.GetMarks()[0]) >= reviseFor {
		closedMs, c.Marks = c.GetMarks()[0].GetWatermarkMs(), c.GetMarks()[1:]
	}
	return min(closedMs, watermark.Less(c.GetWatermarkMs(), reviseFor))
}

// dropBefore removes the windows that end at or before a time, and settles the members before it.
func (s *state) dropBefore(finalMs int64) error {
	for _, t := range s.tables {
		for start, w := range t.closed {
			if !watermark.Late(start, finalMs, t.size) {
				continue
			}
			for key := range w.entries {
				t.remove(t.entryKey(group{start, key}))
			}
			for id := range w.members {
				t.remove(t.memberKey(id))
			}
		}
		if err := t.settleBefore(finalMs); err != nil {
			return err
		}
	}
	return nil
}

// settleBefore is for the one window that a final time can cut.
func (t *table) settleBefore(finalMs int64) error {
	w := t.windowAt(finalMs)
	if w == nil {
		return nil
	}
	for key := range w.groups {
		g := group{w.startMs, key}
		members := slices.DeleteFunc(t.membersOf(g), func(m member) bool { return m.timeMs >= finalMs })
		if len(members) == 0 {
			continue
		}
		if err := t.settle(t, g, members); err != nil {
			return stepError{err}
		}
		for _, m := range members {
			t.remove(t.memberKey(m.memberID))
		}
	}
	return nil
}

// timeThatFrees returns the least final time that drops so many bytes, oldest first, or else all that there is.
func (s *state) timeThatFrees(bytes int64) int64 {
	type gain struct{ finalMs, bytes int64 }
	var gains []gain
	for _, t := range s.tables {
		for _, windows := range []map[int64]*window{t.open, t.closed} {
			for start, w := range windows {
				rest := w.bytes
				for id := range w.members {
					k := t.memberKey(id)
					e, _ := t.get(k)
					size := usageOf(k, e).bytes
					gains, rest = append(gains, gain{id.timeMs + 1, size}), rest-size
				}
				gains = append(gains, gain{start + t.size.Milliseconds(), rest})
			}
		}
	}
	slices.SortFunc(gains, func(a, b gain) int { return cmp.Compare(a.finalMs, b.finalMs) })
	for _, g := range gains {
		bytes -= g.bytes
		if bytes <= 0 {
			return g.finalMs
		}
	}
	return gains[len(gains)-1].finalMs
}
