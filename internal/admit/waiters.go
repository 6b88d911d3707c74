package admit

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// RecentFor is how long a waiter has a claim on the express lane. A working client keeps asking anew, and a
// stalled one does not. It outlasts StallAfter and any ExpressTimeout, so the lane is cleared within it.
const RecentFor = 2 * time.Second

type waiter struct {
	Loan
	urgent  bool
	askedAt time.Time
	granted chan struct{}
}

// Borrow waits for a loan. Urgent says that the client cannot repay its other loans until it has this one.
func (a *Account) Borrow(ctx context.Context, amount int, urgent bool) (Loan, error) {
	if l, ok := a.TryBorrow(amount, true); ok {
		return l, nil
	}
	p, w := a.pool, &waiter{Loan: Loan{account: a, amount: amount}, urgent: urgent, granted: make(chan struct{})}
	p.mu.Lock()
	w.askedAt = time.Now()
	p.waiters = append(p.waiters, w)
	p.dispatch()
	p.mu.Unlock()
	wait.Notify(p.limiter.wanted)

	select {
	case <-w.granted:
		return w.Loan, nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		p.dispatch()
		return Loan{}, ctx.Err()
	}
	return w.Loan, nil
}

// dispatch grants whatever can be granted.
func (p *Pool) dispatch() {
	first := true
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		switch {
		case w.fits(allowance):
			w.grant(allowance)
		case first && w.fits(line):
			w.grant(line)
		case w.urgent && w.fits(spare):
			w.grant(spare)
		default:
			first = false
			return false
		}
		return true
	})
	for len(p.waiters) > 0 {
		i := p.nextForExpress(time.Now())
		if i < 0 || !p.waiters[i].fits(express) {
			return
		}
		p.waiters[i].grant(express)
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}

func (w *waiter) grant(in lane) {
	w.Loan = w.enter(in)
	close(w.granted)
}

// nextForExpress returns the index of a waiter, or -1: of the recent ones the most prompt, and failing that the newest.
// Those that are not known to be prompt share half of the lane, so that a flood of them leaves the rest to the others.
func (p *Pool) nextForExpress(now time.Time) int {
	best, bestBytes := -1, int64(-1)
	for i, w := range slices.Backward(p.waiters) {
		if best >= 0 && !w.recent(now) {
			break
		}
		if bytes := w.account.client.promptBytes.Load(); bytes > bestBytes && w.mayUseExpress(now) {
			best, bestBytes = i, bytes
		}
	}
	if best < 0 {
		return -1
	}
	w := p.waiters[best]
	w.unproven = !w.recent(now) || !w.account.proven()
	if w.unproven && p.unproven > 0 && p.unproven+w.amount > p.sizes[express]/2 {
		return -1
	}
	return best
}

func (w *waiter) recent(now time.Time) bool { return now.Sub(w.askedAt) < RecentFor }

func (w *waiter) mayUseExpress(now time.Time) bool {
	if p := w.account.pool; p.limits.ExpressTimeout > 0 {
		return w.recent(now) && w.amount <= p.sizes[express]
	}
	// A client that does not read asks again as soon as it is served, and would always be the newest.
	return w.account.used.borrowed() == 0
}

// proven reports whether the client has moved more, promptly, than it could have without borrowing.
func (a *Account) proven() bool { return a.client.promptBytes.Load() > int64(a.pool.sizes[allowance]) }
