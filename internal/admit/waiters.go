package admit

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// freshFor outlasts a stall, so a waiter sees the express lane cleared while it is fresh.
const freshFor = 4 * stallAfter

type waiter struct {
	loan
	urgent  bool
	askedAt time.Time
	granted chan struct{}
}

// borrow waits for bytes. Urgent says that the borrower cannot repay other loans until it has this one.
func (a *account) borrow(ctx context.Context, bytes int, urgent bool) (loan, error) {
	if l, ok := a.take(bytes, true); ok {
		return l, nil
	}
	p, w := a.pool, &waiter{loan: loan{account: a, bytes: bytes}, urgent: urgent, granted: make(chan struct{})}
	p.mu.Lock()
	w.askedAt = time.Now()
	p.waiters = append(p.waiters, w)
	if p.dispatch(); len(p.waiters) == 1 && p.waiters[0] == w {
		wait.Notify(p.wanted) // from here on the sweeper keeps its own time
	}
	p.mu.Unlock()

	select {
	case <-w.granted:
		return w.loan, nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		p.dispatch()
		return loan{}, ctx.Err()
	}
	return w.loan, nil
}

// dispatch grants whatever can be granted.
func (p *pool) dispatch() {
	first := true
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		switch {
		case w.fits(own):
			w.grant(own)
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
	for i := p.nextForExpress(); i >= 0; i = p.nextForExpress() {
		p.waiters[i].grant(express)
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}

func (w *waiter) grant(in lane) {
	w.loan = w.enter(in)
	close(w.granted)
}

// nextForExpress returns the index of a waiter that may enter now, or -1. It must have borrowed
// nothing else, for a client that does not read asks again as soon as it is served. Of the fresh
// waiters it picks the one that has repaid most promptly, and failing that the newest. Half of
// the lane is kept for fresh and prompt ones, or slow clients that never stall would fill it.
func (p *pool) nextForExpress() int {
	if len(p.waiters) == 0 {
		return -1
	}
	now, best := time.Now(), -1
	for i, w := range slices.Backward(p.waiters) {
		if best >= 0 && now.Sub(w.askedAt) >= freshFor {
			break
		}
		if w.account.borrowedBytes() == 0 && (best < 0 || w.account.promptBytes > p.waiters[best].account.promptBytes) {
			best = i
		}
	}
	if best < 0 {
		return -1
	}
	w := p.waiters[best]
	proven := now.Sub(w.askedAt) < freshFor && w.account.promptBytes >= int64(laneBytes[own])
	if used := p.used[express]; !w.fits(express) || (!proven && used > 0 && used+w.bytes > laneBytes[express]/2) {
		return -1
	}
	return best
}
