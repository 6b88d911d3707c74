package traffic

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// maxUrgentPause keeps a slow pace from using up the time that progress may take.
const maxUrgentPause = 200 * time.Millisecond

// A mode is how the actors behave.
type mode int

const (
	// usual actors also abort, abandon transactions and leave their groups.
	usual mode = iota
	// urgent actors do nothing on purpose that holds up progress, and pause only briefly.
	urgent
	// resting actors keep their producers, but make no calls.
	resting
)

// A conductor tells the actors which mode they are in.
type conductor struct {
	changed wait.Signal

	mu   sync.Mutex
	mode mode
	// active has the names of the actors that have neither ended nor come to rest.
	active map[string]bool
	// settled is broadcast when one leaves active.
	settled wait.Signal
}

func (c *conductor) in(m mode) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mode == m
}

func (c *conductor) enter(m mode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mode = m
	c.changed.Broadcast()
}

func (c *conductor) setActive(name string, active bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if active {
		c.active[name] = true
	} else {
		delete(c.active, name)
		c.settled.Broadcast()
	}
}

func (c *conductor) activeActors() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.active))
}

// Rest waits until every client has finished what it was doing, for which the cluster must be
// serving. Until Resume, days can pass at little cost: members have left their groups and readers
// do not fetch. Connections, producers, transactional ids and the readers' positions are kept.
func (w *Workload) Rest(ctx context.Context) error {
	c := &w.conductor
	c.enter(resting)
	if err := c.settled.Until(ctx, func() bool { return len(c.activeActors()) == 0 }); err != nil {
		return fmt.Errorf("gave up waiting for %v to come to rest: %w", c.activeActors(), err)
	}
	return nil
}

// Resume ends a rest. So do AwaitProgress and Drain.
func (w *Workload) Resume() { w.conductor.enter(usual) }

// stretch scales a pause or a polling interval by the pace, up to a limit.
func (w *Workload) stretch(d, limit time.Duration) time.Duration {
	return min(time.Duration(float64(d)*w.Pace), limit)
}

// pace separates two operations. It waits for the mean time on average, at a pace
// of 1, and for the end of any rest. It reports whether to go on.
func (a *actor) pace(mean time.Duration) bool {
	c := &a.conductor
	changed := c.changed.Next()
	pause := time.Duration(float64(a.upTo(2*mean)) * a.Pace)
	if !c.in(usual) {
		pause = min(pause, maxUrgentPause)
	}
	if wait.For(a.ctx, changed, pause) && c.in(resting) {
		c.setActive(a.name, false)
		_ = c.changed.Until(a.ctx, func() bool { return !c.in(resting) }) // The context is looked at below.
		c.setActive(a.name, true)
	}
	return a.ctx.Err() == nil
}

// linger is a pause within an operation, which the pace does not change.
func (a *actor) linger(mean time.Duration) { wait.Sleep(a.ctx, a.upTo(2*mean)) }

func (a *actor) upTo(limit time.Duration) time.Duration {
	return time.Duration(a.random.Int64N(int64(limit)))
}

// oneIn reports, once in n calls on average, that it is time to hold up progress on purpose.
func (a *actor) oneIn(n int) bool { return a.random.IntN(n) == 0 && a.conductor.in(usual) }

// until returns a context that also ends once a condition on the mode holds.
func (a *actor) until(parent context.Context, done func() bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(parent)
	join := wait.Go(ctx, func(ctx context.Context) {
		defer cancel()
		_ = a.conductor.changed.Until(ctx, done) // Either way the context ends.
	})
	return ctx, func() {
		cancel()
		join()
	}
}

// untilRest returns the context for a wait that has no end of its own.
func (a *actor) untilRest() (_ context.Context, stop func()) {
	return a.until(a.ctx, func() bool { return a.conductor.in(resting) })
}

// stay returns a context that ends at a rest, or after a time unless progress is urgent by then.
func (a *actor) stay(d time.Duration) (_ context.Context, stop func()) {
	awake, stopAwake := a.untilRest()
	ctx, cancel := context.WithCancel(awake)
	join := wait.Go(ctx, func(ctx context.Context) {
		defer cancel()
		wait.Sleep(ctx, d)
		_ = a.conductor.changed.Until(ctx, func() bool { return !a.conductor.in(urgent) }) // Either way the context ends.
	})
	return ctx, func() {
		join()
		stopAwake()
	}
}
