// Package admit bounds the memory that a broker holds for its clients, in every protocol.
//
// A front end has a [Limiter], with a [Pool] for each thing that it bounds, such as the bytes of requests.
// A connection takes a [Loan] before it holds a message, and repays it afterwards. The hard part is that a
// client that has stopped sending or reading can be told from a working one only once it has a loan, so a plain
// semaphore lets a thousand stalled clients keep everyone else waiting. A pool therefore has four lanes:
//
//   - The allowance is each connection's own, so that heartbeats pass while the rest is spent.
//   - The line serves in order of arrival, so that nobody starves. A loan that is larger has it alone.
//   - The express lane takes working clients past a line of stalled ones, which clears only a few at a time.
//   - The spare lane is for those that cannot wait: memory that is spent before its amount is known,
//     and a connection that cannot repay its other loans without this one.
//
// A connection is closed only when another needs its memory: when it has stalled while others wait, or
// when the spare lane overflows. The longest stalled go first, and only as many as cover what is needed.
//
// Locks are taken in the order Limiter, connection, Pool.
package admit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const sweepInterval = 50 * time.Millisecond

// Limiter is the pools of one front end.
type Limiter struct {
	pools  []*Pool
	wanted chan struct{} // someone has begun to wait
	// evicting keeps two goroutines from closing connections for the same shortage.
	evicting sync.Mutex
}

// NewLimiter returns a limiter with no pools.
func NewLimiter() *Limiter { return &Limiter{wanted: make(chan struct{}, 1)} }

// NewPool adds a pool. It must not be called after Run.
func (l *Limiter) NewPool(limits Limits) *Pool {
	p := &Pool{limiter: l, limits: limits, borrowers: map[*Account]struct{}{}}
	p.sizes = [lanes]int{allowance: limits.Allowance, line: limits.Line, express: limits.Express, spare: limits.Spare}
	l.pools = append(l.pools, p)
	return p
}

// Run closes stalled connections whenever others wait for their memory, until ctx ends.
// A limiter whose clients never wait, and only call [Account.Resize], does not need it.
func (l *Limiter) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wanted:
		}
		for slept := time.Duration(0); l.sweep(slept); {
			began := time.Now()
			if !wait.Sleep(ctx, sweepInterval) {
				return
			}
			slept = time.Since(began)
		}
	}
}

// sweep reports whether to sweep again.
func (l *Limiter) sweep(slept time.Duration) (again bool) {
	// After the process has been kept from running, every client looks stalled.
	if slept > sweepInterval+StallAfter/2 {
		return true
	}
	for _, p := range l.pools {
		if p.evictForWaiters() {
			again = true
		}
	}
	return again
}

// Conn is what a limiter needs of a connection.
type Conn interface {
	// Delay returns the longest that the client has kept a message waiting, in either direction.
	Delay(now time.Time) Delay
	// Evict closes the connection without waiting for the client. A limiter makes one call at a time.
	Evict()
	// Closed is true after Evict, and after any other close.
	Closed() bool
}

// Client is a connection's record with a limiter.
type Client struct {
	Conn Conn
	// promptBytes grows with each message that moves promptly, and shrinks fast with any other.
	promptBytes atomic.Int64
}
