package admit

import (
	"sync"
	"time"
)

// Limits describe a pool. Amounts are in bytes, or in whatever else the pool counts.
type Limits struct {
	// These are the sizes of the lanes, and zero leaves one out. Allowance is for each connection.
	Allowance, Line, Express, Spare int
	// ExpressTimeout says how the express lane is kept moving. If it is set, a connection that takes longer over
	// a message there is closed when another wants to enter, and the lane takes only recent waiters that fit it.
	// Otherwise a connection has one loan at a time there, of any size, and is not closed for being slow.
	ExpressTimeout time.Duration
	// Grace tells a shortage from a burst: nobody is closed until another has waited this long.
	Grace time.Duration
	// Tolerated is how much stalled clients may hold however long others wait. The wait
	// is then for busy clients, and closing a stalled one would not end it.
	Tolerated int
}

type lane int

const (
	allowance lane = iota
	line
	express
	spare
	lanes
)

// amounts has an amount for each lane.
type amounts [lanes]int

// borrowed leaves out the allowance, which is not shared.
func (a amounts) borrowed() int { return a[line] + a[express] + a[spare] }

// Pool lends one thing to the connections of a front end.
type Pool struct {
	limiter *Limiter
	limits  Limits
	sizes   amounts

	mu   sync.Mutex
	used amounts // the sum over all accounts
	// unproven is how much of the express lane is with clients that are not known to be prompt.
	unproven  int
	waiters   []*waiter             // oldest first
	borrowers map[*Account]struct{} // those that hold more than their allowance
}

// Usage is the state of a pool.
type Usage struct {
	// Borrowed is held in the shared lanes, and Allowed in the connections' allowances.
	Borrowed, Allowed int
	Waiting           int
}

// Usage returns the present state.
func (p *Pool) Usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Usage{Borrowed: p.used.borrowed(), Allowed: p.used[allowance], Waiting: len(p.waiters)}
}

// Account is what one client holds of one pool.
type Account struct {
	pool   *Pool
	client *Client
	used   amounts // guarded by the pool's lock
}

// Account opens an account, which needs no closing once its loans are repaid.
func (p *Pool) Account(client *Client) *Account { return &Account{pool: p, client: client} }

// Loan is a part of a pool. It has one holder at a time, and the zero value holds nothing.
type Loan struct {
	account  *Account
	lane     lane
	amount   int
	unproven bool
	since    time.Time // zero in the allowance
}

// Shared reports whether the loan holds anything beyond its connection's allowance.
func (l Loan) Shared() bool { return l.lane != allowance }

// TryBorrow returns a loan if there is no need to wait for it. Unless shared is set, only the allowance is tried.
func (a *Account) TryBorrow(amount int, shared bool) (Loan, bool) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	switch l := (Loan{account: a, amount: amount}); {
	case l.fits(allowance):
		return l.enter(allowance), true
	case shared && len(a.pool.waiters) == 0 && l.fits(line):
		return l.enter(line), true
	}
	return Loan{}, false
}

// Resize exchanges a loan, which may hold nothing, for one of the amount that has turned out to be spent. It never
// waits: if there is no room it closes other connections, so the caller must not hold a connection's lock.
func (a *Account) Resize(old Loan, amount int) Loan {
	l, overdrawn := a.exchange(old, amount)
	if overdrawn {
		a.pool.evictFromSpare(a.client)
	}
	return l
}

func (a *Account) exchange(old Loan, amount int) (_ Loan, overdrawn bool) {
	p := a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if old.account != nil {
		old.count(-old.amount)
		defer p.dispatch()
	}
	l, in := Loan{account: a, amount: amount, unproven: old.unproven}, spare
	switch {
	case l.fits(allowance):
		in = allowance
		old.Moved() // its message will not be judged
	case old.Shared() && (amount <= old.amount || l.fits(old.lane)):
		in = old.lane
	case len(p.waiters) == 0 && l.within(line):
		in = line
	case len(p.waiters) == 0 && l.within(express):
		in, l.unproven = express, !a.proven()
	}
	l = l.enter(in)
	return l, in == spare && p.used[spare] > p.sizes[spare]
}

// Moved notes that the loan's message has got through. How soon it did so decides the client's turn in the express lane.
func (l Loan) Moved() {
	if !l.Shared() {
		return
	}
	if prompt := &l.account.client.promptBytes; time.Since(l.since) < StallAfter {
		prompt.Add(int64(l.amount))
	} else {
		prompt.Store(prompt.Load() / 16)
	}
}

// Repay may be repeated.
func (l *Loan) Repay() {
	if l.account == nil {
		return
	}
	p := l.account.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.count(-l.amount)
	*l = Loan{}
	p.dispatch()
}

// within reports whether a lane has room for the loan.
func (l Loan) within(in lane) bool {
	p, used := l.account.pool, l.account.pool.used[in]
	if in == allowance {
		used = l.account.used[allowance]
	}
	return used+l.amount <= p.sizes[in]
}

// fits also lets a loan that is larger than a lane have it alone, where that is allowed.
func (l Loan) fits(in lane) bool {
	p := l.account.pool
	alone := in == line || (in == express && p.limits.ExpressTimeout == 0)
	return l.within(in) || (alone && p.sizes[in] > 0 && p.used[in] == 0)
}

func (l Loan) enter(in lane) Loan {
	l.lane = in
	if l.Shared() {
		l.since = time.Now()
	}
	l.count(l.amount)
	return l
}

func (l Loan) count(amount int) {
	a, p := l.account, l.account.pool
	a.used[l.lane] += amount
	p.used[l.lane] += amount
	if l.lane == express && l.unproven {
		p.unproven += amount
	}
	if !l.Shared() {
		return
	}
	if a.used.borrowed() > 0 {
		p.borrowers[a] = struct{}{}
	} else {
		delete(p.borrowers, a)
	}
}
