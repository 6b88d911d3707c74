package client

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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

// noteServiceCall is for a write, which would otherwise count as a call only if its
// acknowledgement came late enough to be waited for.
func noteServiceCall(ctx context.Context) { ctx.Done() }

// isServiceFailure reports whether an error is that of a call which got no answer. It shows
// the call even if the handler did not pass on its context.
func isServiceFailure(err error) bool {
	type timeoutError interface {
		error
		Timeout() bool
	}
	// Not net.Error, which every syscall.Errno is, and so is the error of url.Parse.
	_, network := errors.AsType[*net.OpError](err)
	_, lookup := errors.AsType[*net.DNSError](err)
	timeout, mayTimeOut := errors.AsType[timeoutError](err)
	code := status.Code(err)
	return network || lookup || (mayTimeOut && timeout.Timeout()) || errors.Is(err, driver.ErrBadConn) ||
		code == codes.Unavailable || code == codes.DeadlineExceeded || isClusterFailure(err)
}

// isClusterFailure reports whether an error says that Millpond could not take a request. That is no
// record's fault, and no canary can show otherwise: its partition may be one that still works.
func isClusterFailure(err error) bool {
	return slices.ContainsFunc([]error{ErrUnavailable, ErrOutcomeUnknown, ErrDiskFull, ErrGroupBehind}, func(cause error) bool { return errors.Is(err, cause) })
}
