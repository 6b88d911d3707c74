package checker

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// maxClockLead is how far ahead of the true time a broker may stamp a record,
// with a second on top for the error in one broker's idea of another's clock.
const maxClockLead = 2 * time.Second

// A record is a write that some client has been told the offset of.
type record struct {
	*history.Write
	offset int64
	// knownAt is when that first happened.
	knownAt time.Duration
	// presentAt is a time at which it had not been removed.
	presentAt time.Duration
}

// placeRecords builds each partition's log from acknowledgements and reads, which must all agree.
func (c *check) placeRecords() {
	type slot struct {
		partition history.Partition
		offset    int64
	}
	values := map[slot]string{}
	place := func(witness string, at slot, value string, when time.Duration) {
		if other, taken := values[at]; !taken {
			values[at] = value
		} else if other != value {
			c.report(TwoValues, "offset %d of %v held %q, but %s found %q there", at.offset, at.partition, other, witness, value)
		}
		switch w, r := c.writes[value], c.placed[value]; {
		case w == nil || w.Partition != at.partition || when < w.Start:
			c.report(Phantom, "%s found %q at offset %d of %v", witness, value, at.offset, at.partition)
		case r == nil:
			c.placed[value] = &record{Write: w, offset: at.offset, knownAt: when}
			c.logs[at.partition] = append(c.logs[at.partition], c.placed[value])
			if w.Outcome == history.Refused {
				c.report(RefusedWrite, "%s found %q at offset %d of %v, though its producer was told: %s", witness, value, at.offset, at.partition, w.Error)
			}
		case r.offset != at.offset:
			c.report(Duplicate, "%q is at offset %d of %v, and %s found it at %d", value, r.offset, at.partition, witness, at.offset)
		default:
			r.knownAt = min(r.knownAt, when)
		}
	}
	for _, w := range c.Writes {
		if w.Outcome == history.Done {
			place(w.Producer, slot{w.Partition, w.Offset}, w.Value, w.End)
		}
	}
	for _, poll := range c.reads {
		for _, r := range poll.Records {
			place(poll.Reader, slot{poll.Partition, r.Offset}, r.Value, poll.End)
			if w := c.writes[r.Value]; w != nil && (w.Key != r.Key || w.Tombstone != r.Tombstone) {
				c.report(Phantom, "%s found %+v in %v, which was sent with key %q and tombstone %v", poll.Reader, r, poll.Partition, w.Key, w.Tombstone)
			}
		}
	}
	for _, log := range c.logs {
		slices.SortStableFunc(log, func(a, b *record) int { return cmp.Compare(a.offset, b.offset) })
	}
}

// between returns the known records of a partition from one offset up to another.
func (c *check) between(p history.Partition, from, to int64) []*record {
	log := c.logs[p]
	index := func(offset int64) int {
		i, _ := slices.BinarySearchFunc(log, offset, func(r *record, offset int64) int { return cmp.Compare(r.offset, offset) })
		return i
	}
	return log[index(from):index(max(from, to))]
}

// stands reports whether a reader of committed records is to get the write.
func (c *check) stands(w *history.Write) bool {
	return w.Transaction == "" || c.committed[w.Transaction]
}

// checkLogs requires each log to hold all that had been acknowledged or read before it, unless that was removed.
func (c *check) checkLogs() {
	for _, log := range c.Logs {
		held := valuesOf(log)
		for _, r := range c.logs[log.Partition] {
			if r.knownAt >= log.Start || held[r.Value] {
				continue
			}
			if (log.Uncommitted || r.Transaction == "") && !c.accountFor(r, history.Poll(log)) {
				c.report(LostWrite, "%q was at offset %d of %v at %v, and is missing from %s", r.Value, r.offset, log.Partition, r.knownAt, log.Reader)
			}
		}
	}
}

func valuesOf(log history.Log) map[string]bool {
	values := make(map[string]bool, len(log.Records))
	for _, r := range log.Records {
		values[r.Value] = true
	}
	return values
}

// checkOrder requires a partition to keep each producer's order, and the order of
// any two writes of which one was known before the other was made.
func (c *check) checkOrder() {
	type stream struct {
		producer  string
		partition history.Partition
	}
	latest := map[stream]*record{}
	for _, w := range c.Writes {
		r, s := c.placed[w.Value], stream{w.Producer, w.Partition}
		if r == nil {
			continue
		}
		if before := latest[s]; before != nil && r.offset < before.offset {
			c.report(Reordered, "%s sent %q before %q, but %v has them at %d and %d", w.Producer, before.Value, w.Value, w.Partition, before.offset, r.offset)
		}
		latest[s] = r
	}
	for _, p := range c.Partitions {
		var newest *record // of those at lower offsets
		for _, r := range c.logs[p] {
			if newest != nil && newest.offset < r.offset && r.knownAt < newest.Start {
				c.report(Reordered, "%q was at offset %d of %v before %q was sent, which got offset %d", r.Value, r.offset, p, newest.Value, newest.offset)
			}
			if newest == nil || r.Start > newest.Start {
				newest = r
			}
		}
	}
}

func (c *check) checkAppendTimes() {
	for _, poll := range c.reads {
		limitMs := c.Began.Add(poll.End + maxClockLead).UnixMilli()
		for i, r := range poll.Records {
			if r.AppendMs > limitMs {
				c.report(WrongTime, "offset %d of %v was read %d ms before its append time", r.Offset, poll.Partition, r.AppendMs-limitMs+maxClockLead.Milliseconds())
			}
			if i > 0 && r.Offset > poll.Records[i-1].Offset && r.AppendMs < poll.Records[i-1].AppendMs {
				c.report(WrongTime, "append time goes back by %d ms at offset %d of %v", poll.Records[i-1].AppendMs-r.AppendMs, r.Offset, poll.Partition)
			}
		}
	}
}

// checkEnds requires an end offset to cover all that was known when it was asked for, and nothing that was sent later.
func (c *check) checkEnds() {
	for _, end := range c.EndReads {
		for _, r := range c.logs[end.Partition] {
			if r.offset >= end.Offset && r.knownAt < end.Start || r.offset < end.Offset && r.Start > end.End {
				c.report(WrongEnd, "%v ended at %d during %v, but offset %d was sent at %v and known at %v", end.Partition, end.Offset, end.Span, r.offset, r.Start, r.knownAt)
				break
			}
		}
		for _, earlier := range c.EndReads {
			if earlier.Offset > end.Offset && earlier.End < end.Start && earlier.Partition == end.Partition {
				c.report(WrongEnd, "%v ended at %d during %v, and at %d during %v", end.Partition, earlier.Offset, earlier.Span, end.Offset, end.Span)
				break
			}
		}
	}
}
