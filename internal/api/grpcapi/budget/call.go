package budget

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	"github.com/millpond-log/millpond/internal/wait"
)

var errNoSlot = errcode.New(errcode.Unavailable,
	"the broker is at its limit of %d calls and subscriptions, beyond %d for each connection", sharedSlots, ownSlots)

// call is one stream. Its connection's lock guards it. It keeps its loans until both its
// handler and gRPC have let go, and gRPC does so only when the stream is closed on the wire.
type call struct {
	conn      *conn
	id        uint32
	anonymous bool
	ctx       context.Context
	cancel    context.CancelFunc
	changed   wait.Signal

	admitted, handling, closed bool

	incoming splitter
	// framesLeft is how many more frames the request that is arriving may take.
	framesLeft int
	// borrowing says that the last request paid for is not within the allowance.
	borrowing      bool
	anonymousBytes int
	// unread has the requests that are paid for, and current the one that the handler has.
	unread  []request
	current request
	// ended or refusal follows the unread requests.
	ended     bool
	refusal   error
	receiving admit.Transfer
	// encoded is the handler's own, and is here to save an allocation for each request.
	encoded rpccodec.Encoded

	outgoing splitter
	built    map[proto.Message]response
	unsent   []response
	// window is the client's window less its initial size, and promisedBytes what is going to be sent into it.
	window, promisedBytes int
	sending               admit.Transfer
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// openCall runs on the connection's reader, just after the stream's headers.
func (b *Budget) openCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	p, _ := peer.FromContext(ctx)
	c := p.LocalAddr.(localAddr).conn
	call := &call{conn: c, id: c.in.frame.StreamID, anonymous: !strings.HasPrefix(info.FullMethodName, b.guarded)}
	call.ended = c.in.endsStream
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return ctx, status.Error(codes.Unavailable, net.ErrClosed.Error())
	case call.anonymous && c.anonymous == maxAnonymousCalls:
		return ctx, status.Errorf(codes.ResourceExhausted, "a connection has at most %d open calls that need no login", maxAnonymousCalls)
	case !c.takeSlot():
		return ctx, status.Error(codes.Unavailable, errNoSlot.Error())
	case call.anonymous:
		c.anonymous++
	}
	call.ctx, call.cancel = context.WithCancel(context.WithValue(ctx, callKey{}, call))
	c.calls[call.id] = call
	return call.ctx, nil
}

// Admit lets the call of ctx borrow. Until then its requests must fit the connection's allowance.
func Admit(ctx context.Context) {
	call := callOf(ctx)
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.admitted = true
	call.changed.Broadcast()
}

// TakeSlot accounts for a goroutine that the call of ctx starts. Call free once, when it ends.
func TakeSlot(ctx context.Context) (free func(), err error) {
	c := callOf(ctx).conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.takeSlot() {
		return nil, errNoSlot
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.freeSlot()
	}, nil
}

// stream pays for what passes through it.
type stream struct {
	grpc.ServerStream
	call *call
}

// Meter must wrap every handler of the guarded service. An interceptor
// would not do: gRPC skips it for a method that streams in neither direction.
func Meter(handle grpc.StreamHandler) grpc.StreamHandler {
	return func(srv any, inner grpc.ServerStream) error {
		call := callOf(inner.Context())
		if !call.beginHandling() {
			return status.Error(codes.Canceled, "the stream is closed")
		}
		defer call.endHandling()
		return handle(srv, stream{inner, call})
	}
}

func meterAnonymous(srv any, inner grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if callOf(inner.Context()).anonymous {
		handle = Meter(handle)
	}
	return handle(srv, inner)
}

func (call *call) beginHandling() bool {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.handling = !call.closed
	return call.handling
}

func (call *call) endHandling() {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.handling = false
	call.current.Repay()
	if call.closed {
		call.forget()
	} else if !call.sending.Running() {
		call.sending.Start() // the status has yet to be written
	}
}

// closeStream needs the lock.
func (call *call) closeStream() {
	call.closed = true
	call.receiving.Stop()
	call.sending.Stop()
	if !call.handling {
		call.forget()
	}
}

func (call *call) forget() {
	c := call.conn
	for i := range call.unread {
		call.unread[i].Repay()
	}
	for _, r := range call.built {
		r.Repay()
	}
	for _, r := range call.unsent {
		r.Repay()
	}
	call.unread, call.built, call.unsent = nil, nil, nil
	delete(c.calls, call.id)
	c.freeSlot()
	if call.anonymous {
		c.anonymous--
	}
}

// await waits until ready holds. The lock is held before and after, and while ready runs.
func (call *call) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		changed := call.changed.Next()
		call.conn.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		call.conn.mu.Lock()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
