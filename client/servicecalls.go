package client

import (
	"context"
	"sync/atomic"
	"time"
)

// serviceCalls is a handler's context, which notes whether the handler has called a service with it. A database driver or
// an HTTP client asks its context for Done or Deadline, and a handler that ignores a record has no cause to. Its methods
// other than the context's accept nil, which notes nothing.
type serviceCalls struct {
	context.Context
	asked atomic.Int64
	// explained is what asked was when Batch.Each last finished a record.
	explained atomic.Int64
	usedEach  atomic.Bool
	// lastCaller is the offset of the last record that Batch.Each finished with a call, or -1.
	lastCaller atomic.Int64
}

func watchServiceCalls(ctx context.Context) *serviceCalls {
	c := &serviceCalls{Context: ctx}
	c.lastCaller.Store(-1)
	return c
}

func (c *serviceCalls) Done() <-chan struct{} {
	c.asked.Add(1)
	return c.Context.Done()
}

func (c *serviceCalls) Deadline() (time.Time, bool) {
	c.asked.Add(1)
	return c.Context.Deadline()
}

func (c *serviceCalls) count() int64 {
	if c == nil {
		return 0
	}
	return c.asked.Load()
}

// finished takes the count from before the record.
func (c *serviceCalls) finished(offset, before int64) {
	if c == nil {
		return
	}
	after := c.count()
	c.explained.Store(after)
	c.usedEach.Store(true)
	if after > before {
		c.lastCaller.Store(offset)
	}
}

// unexplained reports whether there was a call since the last record that is known to be finished.
func (c *serviceCalls) unexplained() bool { return c != nil && c.count() > c.explained.Load() }
