// Package checker finds where a history breaks Millpond's promises. It only
// reads the history: it has no clock, no files and no connection to a cluster.
package checker

import (
	"fmt"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// A Kind is a way of breaking a promise.
type Kind string

// The kinds of anomaly. docs/testing.md defines each.
const (
	LostWrite       Kind = "lost write"
	Duplicate       Kind = "duplicate"
	TwoValues       Kind = "one offset with two values"
	Phantom         Kind = "record that nobody wrote"
	RefusedWrite    Kind = "refused write was stored"
	Reordered       Kind = "reordering"
	WrongTime       Kind = "wrong append time"
	SkippedPoll     Kind = "skipped poll"
	RepeatedPoll    Kind = "repeated poll"
	AbortedRead     Kind = "aborted read"
	DirtyRead       Kind = "read before commit"
	TornTransaction Kind = "torn transaction"
	WrongCopy       Kind = "copy is not exactly once"
	Resurrected     Kind = "resurrected record"
	BrokenHold      Kind = "removal under a hold"
	WrongEnd        Kind = "wrong end offset"
	OffsetWentBack  Kind = "committed offset went back"
	NotLinearizable Kind = "offset store is not linearizable"
	MissingObject   Kind = "missing object"
	Garbage         Kind = "garbage in the store"
	Surprise        Kind = "unexpected error"
	NoRecovery      Kind = "failure to recover"
	NoProgress      Kind = "no progress"
	Vacuous         Kind = "vacuous run"
)

// An Anomaly is the first breach of a kind, and how many there were.
type Anomaly struct {
	Kind   Kind
	Detail string
	Count  int
	// Stuck says who and what made [NoProgress].
	Stuck []Stuck
}

func (a Anomaly) String() string { return fmt.Sprintf("%s (%d): %s", a.Kind, a.Count, a.Detail) }

// Check returns the anomalies in a history, at most one of each kind.
func Check(h *history.History) []Anomaly {
	c := newCheck(h)
	c.checkLogs()
	c.checkOrder()
	c.checkAppendTimes()
	c.checkPolls()
	c.checkTombstones()
	c.checkHolds()
	c.checkTransactions()
	c.checkEnds()
	c.checkProgress()
	c.checkCopies(c.CopyGroup, false)
	c.checkCopies(c.KafkaCopyGroup, true)
	c.checkOffsetStore()
	c.checkInventory()
	c.checkDemands()
	c.checkRecovery()
	c.checkSubstance()
	return c.found
}

// A check is a history, what has been worked out from it, and the anomalies so far.
type check struct {
	*history.History
	found []Anomaly

	// reads are the polls and the logs together.
	reads        []history.Poll
	writes       map[string]*history.Write // by value
	transactions map[string]history.Transaction
	// committed has the transactions that were reported so, or shown to a reader of committed records.
	committed map[string]bool
	// placed has every record whose offset is known, by value, and logs has the same in offset order.
	placed   map[string]*record
	logs     map[history.Partition][]*record
	versions map[key][]*history.Write
	// progress has the groups' offsets that were fetched, and those that Kafka's members were told are committed.
	progress []history.Progress
	// compacted counts the times that a read lacked a record because of compaction.
	compacted int
}

// A key is one of a compacted partition.
type key struct {
	partition history.Partition
	name      string
}

func newCheck(h *history.History) *check {
	c := &check{
		History: h, writes: map[string]*history.Write{}, transactions: map[string]history.Transaction{},
		committed: map[string]bool{}, placed: map[string]*record{}, logs: map[history.Partition][]*record{},
		versions: map[key][]*history.Write{}, progress: progressOf(h),
	}
	c.reads = append(c.reads, h.Polls...)
	for _, log := range h.Logs {
		c.reads = append(c.reads, history.Poll(log))
	}
	for i := range h.Writes {
		w := &h.Writes[i]
		c.writes[w.Value] = w
		if k := (key{w.Partition, w.Key}); w.Key != "" {
			c.versions[k] = append(c.versions[k], w)
		}
	}
	for _, t := range h.Transactions {
		c.transactions[t.Name], c.committed[t.Name] = t, t.Outcome == history.Done
	}
	for _, poll := range c.reads {
		for _, r := range poll.Records {
			if w := c.writes[r.Value]; w != nil && !poll.Uncommitted && c.transactions[w.Transaction].Outcome == history.Unknown {
				c.committed[w.Transaction] = true
			}
		}
	}
	c.placeRecords()
	c.notePresence()
	return c
}

func (c *check) report(kind Kind, format string, args ...any) *Anomaly {
	for i := range c.found {
		if c.found[i].Kind == kind {
			c.found[i].Count++
			return &c.found[i]
		}
	}
	c.found = append(c.found, Anomaly{Kind: kind, Detail: fmt.Sprintf(format, args...), Count: 1})
	return &c.found[len(c.found)-1]
}
