package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/security/access"
)

const (
	// maxPipelined bounds the requests of one connection that are read and not answered.
	maxPipelined = 64
	// smallFrameBytes is the size of a connection's read buffer.
	smallFrameBytes = 8 << 10
	smallElements   = 128
	// smallResponseBytes is the most that a connection sends without a loan.
	smallResponseBytes = 16 << 10
	progressBytes      = 1 << 20
	// maxRoomWait bounds a request's wait for a loan. Its client has given up by then.
	maxRoomWait = 2 * maxRequestTimeout
	// shareBytes is as much of the server's budget as one connection can hold, except with a single larger frame.
	shareBytes = 8 << 20
)

var errNoRoom = errors.New("the broker had no memory for its request in time")

// connection has two goroutines. One reads requests and begins them, and the
// other finishes and answers them in the same order.
type connection struct {
	server           *Server
	socket           net.Conn
	address          net.Addr
	ctx              context.Context // ends when the connection is closed
	cancel           context.CancelCauseFunc
	reading, writing transfer
	reader           *bufio.Reader
	secured          bool // it has TLS
	caller           *access.Caller
	established      atomic.Bool
	unanswered       atomic.Int32
	dismissal        dismissal
	session          *fetchSession
	referrals        referrals
	places           places
	unacknowledged   unacknowledged
	throttled        recentRefusals
	// requests, elements and responses are its accounts with the server's pools.
	requests, elements, responses *admit.Account
	// The shares keep requests that wait behind a slow one, such as a join, from starving other connections.
	frameShare, elementShare *semaphore.Weighted
}

// exchange is a request that has been read and not yet answered.
type exchange struct {
	call
	finish                   finisher
	frame, elements          admit.Loan
	frameShare, elementShare int64 // what it holds of the connection's
}

func (e *exchange) release() {
	e.server.config.Chain.End(&e.Request) // in case it was never finished
	e.frame.Repay()
	e.elements.Repay()
	e.response.Repay()
	e.gathered.release()
	e.conn.frameShare.Release(e.frameShare)
	e.conn.elementShare.Release(e.elementShare)
}

func (s *Server) serveConnection(ctx context.Context, socket net.Conn) {
	c := &connection{server: s, socket: socket, address: socket.RemoteAddr(), reader: bufio.NewReaderSize(socket, smallFrameBytes), places: places{}, referrals: referrals{}}
	c.frameShare, c.elementShare = semaphore.NewWeighted(shareBytes), semaphore.NewWeighted(maxElements)
	listen.LimitUnsent(socket, maxUnsentBytes)
	ctx, cancel := context.WithCancelCause(ctx)
	c.ctx, c.cancel = ctx, cancel
	client := &admit.Client{Conn: c}
	c.requests, c.elements, c.responses = s.requests.Account(client), s.elements.Account(client), s.responses.Account(client)
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(closed)
		c.hangUp(context.Cause(ctx))
	})
	if err := c.identify(ctx); err != nil {
		cancel(err)
	} else {
		listen.LoggedIn(c.address)
		c.serve(ctx, cancel)
	}
	<-closed

	level, reason := slog.LevelDebug, context.Cause(ctx)
	if errors.Is(reason, errBadFrame) || errors.Is(reason, errEvicted) || errors.Is(reason, errNoRoom) {
		level = slog.LevelInfo
	}
	s.config.Logger.Log(ctx, level, "closed a Kafka connection", "client", c.address, "reason", reason)
}

// serve returns once ctx has ended.
func (c *connection) serve(ctx context.Context, cancel context.CancelCauseFunc) {
	queue := make(chan *exchange, maxPipelined)
	var answering sync.WaitGroup
	answering.Go(func() {
		for e := range queue {
			if ctx.Err() == nil {
				if err := c.answer(e); err != nil {
					cancel(err)
				}
			}
			e.release()
			if c.unanswered.Add(-1) == 0 && c.dismissal.begun.Load() {
				c.endAnswers()
			}
			c.readAhead()
		}
		c.dismissal.stopTimer()
		c.endSession()
	})
	for ctx.Err() == nil {
		e := &exchange{call: call{server: c.server, conn: c}}
		if err := c.receive(ctx, e); err != nil {
			e.release()
			cancel(err)
			break
		}
		queue <- e
	}
	close(queue)
	answering.Wait()
}

