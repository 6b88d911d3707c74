// Package tally holds the counts of what a broker has done since it started.
// Counting is an atomic add. The metrics package names and serves the counts.
package tally

import (
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/errcode"
)

// Broker is all the counts of one broker. Its zero value is ready to use.
type Broker struct {
	Topics Topics

	Produce, Read, Sync, Commit, EndTransaction                 Histogram
	ProduceErrors, FetchErrors, CommitErrors, TransactionErrors Errors

	TimedOutTransactions atomic.Uint64

	// Campaigns, by what led to them.
	FirstElections, Handovers, Failovers atomic.Uint64

	DamagedEntries, DamagedTails, DamagedCheckpoints, DamagedReplicas atomic.Uint64
	Repairs, FailedRepairs, ReplicaFailures                           atomic.Uint64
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
