// Package admit bounds the memory that a gRPC server holds for its clients.
//
// gRPC has no such bound: it takes in whatever fits a stream's window, widens the
// window for any message that is being received, and keeps a response for as long
// as the client likes. So this package follows the HTTP/2 frames of each connection.
// A request is paid for when its length arrives, and until then the connection is
// not read; if that takes too long, the request is refused and ends its stream.
// A response is paid for until its last byte is written.
//
// A connection pays from a small allowance of its own, and borrows the rest from
// a pool. Borrowers that have stalled are closed only when they keep others waiting.
package admit

import (
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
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
)

// Budget is what the clients of one gRPC server share.
type Budget struct {
	guarded               string
	requests, responses   *pool
	wanted                chan struct{} // a pool is short
	freeSlots             atomic.Int64
	bulkReads, bulkWrites atomic.Int64
	closed, refused       atomic.Uint64
}

// New returns a budget for a server. The handlers of the named service are wrapped in [Meter], and call
// [Admit] once they know their caller. Any other service is taken to be open to all.
func New(service string) *Budget {
	b := &Budget{guarded: "/" + service + "/", wanted: make(chan struct{}, 1)}
	b.requests, b.responses = newPool(b.wanted), newPool(b.wanted)
	b.freeSlots.Store(sharedSlots)
	return b
}

// ServerOptions puts a server under the budget. They take the place of grpc.Creds.
func (b *Budget) ServerOptions(creds credentials.TransportCredentials) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(metered{creds, b}),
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
	Requests, Responses PoolUsage
	// Closed counts stalled connections, and Refused requests that found no room in time.
	Closed, Refused uint64
}

// PoolUsage is the state of one direction.
type PoolUsage struct {
	// BorrowedBytes leaves out what connections pay from their own allowances.
	BorrowedBytes int
	Waiting       int
}

// Usage returns the present state.
func (b *Budget) Usage() Usage {
	return Usage{Requests: b.requests.usage(), Responses: b.responses.usage(), Closed: b.closed.Load(), Refused: b.refused.Load()}
}
