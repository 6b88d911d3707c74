package checker

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// These are a small fraction of what even a slow machine manages, at a pace of 1.
const (
	minWritesUnderFaults      = 30
	minKafkaWritesUnderFaults = 20
	minKafkaPolled            = 30
	// maxRelief is the most that a slower pace divides them by. A run that is slower still must be longer.
	maxRelief = 3
	// cleanupRound is how often a broker looks for records to expire or compact.
	cleanupRound = time.Second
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
	// Holds counts those that were watched for a whole round of retention and compaction.
	Holds int
}

func (n Counts) String() string {
	return fmt.Sprintf("writes %d acked, %d unknown, %d refused; txns %d committed, %d aborted; polled %d, in groups %d; copies %d; offset ops %d; ends %d; logs %d; holds %d",
		n.Acknowledged, n.Unknown, n.Refused, n.Committed, n.Aborted, n.Polled, n.GroupPolled, n.Copies, n.OffsetOps, n.EndReads, n.Logs, n.Holds)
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
	for _, hold := range h.Holds {
		add(&n.Holds, slices.ContainsFunc(h.Partitions, func(p history.Partition) bool {
			reads := endsUnder(h, hold, p)
			return len(reads) > 0 && reads[len(reads)-1].Start-reads[0].End >= cleanupRound
		}))
	}
	return n
}

// KafkaCounts says how much the Kafka clients of a history put to the test.
type KafkaCounts struct {
	// UnderFaults counts the acknowledged writes, outside transactions, that were sent while the faults lasted.
	Acknowledged, UnderFaults, Unknown int
	// Bumped counts the commits that brought a new epoch (KIP-890).
	Committed, Bumped, Aborted int
	Polled                     int
	// Members counts those that were handed records, and Generations those in which a commit was acknowledged.
	Members, Commits, Generations int
	// Those are of the classic group. Handovers counts the commits in the ConsumerGroup that were a partition's first by a new owner.
	Handovers int
	// Copies counts the records of the KafkaCopyGroup's transactions that are known to have committed.
	Copies int
}

func (n KafkaCounts) String() string {
	return fmt.Sprintf("Kafka: writes %d acked, %d unknown; txns %d committed (%d by KIP-890), %d aborted; polled %d; %d members made %d commits in %d generations; %d handovers by KIP-848; copies %d",
		n.Acknowledged, n.Unknown, n.Committed, n.Bumped, n.Aborted, n.Polled, n.Members, n.Commits, n.Generations, n.Handovers, n.Copies)
}

// CountKafka adds up what the Kafka clients did.
func CountKafka(h *history.History) (n KafkaCounts) {
	committed := map[string]bool{}
	for _, t := range h.Transactions {
		committed[t.Name] = t.Outcome == history.Done
		add(&n.Committed, t.Kafka && t.Outcome == history.Done)
		add(&n.Bumped, t.NewEpoch && t.Outcome == history.Done)
		add(&n.Aborted, t.Kafka && t.Outcome == history.Refused)
	}
	for _, w := range h.Writes {
		acknowledged := w.Kafka && w.Outcome == history.Done
		add(&n.Acknowledged, acknowledged)
		add(&n.Copies, acknowledged && w.CopyOf != "" && committed[w.Transaction])
		add(&n.UnderFaults, acknowledged && w.Transaction == "" && w.Start >= h.Faults.Start && w.Start < h.Faults.End)
		add(&n.Unknown, w.Kafka && w.Outcome == history.Unknown)
	}
	members, generations := map[string]bool{}, map[int32]bool{}
	for _, poll := range h.Polls {
		if poll.Kafka && poll.Group == "" {
			n.Polled += len(poll.Records)
		} else if poll.Kafka && poll.Group != h.ConsumerGroup && poll.Group != h.KafkaCopyGroup {
			members[poll.Reader] = true
		}
	}
	ownedSince := map[history.Partition]int32{}
	for _, commit := range h.KafkaCommits {
		if commit.Acknowledged && commit.Group == h.ConsumerGroup {
			before, owned := ownedSince[commit.Partition]
			add(&n.Handovers, owned && commit.Generation > before)
			ownedSince[commit.Partition] = max(before, commit.Generation)
		} else if commit.Acknowledged {
			n.Commits++
			generations[commit.Generation] = true
		}
	}
	n.Members, n.Generations = len(members), len(generations)
	return n
}

func add(counter *int, condition bool) {
	if condition {
		*counter++
	}
}

// Untried returns the kinds of traffic that have yet to succeed in a history.
func Untried(h *history.History) []string {
	c := newCheck(h)
	c.checkPolls()
	return c.untried()
}

// untried needs the polls to have been checked.
func (c *check) untried() []string {
	n, k := Count(c.History), CountKafka(c.History)
	kinds := map[string]bool{
		"a commit of a transaction":          n.Committed > 0,
		"an abort":                           n.Aborted > 0,
		"a read":                             n.Polled > 0,
		"a read in a group":                  n.GroupPolled > 0,
		"a copy":                             n.Copies > 0,
		"a call on the offset store":         n.OffsetOps > 0,
		"a read of an end offset":            n.EndReads > 0,
		"a hold":                             n.Holds > 0,
		"a read of what compaction has left": c.compacted > 0,
		"a tombstone":                        slices.ContainsFunc(c.Writes, func(w history.Write) bool { return w.Tombstone && w.Outcome == history.Done }),
		"retention":                          slices.ContainsFunc(c.EndReads, func(e history.EndRead) bool { return e.Partition.Topic == c.ExpiringTopic && e.LogStart > 0 }),
		"a commit in Kafka's first protocol": k.Committed > k.Bumped,
		"an abort of a Kafka transaction":    k.Aborted > 0,
		"a second member of Kafka's group":   k.Members > 1,
		"a commit on each side of a rebalance of Kafka's group": k.Generations > 1,
		"a handover of a partition by KIP-848":                  k.Handovers > 0 || c.ConsumerGroup == "",
		"a copy in a Kafka transaction":                         k.Copies > 0 || c.KafkaCopyGroup == "",
		"a read from the object store":                          !c.Tiered || c.readRemotely(false),
		"a read from the object store by Kafka's client":        !c.Tiered || c.readRemotely(true),
	}
	maps.DeleteFunc(kinds, func(_ string, succeeded bool) bool { return succeeded })
	return slices.Sorted(maps.Keys(kinds))
}

// checkSubstance keeps a run from passing because it did next to nothing.
func (c *check) checkSubstance() {
	floor := func(usual float64) int { return int(usual / min(max(c.Pace, 1), maxRelief)) }
	if n := Count(c.History); n.UnderFaults < floor(minWritesUnderFaults) {
		c.report(Vacuous, "only %d writes that were sent during the faults were acknowledged", n.UnderFaults)
	}
	if untried := c.untried(); len(untried) > 0 {
		c.report(Vacuous, "some kinds of traffic never succeeded: %q", untried)
	}
	// Untried leaves this out, since a cluster that is being upgraded offers the protocol only at the end.
	if CountKafka(c.History).Bumped == 0 {
		c.report(Vacuous, "no transaction committed in the protocol of KIP-890")
	}
	if k := CountKafka(c.History); k.UnderFaults < floor(minKafkaWritesUnderFaults) || k.Polled < floor(minKafkaPolled) {
		c.report(Vacuous, "Kafka's clients did too little, with %d plain writes during the faults: %v", k.UnderFaults, k)
	}
}
