// Package budget puts a gRPC server under the memory limiter, by following the HTTP/2 frames of each connection.
//
// A request is paid for when its length arrives, and until then the connection is not read; if that takes
// too long, the request is refused and ends its stream. Its items are counted and paid for before it is
// decoded. A response is paid for until its last byte is written.
//
// gRPC's public contract cannot give this bound. It takes in whatever fits a stream's window, which is 64 KiB
// at least, for every stream of every connection. Once a handler asks for a message it widens the window to
// the whole of it, and interceptors, stats handlers and codecs learn the length only when all of it is in memory.
// A buffer pool could block sooner, but is not told for which connection. Nothing reports the client's window,
// or whether a message is moving, or closes one connection. So the options alone bound memory at connections times
// streams times the largest message. One frame is changed on its way, by divert; the rest are only read.
package budget

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
)

const (
	maxRequestBytes = 32 << 20
	maxHeaderBytes  = 8 << 10
	windowBytes     = 4 << 20
	// writeBufferBytes is held only during a write, but a client can make that last.
	writeBufferBytes = 64 << 10

	maxCallsPerConn = 1024
	// A slot is a call or a subscription: a goroutine and what it refers to.
	ownSlots    = 32
	sharedSlots = 65_536

	// Calls that need no login never borrow.
	maxAnonymousCalls = 16
	maxAnonymousBytes = 4 << 10

	logInterval = 10 * time.Second
)

// poolLimits are those of each direction.
var poolLimits = admit.Limits{
	Allowance: 32 << 10, Line: 24 << 20, Express: 12 << 20, Spare: 12 << 20,
	Grace: 100 * time.Millisecond, Tolerated: 12 << 20,
}

// Budget is what the clients of one gRPC server share.
type Budget struct {
	guarded               string
	logger                *slog.Logger
	limiter               *admit.Limiter
	requests, responses   *admit.Pool
	items                 *admit.Pool
	freeSlots             atomic.Int64
	bulkReads, bulkWrites atomic.Int64
	closed, refused       atomic.Uint64
	// logged is what closed was at loggedAt. Only Evict uses them.
	logged   uint64
	loggedAt time.Time
}

// New returns a budget for a server. The handlers of the named service are wrapped in [Meter], and call
// [Admit] once they know their caller. Any other service is taken to be open to all.
func New(service string, logger *slog.Logger) *Budget {
	b := &Budget{guarded: "/" + service + "/", logger: logger, limiter: admit.NewLimiter()}
	b.requests, b.responses = b.limiter.NewPool(poolLimits), b.limiter.NewPool(poolLimits)
	b.items = b.limiter.NewPool(itemLimits)
	b.freeSlots.Store(sharedSlots)
	return b
}

// Run closes stalled connections whenever their memory is wanted, until ctx ends.
func (b *Budget) Run(ctx context.Context) { b.limiter.Run(ctx) }

// ServerOptions puts a server under the budget. They take the place of grpc.Creds, and choose the codec.
func (b *Budget) ServerOptions(creds credentials.TransportCredentials) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(metered{creds, b}),
		grpc.ForceServerCodecV2(rpccodec.Codec{}),
		grpc.InTapHandle(b.openCall),
		grpc.ChainStreamInterceptor(meterAnonymous),
		// Without a buffer of its own, gRPC has acted on each frame before it reads the next. conn relies on that.
		grpc.ReadBufferSize(0),
		grpc.WriteBufferSize(writeBufferBytes),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxCallsPerConn),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(2 * windowBytes),
	}
}

// Usage is what a budget has lent, and what it has done for want of room.
type Usage struct {
	Requests, Responses admit.Usage
	// Closed counts stalled connections, and Refused requests that found no room in time.
	Closed, Refused uint64
}

// Usage returns the present state.
func (b *Budget) Usage() Usage {
	return Usage{Requests: b.requests.Usage(), Responses: b.responses.Usage(), Closed: b.closed.Load(), Refused: b.refused.Load()}
}
