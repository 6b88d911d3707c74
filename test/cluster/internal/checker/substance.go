package checker

import (
	"fmt"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// These are a small fraction of what even a slow machine manages, at a pace of 1.
const (
	minWritesUnderFaults      = 30
	minKafkaWritesUnderFaults = 20
	minKafkaPolled            = 30
	// maxRelief is the most that a slower pace divides them by. A run that is slower still must be longer.
	maxRelief = 3
)

// Counts says how much the gRPC clients of a history put to the test.
type Counts struct {
	// Acknowledged counts writes, and UnderFaults those of them that were sent while the faults lasted.
	Acknowledged, UnderFaults int
	Unknown, Refused          int
	Committed, Aborted        int
	Polled, GroupPolled       int
	Copies                    int
	OffsetOps, EndReads       int
	Logs                      int
}

func (n Counts) String() string {
	return fmt.Sprintf("writes %d acked, %d unknown, %d refused; txns %d committed, %d aborted; polled %d, in groups %d; copies %d; offset ops %d; ends %d; logs %d",
		n.Acknowledged, n.Unknown, n.Refused, n.Committed, n.Aborted, n.Polled, n.GroupPolled, n.Copies, n.OffsetOps, n.EndReads, n.Logs)
}

// Count adds up what the gRPC clients did.
func Count(h *history.History) Counts {
	n := Counts{EndReads: len(h.EndReads), Logs: len(h.Logs)}
	for _, t := range h.Transactions {
		add(&n.Committed, !t.Kafka && t.Outcome == history.Done)
		add(&n.Aborted, !t.Kafka && t.Outcome == history.Refused)
	}
	for _, w := range h.Writes {
		if w.Kafka {
			continue
		}
		add(&n.Acknowledged, w.Outcome == history.Done)
		add(&n.UnderFaults, w.Outcome == history.Done && w.Start >= h.Faults.Start && w.Start < h.Faults.End)
		add(&n.Unknown, w.Outcome == history.Unknown)
		add(&n.Refused, w.Outcome == history.Refused)
		add(&n.Copies, w.CopyOf != "" && w.Outcome == history.Done)
	}
	for _, poll := range h.Polls {
		if poll.Kafka {
			continue
		}
		if poll.Group == "" {
			n.Polled += len(poll.Records)
		} else {
			n.GroupPolled += len(poll.Records)
		}
	}
	for _, op := range h.OffsetOps {
		add(&n.OffsetOps, op.Outcome == history.Done)
	}
	return n
}

// KafkaCounts says how much the Kafka clients of a history put to the test.
type KafkaCounts struct {
	// UnderFaults counts the acknowledged writes, outside transactions, that were sent while the faults lasted.
	Acknowledged, UnderFaults, Unknown int
	Committed, Aborted                 int
	Polled                             int
}

func (n KafkaCounts) String() string {
	return fmt.Sprintf("Kafka: writes %d acked, %d unknown; txns %d committed, %d aborted; polled %d",
		n.Acknowledged, n.Unknown, n.Committed, n.Aborted, n.Polled)
}

// CountKafka adds up what the Kafka clients did.
func CountKafka(h *history.History) (n KafkaCounts) {
	for _, t := range h.Transactions {
		add(&n.Committed, t.Kafka && t.Outcome == history.Done)
		add(&n.Aborted, t.Kafka && t.Outcome == history.Refused)
	}
	for _, w := range h.Writes {
		acknowledged := w.Kafka && w.Outcome == history.Done
		add(&n.Acknowledged, acknowledged)
		add(&n.UnderFaults, acknowledged && w.Transaction == "" && w.Start >= h.Faults.Start && w.Start < h.Faults.End)
		add(&n.Unknown, w.Kafka && w.Outcome == history.Unknown)
	}
	for _, poll := range h.Polls {
		if poll.Kafka {
			n.Polled += len(poll.Records)
		}
	}
	return n
}

func add(counter *int, condition bool) {
	if condition {
		*counter++
	}
}

// checkSubstance keeps a run from passing because it did next to nothing.
func (c *check) checkSubstance() {
	floor := func(usual float64) int { return int(usual / min(max(c.Pace, 1), maxRelief)) }
	n := Count(c.History)
	if n.UnderFaults < floor(minWritesUnderFaults) {
		c.report(Vacuous, "only %d writes that were sent during the faults were acknowledged", n.UnderFaults)
	}
	if min(n.Committed, n.Aborted, n.Polled, n.GroupPolled, n.Copies, n.OffsetOps, n.EndReads, n.Logs) == 0 {
		c.report(Vacuous, "some kind of traffic never succeeded: %v", n)
	}
	if k := CountKafka(c.History); k.UnderFaults < floor(minKafkaWritesUnderFaults) || k.Polled < floor(minKafkaPolled) || min(k.Committed, k.Aborted) == 0 {
		c.report(Vacuous, "Kafka's clients did too little, with %d plain writes during the faults: %v", k.UnderFaults, k)
	}
}
