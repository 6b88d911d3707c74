package admit

import (
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// A lane is a part of a pool, with its own rule for who is next.
type lane int

const (
	// own is a connection's allowance, which is not shared.
	own lane = iota
	// line serves in order of arrival, so that nobody starves.
	line
	// express lets working clients past a line full of stalled ones, which can be
	// found out only a few at a time. See nextForExpress.
	express
	// spare is for those who must not wait: see borrow and force.
	spare
	lanes
)

var laneBytes = [lanes]int{own: 32 << 10, line: 24 << 20, express: 12 << 20, spare: 12 << 20}

// pool lends bytes in one direction. Its lock comes after a connection's.
type pool struct {
	wanted chan<- struct{}

	mu        sync.Mutex
	used      [lanes]int
	waiters   []*waiter // oldest first
	borrowers map[*account]struct{}
}

// account is a connection's standing with a pool, whose lock guards it.
type account struct {
	pool *pool
	conn *conn
	used [lanes]int
	// promptBytes grows with each loan that is repaid promptly, and shrinks fast with any other.
	promptBytes int64
}

func (a *account) borrowedBytes() int { return a.used[line] + a.used[express] + a.used[spare] }

// loan belongs to one holder at a time. The zero value is nothing.
type loan struct {
	account *account
	lane    lane
	bytes   int
	since   time.Time
}

func newPool(wanted chan<- struct{}) *pool {
	return &pool{wanted: wanted, borrowers: map[*account]struct{}{}}
}

func (p *pool) usage() PoolUsage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PoolUsage{BorrowedBytes: p.used[line] + p.used[express] + p.used[spare], Waiting: len(p.waiters)}
}

// take returns a loan if there is no need to wait for it. Only a caller who is known may borrow.
func (a *account) take(bytes int, mayBorrow bool) (loan, bool) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	switch l := (loan{account: a, bytes: bytes}); {
	case l.fits(own):
		return l.enter(own), true
	case mayBorrow && len(a.pool.waiters) == 0 && l.fits(line):
		return l.enter(line), true
	}
	return loan{}, false
}

// force accounts for memory that is spent already, and may overdraw the spare lane.
func (a *account) force(bytes int) loan {
	return loan{account: a, lane: spare}.resize(bytes)
}

// resize exchanges a loan for one of the size that turned out to be needed, without waiting.
func (l loan) resize(bytes int) loan {
	p := l.account.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.leave()
	next, in := loan{account: l.account, bytes: bytes}, spare
	if next.fits(own) {
		in = own
		l.judge()
	} else if bytes <= l.bytes || (l.lane != own && next.fits(l.lane)) {
		in = l.lane
	}
	next = next.enter(in)
	if p.used[spare] > laneBytes[spare] {
		wait.Notify(p.wanted)
	}
	if l.bytes > 0 {
		p.dispatch()
	}
	return next
}

// repay may be repeated.
func (l *loan) repay() {
	if l.account == nil {
		return
	}
	p := l.account.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.leave()
	l.judge()
	*l = loan{}
	p.dispatch()
}

// judge notes how promptly a loan has come back.
func (l loan) judge() {
	switch {
	case l.lane == own || l.bytes == 0:
	case time.Since(l.since) < stallAfter:
		l.account.promptBytes += int64(l.bytes)
	default:
		l.account.promptBytes /= 16
	}
}

// fits lets a message that is larger than the line or the express lane have it alone.
func (l loan) fits(in lane) bool {
	used := l.account.pool.used[in]
	if in == own {
		used = l.account.used[own]
	}
	return used+l.bytes <= laneBytes[in] || (used == 0 && (in == line || in == express))
}

func (l loan) enter(in lane) loan {
	if l.lane = in; in != own {
		l.since = time.Now()
	}
	l.count(l.bytes)
	return l
}

func (l loan) leave() { l.count(-l.bytes) }

func (l loan) count(bytes int) {
	a, p := l.account, l.account.pool
	a.used[l.lane] += bytes
	p.used[l.lane] += bytes
	if l.lane == own {
		return
	}
	if a.borrowedBytes() > 0 {
		p.borrowers[a] = struct{}{}
	} else {
		delete(p.borrowers, a)
	}
}
