package checker

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// Audit returns the anomalies in an inventory. With lenient, a straggler is not garbage.
func Audit(inventory *history.Inventory, lenient bool) []Anomaly {
	c := new(check)
	c.audit(inventory, lenient)
	return c.found
}

func (c *check) checkInventory() {
	if c.Inventory != nil {
		c.audit(c.Inventory, false)
	}
}

// audit needs no manifest. The objects that a log names cover its remote offsets once, so any other leaves an overlap.
func (c *check) audit(inventory *history.Inventory, lenient bool) {
	for _, problem := range inventory.Problems {
		c.report(NoRecovery, "%s", problem)
	}
	garbage := func(o history.Object, why string) {
		if !lenient || !o.Straggler {
			c.report(Garbage, "%s, with offsets %d to %d of %v, %s", o.Name, o.First, o.End-1, o.Partition, why)
		}
	}
	needed := map[history.Partition][]history.Object{}
	for _, o := range inventory.Objects {
		i := slices.IndexFunc(inventory.Ends, func(end history.EndRead) bool { return end.Partition == o.Partition })
		switch {
		case i < 0:
			garbage(o, "has outlasted its topic")
		case o.End <= inventory.Ends[i].LogStart:
			garbage(o, "is before the log start")
		case o.End > inventory.Ends[i].RemoteEnd:
			garbage(o, "is past the remote end")
		case !o.Page:
			needed[o.Partition] = append(needed[o.Partition], o)
		}
	}
	for _, end := range inventory.Ends {
		if local := max(end.LocalStart, end.LogStart); local < end.Offset {
			c.report(NoRecovery, "offsets %d to %d of %v have not left the brokers", local, end.Offset-1, end.Partition)
		}
		objects := needed[end.Partition]
		slices.SortStableFunc(objects, func(a, b history.Object) int { return cmp.Compare(a.End, b.End) })
		covered := end.LogStart
		for i, o := range objects {
			// Of two that overlap, either may be the one that is named.
			if rival := slices.IndexFunc(objects[:i], func(other history.Object) bool { return other.End > o.First && (!lenient || !other.Straggler) }); rival >= 0 {
				garbage(o, "overlaps "+objects[rival].Name)
			}
			if o.First <= covered {
				covered = o.End
			}
		}
		if covered < end.RemoteEnd {
			c.report(MissingObject, "no object has offset %d of %v, whose remote end is %d", covered, end.Partition, end.RemoteEnd)
		}
	}
}

// localStartBy returns the highest local start that had been seen in a partition by some time.
func localStartBy(h *history.History, p history.Partition, when time.Duration) (start int64) {
	for _, end := range h.EndReads {
		if end.End <= when && end.LocalStart > end.LogStart && end.Partition == p {
			start = max(start, end.LocalStart)
		}
	}
	return start
}

// readRemotely reports whether a reader of one protocol got a record that had left the brokers before it asked.
func (c *check) readRemotely(kafka bool) bool {
	return slices.ContainsFunc(c.Polls, func(poll history.Poll) bool {
		return poll.Kafka == kafka && poll.Group == "" && len(poll.Records) > 0 && poll.Records[0].Offset < localStartBy(c.History, poll.Partition, poll.Start)
	})
}

// awaitsStore reports whether a need is that of a reader or a group which, during an outage, had yet to get past the records that are only in the store.
func awaitsStore(h *history.History, need Need, since time.Duration) bool {
	if since < h.Outage.Start || since >= h.Outage.End {
		return false
	}
	behind := func(p history.Partition) bool {
		var next int64
		for _, progress := range progressOf(h) {
			if progress.End <= since && progress.Group == need.Group && progress.Partition == p {
				next = max(next, progress.Offset)
			}
		}
		for _, poll := range h.Polls {
			if n := len(poll.Records); need.Group == "" && n > 0 && poll.End <= since && poll.Reader == need.Client && poll.Partition == p {
				next = max(next, poll.Records[n-1].Offset+1)
			}
		}
		return next < localStartBy(h, p, h.Outage.End)
	}
	if i := slices.IndexFunc(h.Groups, func(g history.Group) bool { return g.Name == need.Group }); i >= 0 {
		return slices.ContainsFunc(h.Groups[i].Partitions, func(p history.Partition) bool { return matches(need.Partition, p) && behind(p) })
	}
	return need.Step == Reading && need.Client != "" && behind(need.Partition)
}
