package metadata

import "github.com/millpond-log/millpond/internal/format/statepb"

// A consumer that names its topics learns that one was deleted and created again only from the leader epoch (KIP-320).
// Raft's terms begin anew with each topic, so a topic's epochs are its terms plus a base, which is above every epoch of
// the topics that were deleted before it got its name. The consumer is then fenced, and finds that its epoch has no records.
//
// The base is one number for the cluster. One for each name would be lost when its deletion is forgotten.

// These decide what an entry does, so changing one needs a new feature level.
const (
	// lateTerms allows for the elections that a deletion had not heard of.
	lateTerms = 64
	// unknownTerm stands for the term of a partition that had no leader, or was deleted below LevelEpochBase.
	unknownTerm = 1 << 16
	// maxEpochBase leaves half of Kafka's 31 bits for terms. Millions of deletions reach it, and the bases then begin again.
	maxEpochBase = 1 << 30
)

// LeaderEpoch returns the leader epoch of a Raft term in one of the topic's partitions. Term 0, which stands for none, has epoch 0.
func (t *Topic) LeaderEpoch(term uint64) uint64 {
	if term == 0 {
		return 0
	}
	return t.GetEpochBase() + term
}

// epochBase is for a topic that gets its name now.
func (e *edit) epochBase() uint64 {
	if e.NextEpochBase == 0 && len(e.Deletions) > 0 && e.before.FeatureLevel() >= LevelEpochBase {
		return unknownTerm
	}
	return e.NextEpochBase
}

// retireEpochs comes before a topic's deletion is recorded.
func (e *edit) retireEpochs(topic *Topic, d *statepb.DeleteTopic) {
	if e.before.FeatureLevel() < LevelEpochBase {
		return
	}
	lastTerm := min(d.GetLastTerm(), maxEpochBase)
	if lastTerm == 0 {
		lastTerm = unknownTerm
	}
	e.NextEpochBase = max(e.epochBase(), topic.LeaderEpoch(lastTerm)+lateTerms)
	if e.NextEpochBase > maxEpochBase {
		e.NextEpochBase = 1
	}
}