// receive reads the next request into e, counts it as unanswered, and begins it.
func (c *connection) receive(ctx context.Context, e *exchange) error {
	p, h, err := c.awaitFrame()
	if err != nil {
		return err
	}
	key := kmsg.Key(p.key)
	e.correlationID, e.frameBytes = p.correlationID, p.frameBytes
	e.Request = access.Request{Protocol: "Kafka", Operation: key.Name(), Address: c.address, Caller: c.caller}
	var request kmsg.Request
	err = c.server.config.Chain.Begin(&e.Request, chain.Steps{
		Authorize: authorizer(key, c.caller),
		Admit: func() (err error) {
			request, err = c.admit(ctx, e, p, h)
			return err
		},
	})
	if err != nil {
		return fmt.Errorf("%s: %w", e.Operation, err)
	}
	c.unanswered.Add(1) // before the look at the dismissal
	switch {
	case c.dismissal.begun.Load():
		e.finish = func() (kmsg.Response, error) {
			c.endAnswers()
			return nil, nil
		}
	case request == nil:
		e.finish = func() (kmsg.Response, error) { return unsupportedAPIVersions(h), nil }
	default:
		e.finish = h.begin(access.WithRequest(ctx, &e.Request), &e.call, request)
		if e.frameUnused {
			e.frame.Repay()
		}
	}
	return nil
}

// admit reads and decodes a request, each once it has the memory. The request is nil if its version is too new.
func (c *connection) admit(ctx context.Context, e *exchange, p preamble, h handler) (_ kmsg.Request, err error) {
	// A connection can always have one small request, so that heartbeats pass while the budgets are spent.
	small := p.frameBytes <= smallFrameBytes && c.unanswered.Load() == 0
	if e.frameShare, err = acquire(ctx, c.frameShare, min(p.frameBytes, shareBytes)); err != nil {
		return nil, err
	}
	if !small {
		if e.frame, err = borrow(ctx, c.requests, p.frameBytes, maxRoomWait); err != nil {
			return nil, err
		}
	}
	frame := make([]byte, p.frameBytes)
	if err := c.read(frame); err != nil {
		return nil, fmt.Errorf("read a request: %w", err)
	}
	e.frame.Moved()
	if p.version > h.maxVersion {
		return nil, nil
	}
	m, err := measure(p, frame)
	if err == nil {
		e.elementShare, err = acquire(ctx, c.elementShare, m.elements)
	}
	if err == nil && (!small || m.elements > smallElements) {
		e.elements, err = borrow(ctx, c.elements, m.elements, maxRoomWait)
	}
	if err == nil {
		err = m.decode()
	}
	if err != nil {
		return nil, err
	}
	e.ClientID = m.clientID
	// Most responses have no place for this error. A closed connection sends the client to another broker.
	e.service, err = c.server.config.Service()
	return m.request, err
}

// acquire returns how much it has taken, which is nothing on an error.
func acquire(ctx context.Context, share *semaphore.Weighted, amount int) (int64, error) {
	if err := share.Acquire(ctx, int64(amount)); err != nil {
		return 0, err
	}
	return int64(amount), nil
}

// borrow starts a timer only if it has to wait.
func borrow(ctx context.Context, from *admit.Account, amount int, maxWait time.Duration) (admit.Loan, error) {
	if l, ok := from.TryBorrow(amount, true); ok {
		return l, nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	l, err := from.Borrow(ctx, amount, false)
	if err != nil {
		return l, errNoRoom
	}
	return l, nil
}

func (c *connection) answer(e *exchange) error {
	response, err := e.finish()
	c.server.config.Chain.End(&e.Request)
	if err != nil || response == nil {
		return err
	}
	// The request may have waited for long.
	if err := c.caller.Valid(); err != nil {
		return err
	}
	if e.dismiss {
		c.beginDismissal()
	}
	// Only the encoded copy is kept while the client takes its time.
	e.finish = nil
	frame, heldBytes := &e.gathered, e.gathered.bytes
	if frame.pieces == nil {
		whole := encode(e.correlationID, response)
		frame.add(whole)
		heldBytes = cap(whole)
	}
	e.frame.Repay()
	e.elements.Repay()
	if frame.bytes > smallResponseBytes {
		e.response = c.responses.Resize(e.response, heldBytes)
	} else {
		e.response.Moved() // the socket takes it at once
		e.response.Repay()
	}
	if err := c.write(frame.pieces...); err != nil {
		return fmt.Errorf("write a response: %w", err)
	}
	e.response.Moved()
	c.answered(response.Key())
	return nil
}
