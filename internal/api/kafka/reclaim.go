package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// These apply only while another connection waits for the memory.
const (
	// A frame has stalled once stalledAfter passes without stepBytes of it moving.
	stalledAfter = 500 * time.Millisecond
	stepBytes    = 64 << 10
	// slowAfter is how long a whole frame may take in the express lane.
	slowAfter  = time.Second
	sweepPause = 50 * time.Millisecond
)

// borrower is a connection as the pools know it.
type borrower struct {
	reading, writing transfer
	// movedBytes counts the frames that needed a loan and got through.
	movedBytes atomic.Int64
	evicted    atomic.Bool
	// abort closes the connection without waiting for anything.
	abort func()
}

// transfer times a frame that is on its way to or from the client.
type transfer struct {
	mu               sync.Mutex
	beganAt, movedAt time.Time
}

// delay is how long a client has taken over a frame, and over the current step of it.
type delay struct{ frame, step time.Duration }

func (t *transfer) advance(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.movedAt = now; t.beganAt.IsZero() {
		t.beganAt = now
	}
}

func (t *transfer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beganAt = time.Time{}
}

func (t *transfer) delay() delay {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.beganAt.IsZero() {
		return delay{}
	}
	return delay{time.Since(t.beganAt), time.Since(t.movedAt)}
}

// delay covers both directions, since a response that is not read also holds up the requests behind it.
func (b *borrower) delay() delay {
	in, out := b.reading.delay(), b.writing.delay()
	return delay{max(in.frame, out.frame), max(in.step, out.step)}
}

// reclaim closes stalled connections whenever their memory is wanted, until ctx ends.
func (s *Server) reclaim(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wanted:
		}
		for _, p := range []*pool{s.requests, s.elements, s.responses} {
			if p.reclaim() {
				wait.Notify(s.wanted)
			}
		}
		wait.Sleep(ctx, sweepPause)
	}
}

// reclaim reports whether anyone is still waiting.
func (p *pool) reclaim() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dispatch(); len(p.waiters) == 0 {
		return false
	}
	var wanted, wantedFresh int
	for _, w := range p.waiters {
		wanted += w.amount
	}
	for _, w := range p.fresh {
		wantedFresh += w.amount
	}
	p.evict(wanted, func(l *loan, d delay) bool { return l.lane != spare && d.step >= stalledAfter })
	p.evict(wantedFresh, func(l *loan, d delay) bool { return l.lane == express && d.frame >= slowAfter })
	return true
}

// evict closes the holders of enough liable loans to free an amount, the longest stalled first.
func (p *pool) evict(amount int, liable func(*loan, delay) bool) {
	type suspect struct {
		*loan
		delay
	}
	var suspects []suspect
	for l := range p.loans {
		if d := l.borrower.delay(); liable(l, d) {
			suspects = append(suspects, suspect{l, d})
		}
	}
	suspects = slices.DeleteFunc(suspects, func(s suspect) bool {
		gone := s.borrower.evicted.Load()
		if gone {
			amount -= s.amount // it is on its way back
		}
		return gone
	})
	slices.SortFunc(suspects, func(a, b suspect) int { return cmp.Compare(b.step, a.step) })
	for _, s := range suspects {
		if amount <= 0 {
			return
		}
		if amount -= s.amount; !s.borrower.evicted.Swap(true) {
			s.borrower.abort()
		}
	}
}
