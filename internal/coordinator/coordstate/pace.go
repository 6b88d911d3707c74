package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A group's commits are counted in the replicated state, so a new leader knows its rate at once.

const (
	paceIntervalMs = 10_000
	paceIntervals  = 6
	// WindowMs is the most that a rate looks back. It moves an interval at a time.
	WindowMs = paceIntervals * paceIntervalMs
	// minSpanMs keeps the first moments from showing a rate that nothing could sustain.
	minSpanMs = 1000
)

// WindowStart returns where the window that ends at nowMs begins.
func WindowStart(nowMs int64) int64 {
	return (nowMs/paceIntervalMs - paceIntervals + 1) * paceIntervalMs
}

// PerSecond returns the rate of an amount that built up over spanMs.
func PerSecond(amount float64, spanMs int64) float64 {
	return amount * 1000 / float64(max(spanMs, minSpanMs))
}

// Rate returns the records per second that a group has committed in the window that ends at nowMs.
func Rate(p *statepb.Pace, nowMs int64) float64 {
	startMs := WindowStart(nowMs)
	var records float64
	for age, count := range p.GetRecords() {
		if (p.GetInterval()-int64(age))*paceIntervalMs >= startMs {
			records += float64(count)
		}
	}
	return PerSecond(records, nowMs-max(startMs, p.GetSinceMs()))
}

// pace is a statepb.Pace that can be changed.
type pace struct {
	sinceMs, interval int64
	records           [paceIntervals]int64
	outsider          bool
}

func (p *pace) add(timeMs, records int64) {
	interval := timeMs / paceIntervalMs
	if passed := min(interval-p.interval, paceIntervals); passed > 0 {
		copy(p.records[passed:], p.records[:])
		clear(p.records[:passed])
	}
	// The sum of offsets that a client made up can overflow.
	p.interval, p.records[0] = interval, max(p.records[0]+records, p.records[0])
}

// A move is a way to change a group's offsets.
type move int

const (
	// processed is a commit that follows work on the records.
	processed move = iota
	// outsider is a commit of a Kafka client that is no member. It is either a
	// tool that resets the offsets, or a consumer that assigns itself partitions.
	// So it counts only if the one before it was of the same kind.
	outsider
	// skipped is a commit that passes records that were not read.
	skipped
	// sought sets the offsets, backwards too.
	sought
)

func moveOf(c *statepb.CommitOffsets) move {
	switch {
	case c.GetRewind():
		return sought
	case c.GetSkip():
		return skipped
	case c.GetCaller().GetGeneration() < 0:
		return outsider
	}
	return processed
}

// move changes the group's offsets, and counts the records that this shows to be processed.
// A partition's first offset only marks a start: where the reading began is not known.
func (g *group) move(at step, how move, values []*statepb.Offset) {
	for i, value := range values {
		key := offsetKey(value)
		before := g.offsets[key]
		if how == sought {
			g.set(values[i : i+1])
		} else {
			g.commit(values[i : i+1])
		}
		after, stored := g.offsets[key]
		if !stored {
			continue
		}
		p := g.paces[key]
		if p == nil {
			p = &pace{sinceMs: at.timeMs}
			g.paces[key] = p
		} else if after > before && (how == processed || (how == outsider && p.outsider)) {
			p.add(at.timeMs, after-before)
			if g.memberCount() == 0 {
				g.loneCommitMs = at.timeMs
			}
		}
		p.outsider = how == outsider
	}
	g.activeMs = at.timeMs
}

func (l ledger) listPaces() (list []*statepb.Pace) {
	for _, key := range slices.SortedFunc(maps.Keys(l.paces), partitionKey.compare) {
		p := l.paces[key]
		list = append(list, &statepb.Pace{
			Partition: key.ref(), SinceMs: p.sinceMs, Interval: p.interval, Records: slices.Clone(p.records[:]), Outsider: p.outsider,
		})
	}
	return list
}

func (l ledger) loadPaces(list []*statepb.Pace) {
	for _, stored := range list {
		p := &pace{sinceMs: stored.GetSinceMs(), interval: stored.GetInterval(), outsider: stored.GetOutsider()}
		copy(p.records[:], stored.GetRecords())
		l.paces[refKey(stored.GetPartition())] = p
	}
}
