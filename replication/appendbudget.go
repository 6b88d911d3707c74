package replication

import (
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
)

const (
	// An append that has had no answer for this long is overdue.
	overdueAfter = time.Second

	liveBytes, catchUpBytes, overdueBytes = 4 * appendBytes, 2 * appendBytes, 8 * appendBytes
	// maxSmallCalls is above what a group's other voters can have outstanding: a vote each, or an append.
	maxSmallCalls = 8
)

// appendBudget bounds the bytes in flight to one node, from all groups together. Replicas that are catching
// up have a smaller budget of their own, so they cannot starve the rest. So have overdue appends, or
// four replicas that do not answer would keep every other from that node until appendTimeout.
type appendBudget struct{ live, catchUp, overdue *semaphore.Weighted }

func newAppendBudget() appendBudget {
	return appendBudget{semaphore.NewWeighted(liveBytes), semaphore.NewWeighted(catchUpBytes), semaphore.NewWeighted(overdueBytes)}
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

// admit is the recipient's side of the budget. A call that waits for a hung disk cannot be cancelled, while its
// sender gives up and sends another. So it is refused if earlier ones hold what the sender can have in flight.
// A replica takes one large call at a time, so that a few which hang leave room for the rest.
func (g *Group) admit(from int32, call *peerpb.Call) (release func(), err error) {
	if call.GetReadTerm() != nil || call.GetPreVote() != nil || call.GetRequestAppend() != nil {
		return func() {}, nil
	}
	bytes := len(call.GetInstall().GetData())
	for _, entry := range call.GetAppend().GetEntries() {
		bytes += len(entry.GetHead()) + len(entry.GetBody())
	}
	if bytes <= smallAppendBytes {
		if g.smallCalls.Add(1) <= maxSmallCalls {
			return func() { g.smallCalls.Add(-1) }, nil
		}
		g.smallCalls.Add(-1)
	} else if g.largeCall.CompareAndSwap(false, true) {
		budget, held := g.inboundBudget(from), int64(min(bytes, appendBytes))
		if budget.TryAcquire(held) {
			return func() {
				budget.Release(held)
				g.largeCall.Store(false)
			}, nil
		}
		g.largeCall.Store(false)
	}
	return nil, errcode.New(errcode.Unavailable, "the disk of broker %d is still busy with earlier calls", g.self.Node)
}

func (e *hostEnv) inboundBudget(from int32) *semaphore.Weighted {
	budget, ok := e.inbound.Load(from)
	if !ok {
		budget, _ = e.inbound.LoadOrStore(from, semaphore.NewWeighted(liveBytes+catchUpBytes+overdueBytes))
	}
	return budget.(*semaphore.Weighted)
}
