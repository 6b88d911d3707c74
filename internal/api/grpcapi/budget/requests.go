package budget

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/admit"
)

const (
	// messageCostBytes is charged for each message on top of its length.
	messageCostBytes = 256
	// maxUnsent responses of a call stop its requests from being taken.
	maxUnsent = 64
)

var errNoRoomForRequest = status.Error(codes.Unavailable,
	"the broker has no room for this request, and has not acted on it: send it again, or send fewer large requests at once")

// request is a message from when its length arrives until its handler is done with it.
type request struct {
	admit.Loan // nothing, for a call that needs no login
	length     int
	items      admit.Loan // nothing until it is decoded
}

// Repay may be repeated.
func (r *request) Repay() {
	r.Loan.Repay()
	r.items.Repay()
}

// payFor blocks the connection's reader until the requests that began in a frame are paid for or refused.
func (call *call) payFor(lengths []int, ended bool) {
	if len(lengths) == 0 && !ended {
		return
	}
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	defer call.changed.Broadcast()
	for _, length := range lengths {
		l, err := call.pay(length)
		if err != nil || call.closed {
			l.Repay()
			call.refusal = err
			return
		}
		call.unread, call.borrowing = append(call.unread, request{Loan: l, length: length}), l.Shared()
		call.changed.Broadcast()
	}
	call.ended = call.ended || ended
}

// pay is called with the lock, and gives it up while it waits.
func (call *call) pay(length int) (admit.Loan, error) {
	c, cost := call.conn, length+messageCostBytes
	if call.anonymous {
		call.anonymousBytes += cost
		if call.anonymousBytes <= maxAnonymousBytes {
			return admit.Loan{}, nil
		}
		call.cancel() // the only way to reach a unary handler, which does not read through stream
		return admit.Loan{}, status.Errorf(codes.ResourceExhausted, "a call that needs no login has at most %d bytes of requests waiting", maxAnonymousBytes)
	}
	if length > maxRequestBytes {
		return admit.Loan{}, status.Errorf(codes.ResourceExhausted, "a request of %d bytes is over the limit of %d", length, maxRequestBytes)
	}
	if l, ok := c.requests.TryBorrow(cost, call.admitted); ok {
		return l, nil
	}
	return call.pauseFor(cost)
}

// pauseFor keeps the reader waiting for a loan, for what is left of the connection's maxPause.
func (call *call) pauseFor(bytes int) (l admit.Loan, err error) {
	c := call.conn
	until := time.Now().Add(c.in.pauses.left())
	// The login has its time however little is left, or a new call would be refused although there is room.
	ctx, cancel := context.WithTimeout(call.ctx, maxPause)
	defer cancel()
	// gRPC ends the calls of a closed connection only once its reader has returned.
	defer context.AfterFunc(c.ctx, cancel)()
	c.pausedAt = time.Now()
	defer c.resume()
	if err = call.await(ctx, func() bool { return call.admitted }); err == nil {
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		urgent := c.hasPartialLoan(call)
		c.mu.Unlock()
		l, err = c.requests.Borrow(ctx, bytes, urgent)
		c.mu.Lock()
	}
	if errors.Is(err, context.DeadlineExceeded) && call.ctx.Err() == nil {
		c.budget.refused.Add(1)
		return l, errNoRoomForRequest
	}
	return l, status.FromContextError(err).Err()
}

// hasPartialLoan reports whether another call has borrowed for a request that is not yet whole.
func (c *conn) hasPartialLoan(except *call) bool {
	for _, call := range c.calls {
		if call != except && call.borrowing && (call.incoming.left > 0 || call.receiving.Running()) && call.refusal == nil && !call.closed {
			return true
		}
	}
	return false
}

// resume takes a pause of the reader off the client's clocks.
func (c *conn) resume() {
	now := time.Now()
	for _, call := range c.calls {
		call.receiving.Excuse(c.pausedAt, now)
		call.sending.Excuse(c.pausedAt, now)
	}
	c.in.pauses.spend(now.Sub(c.pausedAt))
	c.pausedAt = time.Time{}
}

// RecvMsg repays the previous request: a handler that asks for the next is done with it.
func (s stream) RecvMsg(m any) error {
	if err := s.call.beginReceiving(); err != nil {
		return err
	}
	encoded := &s.call.encoded
	defer encoded.Free()
	err := s.ServerStream.RecvMsg(encoded)
	s.call.endReceiving()
	if err != nil {
		return err
	}
	return s.call.decode(encoded, m.(proto.Message))
}

func (call *call) beginReceiving() error {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.current.Repay()
	if err := call.await(call.ctx, func() bool {
		return (len(call.unread) > 0 || call.ended || call.refusal != nil) && len(call.unsent) < maxUnsent
	}); err != nil {
		return status.FromContextError(err).Err()
	}
	if len(call.unread) == 0 {
		return call.refusal
	}
	call.current, call.unread = call.unread[0], call.unread[1:]
	if call.anonymous {
		call.anonymousBytes -= call.current.length + messageCostBytes
	}
	// Only now is the request the client's to finish. Before, it may have been held up by the stream's window.
	call.receiving.Start()
	return nil
}

func (call *call) endReceiving() {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.receiving.Stop()
	call.current.Moved()
}

// maxPause is how long a connection may go unread for each window of data. A heartbeat or a ping
// behind a stream's full window thus waits twice that at most, which is less than the Go client's timeouts.
const maxPause = 2 * time.Second

// pauseLimit has what is left of maxPause. It also ends the deadlock of
// connections that have each sent parts of several requests.
type pauseLimit struct {
	spent   time.Duration
	spentAt time.Time
	bytes   int // read since the first pause
}

func (p *pauseLimit) left() time.Duration {
	if time.Since(p.spentAt) > maxPause {
		*p = pauseLimit{}
	}
	return maxPause - p.spent
}

func (p *pauseLimit) spend(pause time.Duration) {
	if p.spent < maxPause {
		p.spent, p.spentAt = p.spent+pause, time.Now()
	}
}

func (p *pauseLimit) advance(bytes int) {
	p.bytes += bytes
	if p.bytes >= windowBytes {
		*p = pauseLimit{}
	}
}
