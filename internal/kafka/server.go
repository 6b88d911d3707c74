// Package kafka serves Kafka's wire protocol. It only translates: topics,
// producers, groups and transactions are the service's, and shared with gRPC.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/access"
	"github.com/millpond-log/millpond/internal/service"
	"github.com/millpond-log/millpond/internal/wake"
)

// Config is what the listener needs of its node.
type Config struct {
	// Service fails until the node is in a cluster.
	Service          func() (*service.Service, error)
	Guard            *access.Guard
	AutoCreateTopics bool
	Logger           *slog.Logger
}

// limits bound what clients can make a node hold, and for how long.
type limits struct {
	connections int
	// These are shared by the requests that have not been answered. Large frames have
	// a budget apart, since one or two from slow senders could hold all of it.
	frameBytes, largeFrameBytes, elements int64
	// fetchBytes is shared by the records that have not been written to their clients.
	fetchBytes int64
	// idle closes a connection that has no request in progress.
	idle time.Duration
	// stall closes one that takes this long over progressBytes of a frame.
	stall time.Duration
}

var defaultLimits = limits{
	connections: 4096, frameBytes: 64 << 20, largeFrameBytes: 128 << 20, elements: 8 * maxElements, fetchBytes: 128 << 20,
	idle: 10 * time.Minute, stall: 15 * time.Second,
}

// Server answers Kafka clients on one listener.
type Server struct {
	config   Config
	limits   limits
	handlers map[int16]handler

	// A request takes frame bytes, then elements, and a fetch then takes
	// fetchBytes. None waits for an earlier one of the three, so they cannot deadlock.
	connections, frameBytes, largeFrameBytes, elements, fetchBytes *semaphore.Weighted
}

// NewServer returns a server that has started nothing.
func NewServer(config Config) *Server { return newServer(config, defaultLimits) }

func newServer(config Config, l limits) *Server {
	return &Server{
		config: config, limits: l, handlers: handlersByKey(),
		connections:     semaphore.NewWeighted(int64(l.connections)),
		frameBytes:      semaphore.NewWeighted(l.frameBytes),
		largeFrameBytes: semaphore.NewWeighted(l.largeFrameBytes),
		elements:        semaphore.NewWeighted(l.elements),
		fetchBytes:      semaphore.NewWeighted(l.fetchBytes),
	}
}

// Serve returns once ctx has ended, the listener is closed and no connection is left.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for warned := (time.Time{}); ; {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && s.connections.TryAcquire(1) {
			connections.Go(func() {
				defer s.connections.Release(1)
				s.serveConnection(ctx, socket)
			})
			continue
		}
		if err == nil {
			socket.Close()
			err = errors.New("there are too many connections")
		} else {
			// The process is probably out of descriptors, which passes.
			wake.Sleep(ctx, 50*time.Millisecond)
		}
		if time.Since(warned) > time.Minute {
			s.config.Logger.Warn("cannot accept a Kafka connection", "error", err, "limit", s.limits.connections)
			warned = time.Now()
		}
	}
}

func (s *Server) budgetFor(frameBytes int) *semaphore.Weighted {
	const largeFrameBytes = 2 << 20
	if frameBytes > largeFrameBytes {
		return s.largeFrameBytes
	}
	return s.frameBytes
}

// lease is a share of one of the server's budgets. The zero value holds nothing.
type lease struct {
	budget *semaphore.Weighted
	held   int64
}

func acquire(ctx context.Context, budget *semaphore.Weighted, amount int) (lease, error) {
	if err := budget.Acquire(ctx, int64(amount)); err != nil {
		return lease{}, err
	}
	return lease{budget, int64(amount)}, nil
}

// keep gives back whatever is held beyond amount.
func (l *lease) keep(amount int) {
	if surplus := l.held - int64(amount); surplus > 0 {
		l.budget.Release(surplus)
		l.held -= surplus
	}
}

func (l *lease) release() { l.keep(0) }
