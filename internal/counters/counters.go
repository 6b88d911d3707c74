// Package counters holds the counts of what a broker has done since it started.
// Counting takes no lock and allocates nothing. The metrics package serves the counts.
package counters

import (
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/errcode"
)

// Broker is all the counts of one broker.
type Broker struct {
	Topics Topics

	Produce, Read, Sync, Commit, EndTransaction                 Latency
	ProduceErrors, FetchErrors, CommitErrors, TransactionErrors Errors

	TimedOutTransactions atomic.Uint64

	// Of the object store: the bytes of the objects that were stored and scrubbed, and the attempts to store or delete that failed.
	StoredBytes, ScrubbedStoreBytes, StoreFailures atomic.Uint64

	// Campaigns, by what led to them.
	FirstElections, Handovers, Failovers atomic.Uint64

	DamagedEntries, DamagedTails, DamagedCheckpoints, DamagedReplicas atomic.Uint64
	Repairs, FailedRepairs, ReplicaFailures                           atomic.Uint64
}

// New returns a broker's counts, all zero.
func New() *Broker {
	return &Broker{
		Produce:        newLatency("produce_duration_seconds", "From a batch's arrival at its leader to its commit by a majority."),
		Read:           newLatency("read_duration_seconds", "Time to read a fetch's batches from one partition, without the wait for new ones."),
		Sync:           newLatency("fsync_duration_seconds", "Time to sync the entries appended to one replica."),
		Commit:         newLatency("offset_commit_duration_seconds", "Time for a coordinator to replicate a group's offsets."),
		EndTransaction: newLatency("transaction_end_duration_seconds", "Time for a coordinator to replicate a transaction's outcome and write its markers."),
	}
}

// Errors counts errors by code. A nil one counts nothing.
type Errors [64]atomic.Uint64

// Count returns err, having counted it unless it is nil.
func (e *Errors) Count(err error) error {
	if e != nil && err != nil {
		code := errcode.CodeOf(err)
		if code < 0 || int(code) >= len(e) { // from a newer broker
			code = errcode.OutcomeUnknown
		}
		e[code].Add(1)
	}
	return err
}
