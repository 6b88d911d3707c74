package kafka

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// A lane is a part of a pool, with its own rule for who is next.
type lane int

const (
	// line serves in order of arrival, so that nobody starves. A loan that is larger than the line has it alone.
	line lane = iota
	// A stalled client is found out only once it holds a loan, so a line full of them
	// clears slowly. The express lane takes working clients past it: see nextForExpress.
	express
	// spare is for memory that is spent before its amount is known.
	spare
	lanes
)

// freshFor outlasts slowAfter, so a waiter sees the express lane cleared while it is fresh.
const freshFor = 2 * time.Second

// pool lends a server's memory to its connections.
type pool struct {
	sizes [lanes]int
	// wanted wakes whoever calls reclaim.
	wanted chan<- struct{}

	mu   sync.Mutex
	used [lanes]int
	// onTrial is how much of the express lane is with borrowers that had moved nothing.
	onTrial int
	loans   map[*loan]struct{}
	waiters []*loan // oldest first
}

// loan is a share of a pool, whose lock guards it. A nil loan holds nothing.
type loan struct {
	pool     *pool
	borrower *borrower
	amount   int
	lane     lane
	// merit is what the borrower had moved when it asked.
	merit   int64
	askedAt time.Time
	granted chan struct{}
}

func newPool(sizes [lanes]int, wanted chan<- struct{}) *pool {
	return &pool{sizes: sizes, wanted: wanted, loans: map[*loan]struct{}{}}
}

// borrow waits for a loan, for at most patience.
func (p *pool) borrow(ctx context.Context, b *borrower, amount int, patience time.Duration) (*loan, error) {
	l := &loan{pool: p, borrower: b, amount: amount, merit: b.movedBytes.Load()}
	p.mu.Lock()
	if len(p.waiters) == 0 && l.fits(line) {
		defer p.mu.Unlock()
		l.enter(line)
		return l, nil
	}
	l.askedAt, l.granted = time.Now(), make(chan struct{})
	p.waiters = append(p.waiters, l)
	p.dispatch()
	p.mu.Unlock()
	wait.Notify(p.wanted)

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-l.granted:
		return l, nil
	case <-ctx.Done():
		l.release()
		return nil, ctx.Err()
	}
}

// settle exchanges a loan, which may be nil, for one of the amount that has been spent. It does not wait.
func (p *pool) settle(old *loan, b *borrower, amount int) *loan {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, in := &loan{pool: p, borrower: b, amount: amount, merit: b.movedBytes.Load()}, spare
	if old != nil {
		old.leave()
	}
	if old != nil && (amount <= old.amount || p.used[old.lane]+amount <= p.sizes[old.lane]) {
		in = old.lane
	} else if len(p.waiters) == 0 && p.used[line]+amount <= p.sizes[line] {
		in = line
	} else if len(p.waiters) == 0 && l.fits(express) {
		in = express
	}
	l.enter(in)
	if over := p.used[spare] - p.sizes[spare]; in == spare && over > 0 {
		// This cannot wait for a stall to be certain.
		p.evict(over, func(other *loan, _ delay) bool { return other.lane == spare && other.borrower != b })
	}
	p.dispatch()
	return l
}

// release may be repeated.
func (l *loan) release() {
	if l == nil {
		return
	}
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !l.leave() {
		p.waiters = slices.DeleteFunc(p.waiters, func(w *loan) bool { return w == l })
	}
	p.dispatch()
}

func (l *loan) fits(in lane) bool {
	used := l.pool.used[in]
	return used+l.amount <= l.pool.sizes[in] || (in == line && used == 0)
}

func (l *loan) enter(in lane) {
	l.lane, l.pool.loans[l] = in, struct{}{}
	if l.count(l.amount); l.granted != nil {
		close(l.granted)
	}
}

func (l *loan) leave() (held bool) {
	if _, held = l.pool.loans[l]; held {
		delete(l.pool.loans, l)
		l.count(-l.amount)
	}
	return held
}

func (l *loan) count(amount int) {
	if l.pool.used[l.lane] += amount; l.lane == express && l.merit == 0 {
		l.pool.onTrial += amount
	}
}

// dispatch grants whatever can be granted.
func (p *pool) dispatch() {
	for len(p.waiters) > 0 && p.waiters[0].fits(line) {
		p.waiters[0].enter(line)
		p.waiters = slices.Delete(p.waiters, 0, 1)
	}
	for i := p.nextForExpress(); i >= 0 && p.waiters[i].fits(express); i = p.nextForExpress() {
		p.waiters[i].enter(express)
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}

// nextForExpress returns the index of a waiter, or -1. A working client keeps asking anew and a
// stalled one does not, so only fresh waiters count: the one that has moved most, and of equals the
// newest. Those that have moved nothing share half of the lane, which leaves the rest during a flood of them.
func (p *pool) nextForExpress() int {
	best := -1
	for i, w := range p.fresh {
		waitsForTrial := w.merit == 0 && p.onTrial > 0 && p.onTrial+w.amount > p.sizes[express]/2
		if !waitsForTrial && (best < 0 || w.merit > p.waiters[best].merit) {
			best = i
		}
	}
	return best
}

// fresh yields the waiters that the express lane is for, newest first.
func (p *pool) fresh(yield func(int, *loan) bool) {
	if len(p.waiters) == 0 {
		return
	}
	since := time.Now().Add(-freshFor)
	for i, w := range slices.Backward(p.waiters) {
		if w.askedAt.Before(since) || (w.amount <= p.sizes[express] && !yield(i, w)) {
			return
		}
	}
}
