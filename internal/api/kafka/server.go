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

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that the handlers use.
type Services struct {
	Users        *cluster.Users
	ACLs         *cluster.ACLs
	Metadata     *cluster.Metadata
	Topics       *cluster.Topics
	Configs      *cluster.Configs
	Moves        *cluster.Moves
	Leaders      *cluster.Leaders
	Disks        *cluster.Disks
	Writes       *served.Writes
	Reads        *served.Reads
	Retention    *served.Retention
	Tiers        *served.Tiers
	Groups       *coordinator.Groups
	Offsets      *coordinator.Offsets
	Transactions *coordinator.Transactions
}

// Config is what the listener needs of its node.
type Config struct {
	// Service fails until the node is in a cluster.
	Service func() (*Services, error)
	Chain   *chain.Chain
	Logger  *slog.Logger
}

// limits bound what clients can make a node hold, and for how long.
type limits struct {
	connections int
	// vacate is how long a newcomer waits for a place. A listener that is full closes
	// another connection for it, whose place is free only once its goroutine has noticed.
	vacate time.Duration
	// requestBytes and elements are shared by the requests that have not been answered,
	// and responseBytes by the responses that have not been written to their clients.
	requestBytes, elements, responseBytes admit.Limits
	// sessionBytes is shared by the fetch sessions, and aheadBytes by what they read ahead.
	sessionBytes, aheadBytes int64
	// login closes a connection that has not logged in, and idle one that has no request in progress.
	login, idle time.Duration
	// stall closes one that takes this long over progressBytes of a request, and unread of a response.
	// Java's consumer leaves a response unread while the application works on the one before.
	stall, unread time.Duration
	// dismissal bounds the wait of a dismissed connection for the answers that it owes.
	dismissal time.Duration
}

// The express lanes have room for the largest batch.
var defaultLimits = limits{
	connections:   4096,
	vacate:        250 * time.Millisecond,
	requestBytes:  admit.Limits{Line: 24 << 20, Express: 20 << 20, ExpressTimeout: time.Second},
	elements:      admit.Limits{Line: 4 * maxElements, Express: 4 * maxElements, ExpressTimeout: time.Second},
	responseBytes: admit.Limits{Line: 24 << 20, Express: 20 << 20, Spare: 12 << 20, ExpressTimeout: time.Second},
	sessionBytes:  32 << 20,
	aheadBytes:    4 * maxFetchBytes,
	login:         10 * time.Second, idle: 10 * time.Minute, stall: 15 * time.Second, unread: 5 * time.Minute,
	dismissal: maxRequestTimeout + time.Second,
}

// Server answers Kafka clients on one listener.
type Server struct {
	config   Config
	limits   limits
	handlers map[int16]handler
	// featureLevel decides what is advertised.
	featureLevel func(context.Context) (uint32, error)

	connections, sessionBytes, aheadBytes *semaphore.Weighted
	// A request borrows from these in this order, so they cannot deadlock.
	requests, elements, responses *admit.Pool
	limiter                       *admit.Limiter
}

// NewServer returns a server that has started nothing.
func NewServer(config Config) *Server { return newServer(config, defaultLimits) }

func newServer(config Config, l limits) *Server {
	limiter := admit.NewLimiter()
	return &Server{
		config: config, limits: l, handlers: apis, featureLevel: config.clusterLevel,
		connections: semaphore.NewWeighted(int64(l.connections)), limiter: limiter,
		sessionBytes: semaphore.NewWeighted(l.sessionBytes), aheadBytes: semaphore.NewWeighted(l.aheadBytes),
		requests: limiter.NewPool(l.requestBytes), elements: limiter.NewPool(l.elements), responses: limiter.NewPool(l.responseBytes),
	}
}

// Serve returns once ctx has ended, the listener is closed and no connection is left.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	stopLimiter := wait.Go(ctx, s.limiter.Run)
	defer stopLimiter()
	var connections sync.WaitGroup
	defer connections.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for warned := (time.Time{}); ; {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && s.takePlace(ctx) {
			connections.Go(func() {
				defer s.connections.Release(1)
				s.serveConnection(ctx, socket)
			})
			continue
		}
		if err == nil {
			reset(socket)
			err = errors.New("there are too many connections")
		} else {
			// The process is probably out of descriptors, which passes.
			wait.Sleep(ctx, 50*time.Millisecond)
		}
		if time.Since(warned) > time.Minute {
			s.config.Logger.Warn("cannot accept a Kafka connection", "error", err, "limit", s.limits.connections)
			warned = time.Now()
		}
	}
}

func (s *Server) takePlace(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, s.limits.vacate)
	defer cancel()
	return s.connections.Acquire(ctx, 1) == nil
}
