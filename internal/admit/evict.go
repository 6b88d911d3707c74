package admit

import (
	"cmp"
	"slices"
	"time"
)

// holder is a borrower at one moment.
type holder struct {
	*Client
	Delay
	used amounts
}

// demand is what a pool's waiters want.
type demand struct {
	// first is what the head of the line wants, and express what those who may use the express lane do.
	all, first, express int
}

// evictForWaiters reports whether anyone waits.
func (p *Pool) evictForWaiters() bool {
	p.limiter.evicting.Lock()
	defer p.limiter.evicting.Unlock()
	wanted, waiting := p.demand()
	if wanted.all == 0 {
		return waiting
	}
	holders, _ := p.holders()
	stalled, stalledAmount := func(h holder) bool { return h.Stalled >= StallAfter }, 0
	for _, h := range holders {
		if stalled(h) {
			stalledAmount += h.used.borrowed()
		}
	}
	if stalledAmount > min(p.limits.Tolerated, p.sizes[line]-wanted.first) {
		evict(holders, wanted.all, amounts.borrowed, stalled)
	}
	if timeout := p.limits.ExpressTimeout; timeout > 0 {
		evict(holders, wanted.express, func(a amounts) int { return a[express] }, func(h holder) bool { return h.Message >= timeout })
	}
	return true
}

// evictFromSpare cannot wait for a stall to be certain, since the memory is spent already.
// It keeps the newest holder, or a response larger than the lane could never be sent.
func (p *Pool) evictFromSpare(newest *Client) {
	p.limiter.evicting.Lock()
	defer p.limiter.evicting.Unlock()
	holders, used := p.holders()
	evict(holders, used[spare]-p.sizes[spare], func(a amounts) int { return a[spare] }, func(h holder) bool { return h.Client != newest })
}

// demand is nothing until the first waiter's grace has passed.
func (p *Pool) demand() (d demand, waiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dispatch() // waiters have aged
	now := time.Now()
	if len(p.waiters) == 0 || now.Sub(p.waiters[0].askedAt) < p.limits.Grace {
		return d, len(p.waiters) > 0
	}
	d.first = p.waiters[0].amount
	for _, w := range p.waiters {
		d.all += w.amount
		if w.mayUseExpress(now) {
			d.express += w.amount
		}
	}
	return d, true
}

// holders returns the borrowers, the longest stalled first, and what they hold together.
func (p *Pool) holders() (holders []holder, used amounts) {
	p.mu.Lock()
	for a := range p.borrowers {
		holders = append(holders, holder{Client: a.client, used: a.used})
	}
	used = p.used
	p.mu.Unlock() // a connection's lock comes before the pool's

	now := time.Now()
	for i, h := range holders {
		holders[i].Delay = h.Conn.Delay(now)
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.Stalled, a.Stalled) })
	return holders, used
}

// evict closes liable holders, in order, until what they held covers an amount.
func evict(holders []holder, amount int, held func(amounts) int, liable func(holder) bool) {
	for _, h := range holders {
		if h.Conn.Closed() {
			amount -= held(h.used) // it is on its way back
		}
	}
	for _, h := range holders {
		if amount > 0 && held(h.used) > 0 && liable(h) && !h.Conn.Closed() {
			h.Conn.Evict()
			amount -= held(h.used)
		}
	}
}
