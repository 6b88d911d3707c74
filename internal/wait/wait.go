// Package wait lets goroutines wait for a change, or for a time, without outliving their context.
package wait

import (
	"context"
	"sync"
	"time"
)

// Signal wakes every waiter at once. The zero value is ready to use.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Broadcast closes. Take it before
// checking the condition, or a change in between is missed.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Broadcast wakes the waiters.
func (s *Signal) Broadcast() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Until waits for done to hold, checking it after each Broadcast.
func (s *Signal) Until(ctx context.Context, done func() bool) error {
	for {
		next := s.Next()
		if done() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Notify leaves a token in a channel of capacity one, unless one is already there.
func Notify(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Closed reports whether a channel that is only ever closed has been.
func Closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// For returns once ch is ready, limit has passed or ctx has ended, and reports whether ctx is still live.
func For(ctx context.Context, ch <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ch:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return For(ctx, nil, d) }

// Within returns a context that ends after timeout, or with its owner's life.
func Within(ctx, life context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Outlast returns a context that ends d after ctx does. It is for recording
// work that is already done, which would otherwise be done again.
func Outlast(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		Sleep(longer, d)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// Go runs task in the background. stop ends the task's context, and waits for it to return.
func Go(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// Tasks owns goroutines. Unlike a sync.WaitGroup, it may be asked for one while it closes.
type Tasks struct {
	mu      sync.Mutex
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewTasks returns an owner that has no goroutines yet.
func NewTasks() *Tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &Tasks{ctx: ctx, cancel: cancel}
}

// Context ends with Close.
func (t *Tasks) Context() context.Context { return t.ctx }

// Go starts a task, or does nothing after Close.
func (t *Tasks) Go(task func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(func() { task(t.ctx) })
	}
}

// Close cancels the tasks and waits for them.
func (t *Tasks) Close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}
