package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/partition"
)

const (
	// maxPipelined bounds the requests of one connection that are read and not answered.
	maxPipelined = 64
	// smallFrameBytes is the size of a connection's read buffer.
	smallFrameBytes = 8 << 10
	smallElements   = 128
	progressBytes   = 1 << 20
	// shareBytes is as much of the server's budget as one connection can hold, except with a single larger frame.
	shareBytes = 8 << 20
)

// connection has two goroutines. One reads requests and begins them, and the
// other finishes and answers them in the same order.
type connection struct {
	server         *Server
	socket         net.Conn
	reader         *bufio.Reader
	host           string
	unanswered     atomic.Int32
	resume         map[partitionKey]partition.Mark
	unacknowledged unacknowledged
	echoes         echoes
	// The shares keep requests that wait behind a slow one, such as a join, from starving other connections.
	frameShare, elementShare *semaphore.Weighted
}

// exchange is a request that has been read and not yet answered.
type exchange struct {
	call
	correlationID            int32
	finish                   finisher
	frame, elements          lease
	frameShare, elementShare lease
}

func (e *exchange) release() {
	e.frame.release()
	e.elements.release()
	e.records.release()
	e.frameShare.release()
	e.elementShare.release()
}

func (s *Server) serveConnection(ctx context.Context, socket net.Conn) {
	c := &connection{server: s, socket: socket, reader: bufio.NewReaderSize(socket, smallFrameBytes), resume: map[partitionKey]partition.Mark{}}
	c.frameShare, c.elementShare = semaphore.NewWeighted(shareBytes), semaphore.NewWeighted(maxElements)
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { socket.Close() })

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
			c.unanswered.Add(-1)
		}
	})
	for ctx.Err() == nil {
		e := new(exchange)
		if err := c.receive(ctx, e); err != nil {
			e.release()
			cancel(err)
			break
		}
		c.unanswered.Add(1)
		queue <- e
	}
	close(queue)
	answering.Wait()

	level := slog.LevelDebug
	if errors.Is(context.Cause(ctx), errBadFrame) {
		level = slog.LevelInfo
	}
	s.config.Logger.Log(ctx, level, "closed a Kafka connection", "client", socket.RemoteAddr(), "reason", context.Cause(ctx))
}

// receive reads the next request into e, and begins it.
func (c *connection) receive(ctx context.Context, e *exchange) error {
	s := c.server
	p, h, err := c.awaitFrame()
	if err != nil {
		return err
	}
	// A connection can always have one small request, so that heartbeats pass while the budgets are spent.
	small := p.frameBytes <= smallFrameBytes && c.unanswered.Load() == 0
	if e.frameShare, err = acquire(ctx, c.frameShare, min(p.frameBytes, shareBytes)); err != nil {
		return err
	}
	if !small {
		if e.frame, err = acquire(ctx, s.budgetFor(p.frameBytes), p.frameBytes); err != nil {
			return err
		}
	}
	frame := make([]byte, p.frameBytes)
	if err := c.inSteps(frame, c.socket.SetReadDeadline, func(b []byte) (int, error) { return io.ReadFull(c.reader, b) }); err != nil {
		return fmt.Errorf("read a request: %w", err)
	}
	if e.correlationID = p.correlationID; p.version > h.maxVersion {
		e.finish = func() (kmsg.Response, error) { return unsupportedAPIVersions(h), nil }
		return nil
	}
	m, err := measure(p, frame)
	if err == nil {
		e.elementShare, err = acquire(ctx, c.elementShare, m.elements)
	}
	if err == nil && (!small || m.elements > smallElements) {
		e.elements, err = acquire(ctx, s.elements, m.elements)
	}
	if err == nil {
		err = m.decode()
	}
	if err != nil {
		return err
	}
	e.call = call{server: s, clientID: m.clientID, clientHost: c.host, resume: c.resume, unacknowledged: &c.unacknowledged, echoes: &c.echoes}
	// Most responses have no place for this error. A closed connection sends the client to another broker.
	if e.service, err = s.config.Service(); err != nil {
		return err
	}
	e.finish = h.begin(ctx, &e.call, m.request)
	return nil
}

// awaitFrame returns once a frame that may be served has arrived, or has filled the read buffer.
// Until then the frame has cost nothing.
func (c *connection) awaitFrame() (preamble, handler, error) {
	for {
		busy := c.unanswered.Load() > 0
		_, err := c.peek(1, c.server.limits.idle)
		if err == nil {
			break
		} else if !busy || !errors.Is(err, os.ErrDeadlineExceeded) {
			return preamble{}, handler{}, err
		}
	}
	stall := c.server.limits.stall
	start, err := c.peek(sizeBytes, stall)
	if err == nil {
		err = checkSize(start)
	}
	if err == nil {
		start, err = c.peek(preambleBytes, stall)
	}
	if err != nil {
		return preamble{}, handler{}, err
	}
	p := parsePreamble(start)
	h, err := c.server.handlerFor(p)
	if err == nil {
		_, err = c.peek(min(p.frameBytes, smallFrameBytes), stall)
	}
	return p, h, err
}

func (c *connection) peek(count int, limit time.Duration) ([]byte, error) {
	if c.reader.Buffered() < count {
		if err := c.socket.SetReadDeadline(time.Now().Add(limit)); err != nil {
			return nil, err
		}
	}
	return c.reader.Peek(count)
}

func (c *connection) answer(e *exchange) error {
	response, err := e.finish()
	if err != nil || response == nil {
		return err
	}
	// Only the encoded copy is kept while the client takes its time.
	e.finish = nil
	frame := encode(e.correlationID, response, int(e.records.held))
	e.frame.release()
	e.elements.release()
	if err := c.inSteps(frame, c.socket.SetWriteDeadline, c.socket.Write); err != nil {
		return fmt.Errorf("write a response: %w", err)
	}
	return nil
}

// inSteps moves a frame with a deadline for each part, so that a slow client is served and a stalled one is not waited for.
func (c *connection) inSteps(frame []byte, setDeadline func(time.Time) error, move func([]byte) (int, error)) error {
	for len(frame) > 0 {
		if err := setDeadline(time.Now().Add(c.server.limits.stall)); err != nil {
			return err
		}
		moved, err := move(frame[:min(len(frame), progressBytes)])
		if err != nil {
			return err
		}
		frame = frame[moved:]
	}
	return nil
}
