package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A group's commits are counted in the replicated state, so a new leader knows its rate at once.

const (
	rateIntervalMs = 10_000
	rateIntervals  = 6
	// WindowMs is the most that a rate looks back. It moves an interval at a time.
	WindowMs = rateIntervals * rateIntervalMs
	// minSpanMs keeps the first moments from showing a rate that nothing could sustain.
	minSpanMs = 1000
)

// WindowStart returns where the window that ends at nowMs begins.
func WindowStart(nowMs int64) int64 {
	return (nowMs/rateIntervalMs - rateIntervals + 1) * rateIntervalMs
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
		if (p.GetInterval()-int64(age))*rateIntervalMs >= startMs {
			records += float64(count)
		}
	}
	return PerSecond(records, nowMs-max(startMs, p.GetSinceMs()))
}

// commitRate is a statepb.Pace that can be changed.
type commitRate struct {
	sinceMs, interval int64
	records           [rateIntervals]int64
	fromNonMember     bool
}

func (p *commitRate) add(timeMs, records int64) {
	interval := timeMs / rateIntervalMs
	if passed := min(interval-p.interval, rateIntervals); passed > 0 {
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
	// fromNonMember is a commit of a Kafka client that is no member. It is either a
	// tool that resets the offsets, or a consumer that assigns itself partitions.
	// So it counts only if the one before it was of the same kind.
	fromNonMember
	// skipped is a commit that passes records that were not read.
	skipped
	// seeked sets the offsets, backwards too.
	seeked
)

func moveOf(c *statepb.CommitOffsets) move {
	switch {
	case c.GetRewind():
		return seeked
	case c.GetSkip():
		return skipped
	case c.GetCaller().GetGeneration() < 0:
		return fromNonMember
	}
	return processed
}

// move changes the group's offsets, and counts the records that this shows to be processed.
// A partition's first offset only marks a start: where the reading began is not known.
func (g *group) move(at step, how move, values []*statepb.Offset) {
	for _, value := range values {
		key := metadata.IDOf(value)
		before := g.offsets[key]
		if how == seeked {
			g.set(value)
		} else {
			g.commit(value)
		}
		after, stored := g.offsets[key]
		if !stored {
			continue
		}
		p := g.rates[key]
		if p == nil {
			p = &commitRate{sinceMs: at.timeMs}
			g.rates[key] = p
		} else if after > before && (how == processed || (how == fromNonMember && p.fromNonMember)) {
			p.add(at.timeMs, after-before)
			if g.memberCount() == 0 {
				g.loneCommitMs = at.timeMs
			}
		}
		p.fromNonMember = how == fromNonMember
	}
	g.activeMs = at.timeMs
}

func (s offsetStore) listRates() (list []*statepb.Pace) {
	for _, key := range slices.SortedFunc(maps.Keys(s.rates), metadata.PartitionID.Compare) {
		p := s.rates[key]
		list = append(list, &statepb.Pace{
			Partition: key.Ref(), SinceMs: p.sinceMs, Interval: p.interval, Records: slices.Clone(p.records[:]), FromNonMember: p.fromNonMember,
		})
	}
	return list
}

func (s offsetStore) loadRates(list []*statepb.Pace) {
	for _, stored := range list {
		p := &commitRate{sinceMs: stored.GetSinceMs(), interval: stored.GetInterval(), fromNonMember: stored.GetFromNonMember()}
		copy(p.records[:], stored.GetRecords())
		s.rates[metadata.IDOf(stored.GetPartition())] = p
	}
}
