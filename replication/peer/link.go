package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	helloTimeout = 2 * time.Second
	// inlineBytes fit in any socket's buffer. A reply shows that its call has left that buffer, so while
	// no more than this is unanswered, a write cannot keep its caller waiting for a peer that does not read.
	inlineBytes = 8 << 10
)

// callStream is the calling end of a link, in frames or over gRPC. One goroutine at a time may send, and one receive.
type callStream interface {
	Send(*peerpb.ExchangeRequest) error
	Recv() (*peerpb.ExchangeResponse, error)
}

// link is one outgoing connection. It never reconnects: a new link replaces it.
type link struct {
	node    int32
	address string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	remote  atomic.Pointer[peerpb.Hello]
	// opened is closed after the hellos, once calls is set.
	opened chan struct{}
	calls  *outbox[*peerpb.Call]

	mu     sync.Mutex
	lastID uint64
	// unanswered has the calls that were posted, even if nobody waits for them any more. It is nil once the link has ended.
	unanswered      map[uint64]waiter
	unansweredBytes int
}

type waiter struct {
	reply chan *peerpb.Reply
	bytes int
}

// Pending is a call that has been sent. It may be abandoned.
type Pending struct {
	// Reply yields the reply, or is closed if the link fails first.
	Reply <-chan *peerpb.Reply
	link  *link
}

// Err returns why Reply was closed.
func (p Pending) Err() error { return p.link.failed(context.Cause(p.link.ctx)) }

// Wait is the second half of Network.Call. It takes a reply that has arrived even if ctx has ended.
func (p Pending) Wait(ctx context.Context) (*peerpb.Reply, error) {
	var reply *peerpb.Reply
	select {
	case reply = <-p.Reply:
	case <-ctx.Done():
		if len(p.Reply) == 0 {
			return nil, p.link.failed(ctx.Err())
		}
		reply = <-p.Reply
	}
	if reply == nil {
		return nil, p.Err()
	}
	return reply, nil
}

func newLink(parent context.Context, node int32, address string) *link {
	ctx, cancel := context.WithCancelCause(parent)
	l := &link{node: node, address: address, ctx: ctx, cancel: cancel, opened: make(chan struct{}), unanswered: map[uint64]waiter{}}
	context.AfterFunc(ctx, l.failCalls)
	return l
}

// Dialer opens a connection to a peer server, with whatever security it needs. Nil dials bare TCP.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

func (d Dialer) dial(ctx context.Context, address string) (net.Conn, error) {
	if d == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	return d(ctx, address)
}

// connect opens a stream that ends with ctx. Unless it fails, hangUp must be called.
func (d Dialer) connect(ctx context.Context, address string) (_ callStream, hangUp func(), err error) {
	conn, err := d.dial(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	hangUp = func() { conn.Close() }
	context.AfterFunc(ctx, hangUp)
	frames, err := openFrames(conn)
	if err == nil {
		return frames, hangUp, nil
	}
	hangUp()
	if !errors.Is(err, errNoFrames) {
		return nil, nil, err
	}
	client, err := d.connectGRPC(address)
	if err != nil {
		return nil, nil, err
	}
	stream, err := peerpb.NewPeerServiceClient(client).Exchange(ctx)
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	return stream, func() { client.Close() }, nil
}

// run connects and carries calls until the link fails, and returns why.
func (l *link) run(n *Network) error {
	patience := time.AfterFunc(helloTimeout, func() { l.cancel(errors.New("no answer")) })
	stream, hangUp, err := n.Dial.connect(l.ctx, l.address)
	if err == nil {
		defer hangUp()
		err = l.greet(n, stream)
	}
	patience.Stop()
	if err != nil {
		return fmt.Errorf("connect to %s: %w", l.address, err)
	}
	l.calls = newOutbox(callBytes, func(calls []*peerpb.Call) error { return stream.Send(&peerpb.ExchangeRequest{Calls: calls}) }, l.cancel)
	close(l.opened)

	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { l.calls.run(l.ctx, time.Tick(pingInterval)) })
	for {
		response, err := stream.Recv()
		if err != nil {
			l.cancel(err)
			return err
		}
		for _, reply := range response.GetReplies() {
			if waiting := l.take(reply.GetId()); waiting != nil {
				waiting <- reply
			}
		}
	}
}

// failCalls does not wait for run, since TLS may take seconds to hang up.
func (l *link) failCalls() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.unanswered {
		close(w.reply)
	}
	l.unanswered = nil
}

func (l *link) greet(n *Network, stream callStream) error {
	_ = stream.Send(&peerpb.ExchangeRequest{Hello: n.introduce()}) // Recv has the reason for a failure
	response, err := stream.Recv()
	if err != nil {
		return err
	}
	if fence := response.GetFence(); fence != nil {
		return n.obey(response.GetHello(), fence)
	}
	remote := response.GetHello()
	if got := remote.GetMember().GetNode(); got != l.node {
		return fmt.Errorf("broker %d answers there, not broker %d", got, l.node)
	}
	if err := Compatible(n.self, remote); err != nil {
		return err
	}
	if fence := n.judge(l.ctx, remote); fence != nil {
		// It is told here too, in case it cannot reach this node. It hangs up when it has heard.
		_ = stream.Send(&peerpb.ExchangeRequest{Fence: fence})
		_, _ = stream.Recv()
		return fmt.Errorf("broker %d runs there on a directory that was rolled back or copied", l.node)
	}
	l.remote.Store(remote)
	// A run that was admitted just now has not seen this link to close it.
	if n.superseded(remote) {
		return errSuperseded
	}
	return nil
}

func (l *link) send(ctx context.Context, call *peerpb.Call) (Pending, error) {
	if !wait.Closed(l.opened) {
		select {
		case <-l.opened:
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
	}
	w := waiter{make(chan *peerpb.Reply, 1), callBytes(call)}
	l.mu.Lock()
	if err := l.refusal(ctx); err != nil {
		l.mu.Unlock()
		return Pending{}, err
	}
	l.lastID++
	id := l.lastID
	l.unanswered[id] = w
	l.unansweredBytes += w.bytes
	inline := len(l.unanswered) <= quietCalls && l.unansweredBytes <= inlineBytes
	l.mu.Unlock()
	call.Id = id
	if !l.calls.post(l.ctx, ctx.Done(), call, inline) {
		l.take(id)
		return Pending{}, l.refusal(ctx)
	}
	return Pending{w.reply, l}, nil
}

// refusal returns why a call cannot be sent, or nil.
func (l *link) refusal(ctx context.Context) error {
	cause := ctx.Err()
	if l.ctx.Err() != nil {
		cause = context.Cause(l.ctx)
	}
	if cause == nil {
		return nil
	}
	return l.failed(fmt.Errorf("%w: %w", ErrNotSent, cause))
}

func (l *link) failed(cause error) error { return fmt.Errorf("call to broker %d: %w", l.node, cause) }

func (l *link) take(id uint64) chan<- *peerpb.Reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.unanswered[id]
	delete(l.unanswered, id)
	l.unansweredBytes -= w.bytes
	return w.reply
}
