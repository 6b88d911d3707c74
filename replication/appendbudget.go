package replication

import (
	"time"

	"golang.org/x/sync/semaphore"
)

// An append that has had no answer for this long is overdue.
const overdueAfter = time.Second

// appendBudget bounds the bytes in flight to one node, from all groups together. Replicas that are catching
// up have a smaller budget of their own, so they cannot starve the rest. So have overdue appends, or
// four replicas that do not answer would keep every other from that node until appendTimeout.
type appendBudget struct{ live, catchUp, overdue *semaphore.Weighted }

func newAppendBudget() appendBudget {
	return appendBudget{semaphore.NewWeighted(4 * appendBytes), semaphore.NewWeighted(2 * appendBytes), semaphore.NewWeighted(8 * appendBytes)}
}

// hold keeps bytes that were taken from one of the budgets until release is called. They move
// to that for overdue appends if it has room when they become so. Small appends are not worth the timer.
func (b appendBudget) hold(from *semaphore.Weighted, bytes int64) (release func()) {
	if bytes <= smallAppendBytes {
		return func() { from.Release(bytes) }
	}
	holder := make(chan *semaphore.Weighted, 1)
	timer := time.AfterFunc(overdueAfter, func() {
		if !b.overdue.TryAcquire(bytes) {
			holder <- from
			return
		}
		from.Release(bytes)
		holder <- b.overdue
	})
	return func() {
		if timer.Stop() {
			from.Release(bytes)
		} else {
			(<-holder).Release(bytes)
		}
	}
}
