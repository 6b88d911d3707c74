package checker

import (
	"math"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// checkTransactions requires readers of committed records to get all of a
// transaction or none, and none before its producer has asked to commit.
func (c *check) checkTransactions() {
	for _, poll := range c.reads {
		for _, r := range poll.Records {
			w := c.writes[r.Value]
			if w == nil || w.Transaction == "" || poll.Uncommitted {
				continue
			}
			if t := c.transactions[w.Transaction]; !c.committed[w.Transaction] {
				c.report(AbortedRead, "%s got %q at offset %d of %v, though its producer was told: %s", poll.Reader, r.Value, r.Offset, poll.Partition, t.Error)
			} else if poll.End < t.Start {
				c.report(DirtyRead, "%s got %q at %v, and the commit began at %v", poll.Reader, r.Value, poll.End, t.Start)
			}
		}
	}
	for _, log := range c.Logs {
		held, intact := valuesOf(log), c.trimmedBy(log.Partition, log.End) == 0
		for _, w := range c.Writes {
			if w.Partition != log.Partition || !c.committed[w.Transaction] || held[w.Value] || c.transactions[w.Transaction].End >= log.Start {
				continue
			}
			// A record whose offset nobody learnt may have been anywhere.
			if r := c.placed[w.Value]; r == nil && intact && w.Key == "" || r != nil && !c.accountFor(r, history.Poll(log)) {
				c.report(TornTransaction, "%s committed, but %s lacks its %q in %v", w.Transaction, log.Reader, w.Value, log.Partition)
			}
		}
	}
}

// checkCopies requires one committed copy, in order, of each record that a
// copying group's offsets have passed, and no copy of any other. The group has
// stopped before its offsets are fetched for the last time.
func (c *check) checkCopies(group string, kafka bool) {
	type route struct{ from, to history.Partition }
	copies, latest := map[string]int{}, map[route]int64{}
	for _, p := range c.Partitions {
		for _, r := range c.logs[p] {
			original := c.placed[r.CopyOf]
			if original == nil || r.Kafka != kafka || !c.stands(r.Write) {
				continue
			}
			way := route{original.Partition, p}
			copies[r.CopyOf]++
			if copies[r.CopyOf] > 1 {
				c.report(WrongCopy, "%q was copied again, as %q", r.CopyOf, r.Value)
			} else if original.offset < latest[way] {
				c.report(WrongCopy, "offset %d of %v was copied after %d", original.offset, way.from, latest[way])
			}
			latest[way] = original.offset
		}
	}
	// Without the final reads, copies and offsets may just have gone unseen.
	if len(c.Stalls) > 0 {
		return
	}
	for _, p := range c.Partitions {
		passed := c.progressBy(group, p, math.MaxInt64)
		for _, r := range c.logs[p] {
			if due := r.offset < passed && c.stands(r.Write); due != (copies[r.Value] > 0) {
				c.report(WrongCopy, "%q, at offset %d of %v, has %d copies, and group %q is at %d", r.Value, r.offset, p, copies[r.Value], group, passed)
			}
		}
	}
}
