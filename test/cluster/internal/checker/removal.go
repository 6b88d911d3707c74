package checker

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// This file says when a record may be missing from a read. A trim, retention and compaction
// each leave no trace but that, and all three are ordered in the log with writes and holds.

// notePresence works out until when each record was certainly there. A poll is one answer from one
// state of a partition, so all that it holds was there after the latest of it had been sent. When
// the poll ended says less: the answer may have been long on its way, or come from a deposed leader.
func (c *check) notePresence() {
	for _, poll := range c.Polls {
		var latest time.Duration
		for _, r := range poll.Records {
			if placed := c.placed[r.Value]; placed != nil {
				latest = max(latest, placed.Start)
			}
		}
		for _, r := range poll.Records {
			if placed := c.placed[r.Value]; placed != nil {
				placed.presentAt = max(placed.presentAt, latest)
			}
		}
	}
}

// accountFor reports whether there is a cause for a record to be missing from a read. If
// there is, it checks that no hold stood in the way, and that the record did not come back.
func (c *check) accountFor(r *record, read history.Poll) bool {
	if !c.removable(r, read.End) {
		return false
	}
	if r.Key != "" && c.stands(r.Write) {
		c.compacted++
	}
	if r.presentAt > read.End {
		c.report(Resurrected, "%s found offset %d of %v gone at %v, and %q was there after %v", read.Reader, r.offset, r.Partition, read.End, r.Value, r.presentAt)
		return true
	}
	for _, hold := range c.Holds {
		if hold.Covers(r.Partition, history.Span{Start: read.End, End: read.End}) && (r.presentAt > hold.Placed || !c.removable(r, hold.Placed)) {
			c.report(BrokenHold, "%s found %q gone from offset %d of %v at %v, and a hold had kept it since %v", read.Reader, r.Value, r.offset, r.Partition, read.End, hold.Placed)
		}
	}
	return true
}

// removable reports whether anything could have removed a record by some time, holds aside.
func (c *check) removable(r *record, by time.Duration) bool {
	switch {
	case r.Start > by:
		return false
	case r.Partition.Topic == c.ExpiringTopic, r.offset < c.trimmedBy(r.Partition, by):
		return true
	case r.Key == "": // Only the records of compacted topics have keys.
		return false
	case r.Tombstone, !c.stands(r.Write):
		return true
	}
	return c.superseded(r, by)
}

// superseded reports whether a later record of the same key may have been committed by some time.
func (c *check) superseded(r *record, by time.Duration) bool {
	later, unseen := false, false
	for _, w := range c.versions[key{r.Partition, r.Key}] {
		// Without the final reads, a transaction of unknown outcome may have committed unseen.
		t := c.transactions[w.Transaction]
		if w.Outcome == history.Refused || !c.stands(w) && (t.Outcome == history.Refused || len(c.Stalls) == 0) {
			continue
		}
		inTime := w.Start <= by && t.Start <= by
		switch placed := c.placed[w.Value]; {
		case placed == nil && inTime && w.Tombstone:
			return true
		case placed == nil:
			unseen = unseen || inTime
		case placed.offset > r.offset && inTime:
			return true
		case placed.offset > r.offset:
			later = true
		}
	}
	// A value that nobody saw, though all was read back, was either never stored or superseded in its turn.
	return unseen && (later || len(c.Stalls) > 0)
}

// trimmedBy returns the offset below which a partition may have been trimmed by some time.
func (c *check) trimmedBy(p history.Partition, when time.Duration) (before int64) {
	for _, trim := range c.Trims {
		if trim.Partition == p && trim.Start <= when {
			before = max(before, trim.Before)
		}
	}
	return before
}

// checkTombstones requires a tombstone to outlast the values that it deletes. Only a poll, or a
// log that was read under a hold, can show that: any other read may be overtaken by a compaction.
func (c *check) checkTombstones() {
	for _, poll := range c.Polls {
		if n := len(poll.Records); n > 0 {
			c.checkDeleted(poll, c.between(poll.Partition, poll.Records[0].Offset, poll.Records[n-1].Offset))
		}
	}
	for _, log := range c.Logs {
		if slices.ContainsFunc(c.Holds, func(h history.Hold) bool { return h.Covers(log.Partition, log.Span) }) {
			known := slices.DeleteFunc(slices.Clone(c.logs[log.Partition]), func(r *record) bool { return r.knownAt >= log.Start })
			c.checkDeleted(history.Poll(log), known)
		}
	}
}

// checkDeleted looks for tombstones that a read lacks among the records that it passed.
func (c *check) checkDeleted(read history.Poll, passed []*record) {
	for _, tombstone := range passed {
		if !tombstone.Tombstone || !c.stands(tombstone.Write) || slices.ContainsFunc(read.Records, func(r history.Record) bool { return r.Value == tombstone.Value }) {
			continue
		}
		for _, r := range read.Records {
			if r.Key == tombstone.Key && r.Offset < tombstone.offset && !r.Tombstone {
				c.report(Resurrected, "%s got %q at offset %d of %v without the tombstone for its key at %d", read.Reader, r.Value, r.Offset, read.Partition, tombstone.offset)
			}
		}
	}
}

// checkHolds requires a partition's start to stand still under a hold.
func (c *check) checkHolds() {
	for _, hold := range c.Holds {
		for _, p := range c.Partitions {
			reads := endsUnder(c.History, hold, p)
			for _, end := range reads {
				if first := reads[0]; end.LogStart != first.LogStart {
					c.report(BrokenHold, "%v started at %d during %v and at %d during %v, under a hold since %v", p, first.LogStart, first.Span, end.LogStart, end.Span, hold.Placed)
				}
			}
		}
	}
}

func endsUnder(h *history.History, hold history.Hold, p history.Partition) (reads []history.EndRead) {
	for _, end := range h.EndReads {
		if end.Partition == p && hold.Covers(p, end.Span) {
			reads = append(reads, end)
		}
	}
	return reads
}
