package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// ProgressLimit is how long everything may take to work again once a majority is healthy.
const ProgressLimit = 10 * time.Second

// A Step is a way of making progress.
type Step string

// Each step needs a write or a commit that began after the demand. So an answer
// that was already on its way, or a backlog in a client's buffer, proves nothing.
const (
	Writing     Step = "write"
	Reading     Step = "read"
	Committing  Step = "commit of offsets"
	Transacting Step = "commit of a transaction"
	Holding     Step = "new hold"
)

// A Need is a step that somebody must take. A field that is left empty matches any.
type Need struct {
	Step      Step
	Partition history.Partition
	Group     string
	Client    string
}

// A Stuck is a need that was not met.
type Stuck struct {
	Need
	// LastError is that of the client, if the need names one and it has had any.
	LastError history.Failure
}

func (s Stuck) String() string {
	text := fmt.Sprint("no ", s.Step)
	if s.Partition.Topic != "" {
		text += fmt.Sprint(" in ", s.Partition)
	}
	if s.Group != "" {
		text += fmt.Sprintf(" for group %q", s.Group)
	}
	if s.Client != "" {
		text += " by " + s.Client
	}
	if s.LastError.Error != "" {
		text += fmt.Sprintf(" (at %v: %s)", s.LastError.At, s.LastError.Error)
	}
	return text
}

// checkDemands requires every partition, group and client to make progress soon after each demand.
func (c *check) checkDemands() {
	for _, demand := range c.Demands {
		var stuck []Stuck
		var lines []string
		for _, need := range Unmet(c.History, demand.Start) {
			s := Stuck{need, demand.LastErrors[need.Client]}
			stuck, lines = append(stuck, s), append(lines, s.String())
		}
		if len(stuck) == 0 {
			continue
		}
		anomaly := c.report(NoProgress, "a majority was healthy from %v, and in the next %v there was\n\t%s", demand.Start, ProgressLimit, strings.Join(lines, "\n\t"))
		if anomaly.Count == 1 {
			anomaly.Stuck = stuck
		}
	}
}

// Unmet returns the needs that a history does not meet within [ProgressLimit] of an instant.
// Partitions come first, then groups and then clients, as each can hold up the next.
func Unmet(h *history.History, since time.Duration) []Need {
	steps := stepsTaken(h, history.Span{Start: since, End: since + ProgressLimit})
	return slices.DeleteFunc(needs(h), func(need Need) bool {
		for step := range steps {
			if need.Step == step.Step && matches(need.Partition, step.Partition) && matches(need.Group, step.Group) && matches(need.Client, step.Client) {
				return true
			}
		}
		return awaitsStore(h, need, since)
	})
}

func matches[T comparable](want, got T) bool {
	var anything T
	return want == anything || want == got
}

func needs(h *history.History) (all []Need) {
	for _, p := range h.Partitions {
		all = append(all, Need{Step: Writing, Partition: p}, Need{Step: Reading, Partition: p})
	}
	for _, g := range h.Groups {
		for _, p := range g.Partitions {
			all = append(all, Need{Step: Reading, Partition: p, Group: g.Name}, Need{Step: Committing, Partition: p, Group: g.Name})
		}
	}
	for _, name := range h.StoreGroups {
		all = append(all, Need{Step: Committing, Group: name})
	}
	for _, client := range h.Clients {
		switch client.Role {
		case history.Producer:
			for _, p := range client.Partitions {
				all = append(all, Need{Step: Writing, Partition: p, Client: client.Name})
			}
		case history.Reader:
			for _, p := range client.Partitions {
				all = append(all, Need{Step: Reading, Partition: p, Client: client.Name})
			}
		case history.Transactor:
			all = append(all, Need{Step: Transacting, Client: client.Name})
		case history.Holder:
			all = append(all, Need{Step: Holding, Client: client.Name})
		case history.Member:
			all = append(all, Need{Step: Reading, Group: client.Group, Client: client.Name})
		}
	}
	return all
}

// stepsTaken returns the steps that fall within a window, each as the narrowest need that it meets.
func stepsTaken(h *history.History, window history.Span) map[Need]bool {
	steps := map[Need]bool{}
	within := func(s history.Span) bool { return s.Start >= window.Start && s.End <= window.End }
	// fresh has the values that were sent within the window, and firstFresh the lowest offset that one was read at.
	fresh, firstFresh := map[string]bool{}, map[history.Partition]int64{}
	for _, w := range h.Writes {
		if w.Start >= window.Start {
			fresh[w.Value] = true
		}
		if w.Outcome == history.Done && within(w.Span) {
			steps[Need{Step: Writing, Partition: w.Partition, Client: w.Producer}] = true
		}
	}
	for _, poll := range h.Polls {
		if poll.End < window.Start || poll.End > window.End {
			continue
		}
		i := slices.IndexFunc(poll.Records, func(r history.Record) bool { return fresh[r.Value] })
		if i < 0 {
			continue
		}
		steps[Need{Reading, poll.Partition, poll.Group, poll.Reader}] = true
		if first, ok := firstFresh[poll.Partition]; !ok || poll.Records[i].Offset < first {
			firstFresh[poll.Partition] = poll.Records[i].Offset
		}
	}
	for _, p := range progressOf(h) {
		if first, ok := firstFresh[p.Partition]; ok && p.Offset > first && p.End <= window.End {
			steps[Need{Step: Committing, Partition: p.Partition, Group: p.Group}] = true
		}
	}
	for _, op := range h.OffsetOps {
		if op.Call == history.Commit && op.Outcome == history.Done && within(op.Span) {
			steps[Need{Step: Committing, Partition: op.Partition, Group: op.Group}] = true
		}
	}
	for _, t := range h.Transactions {
		if t.Outcome == history.Done && within(t.Span) {
			steps[Need{Step: Transacting, Client: t.Producer}] = true
		}
	}
	for _, hold := range h.Holds {
		if within(history.Span{Start: hold.Asked, End: hold.Placed}) {
			steps[Need{Step: Holding, Client: hold.Client}] = true
		}
	}
	return steps
}

// checkRecovery requires each partition to take a write and to be read back, both ways, after the faults.
func (c *check) checkRecovery() {
	for _, surprise := range c.Surprises {
		c.report(Surprise, "%s", surprise)
	}
	for _, stall := range c.Stalls {
		c.report(NoRecovery, "%s", stall)
	}
	for _, p := range c.Partitions {
		if !slices.ContainsFunc(c.Writes, func(w history.Write) bool {
			return w.Partition == p && w.Outcome == history.Done && w.Start >= c.Faults.End
		}) {
			c.report(NoRecovery, "%v took no write after the faults", p)
		}
		for _, uncommitted := range []bool{false, true} {
			if !slices.ContainsFunc(c.Logs, func(log history.Log) bool {
				return log.Partition == p && log.Uncommitted == uncommitted && log.Start >= c.Faults.End
			}) {
				c.report(NoRecovery, "%v was not read back after the faults", p)
			}
		}
	}
}
