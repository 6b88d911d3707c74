package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
)

const (
	// MaxMessageBytes fits the largest batch, with what is coalesced before it.
	MaxMessageBytes = 32 << 20
	// WindowBytes is gRPC's flow-control window, sized for bulk data.
	WindowBytes = 8 << 20
	// BufferBytes is the size of its read and write buffers.
	BufferBytes = 256 << 10

	// Small messages that are waiting go out together, up to this size.
	coalesceBytes = 64 << 10
	queueLength   = 256
	helloTimeout  = 2 * time.Second
)

// link is one outgoing connection. It never reconnects: a new link replaces it.
type link struct {
	address string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	open    chan struct{} // closed after the hellos
	remote  atomic.Pointer[peerpb.Hello]
	queue   chan *peerpb.Call

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *peerpb.Reply
}

func newLink(parent context.Context, address string) *link {
	ctx, cancel := context.WithCancelCause(parent)
	return &link{
		address: address, ctx: ctx, cancel: cancel, open: make(chan struct{}),
		queue: make(chan *peerpb.Call, queueLength), waiting: map[uint64]chan *peerpb.Reply{},
	}
}

// Dialer opens a connection to a peer server, with whatever security it needs. Nil dials bare TCP.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

func (d Dialer) connect(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(d),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		experimental.WithBufferPool(rpccodec.FramePool{}),
		grpc.WithStaticStreamWindowSize(WindowBytes),
		grpc.WithStaticConnWindowSize(WindowBytes),
		grpc.WithWriteBufferSize(BufferBytes),
		grpc.WithReadBufferSize(BufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes), grpc.ForceCodecV2(rpccodec.Codec{})),
	)
}

// Identify asks whoever listens at address who it is.
func Identify(ctx context.Context, dial Dialer, address string) (*peerpb.IdentifyResponse, error) {
	conn, err := dial.connect(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	return peerpb.NewPeerServiceClient(conn).Identify(ctx, &peerpb.IdentifyRequest{})
}

// run connects and carries calls until the link fails, and returns why.
func (l *link) run(n *Network, node int32) error {
	conn, err := n.Dial.connect(l.address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	stream, err := l.greet(n, conn, node)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", l.address, err)
	}
	close(l.open)

	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		l.cancel(pump(l.ctx, l.queue, func(calls []*peerpb.Call) error {
			return stream.Send(&peerpb.ExchangeRequest{Calls: calls})
		}))
	})
	for {
		response, err := stream.Recv()
		if err != nil {
			l.cancel(err)
			return err
		}
		for _, reply := range response.GetReplies() {
			if waiter := l.take(reply.GetId()); waiter != nil {
				waiter <- reply
			}
		}
	}
}

func (l *link) greet(n *Network, conn *grpc.ClientConn, node int32) (peerpb.PeerService_ExchangeClient, error) {
	timer := time.AfterFunc(helloTimeout, func() { l.cancel(errors.New("no answer")) })
	defer timer.Stop()
	stream, err := peerpb.NewPeerServiceClient(conn).Exchange(l.ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&peerpb.ExchangeRequest{Hello: n.introduce()}) // Recv has the reason for a failure
	response, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	if fence := response.GetFence(); fence != nil {
		return nil, n.obey(response.GetHello(), fence)
	}
	remote := response.GetHello()
	if got := remote.GetMember().GetNode(); got != node {
		return nil, fmt.Errorf("broker %d answers there, not broker %d", got, node)
	}
	if err := Compatible(n.self, remote); err != nil {
		return nil, err
	}
	if fence := n.judge(l.ctx, remote); fence != nil {
		// It is told here too, in case it cannot reach this node. It hangs up when it has heard.
		_ = stream.Send(&peerpb.ExchangeRequest{Fence: fence})
		_, _ = stream.Recv()
		return nil, fmt.Errorf("broker %d runs there on a directory that was rolled back or copied", node)
	}
	l.remote.Store(remote)
	// A run that was admitted just now has not seen this link to close it.
	if n.superseded(remote) {
		return nil, errSuperseded
	}
	return stream, nil
}

func (l *link) call(ctx context.Context, call *peerpb.Call) (*peerpb.Reply, error) {
	select {
	case <-l.open:
	case <-l.ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrNotSent, context.Cause(l.ctx))
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrNotSent, ctx.Err())
	}
	waiter := make(chan *peerpb.Reply, 1)
	l.mu.Lock()
	l.lastID++
	id := l.lastID
	l.waiting[id] = waiter
	l.mu.Unlock()
	call.Id = id

	for queue := l.queue; ; {
		select {
		case queue <- call:
			queue = nil
		case reply := <-waiter:
			return reply, nil
		case <-l.ctx.Done():
			return nil, context.Cause(l.ctx)
		case <-ctx.Done():
			l.take(id)
			return nil, ctx.Err()
		}
	}
}

func (l *link) take(id uint64) chan *peerpb.Reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiter := l.waiting[id]
	delete(l.waiting, id)
	return waiter
}

// pump sends what arrives on queue until ctx ends or send fails. Whatever has
// queued up during one send goes out as one message in the next.
func pump[M proto.Message](ctx context.Context, queue <-chan M, send func([]M) error) error {
	for {
		var messages []M
		select {
		case m := <-queue:
			messages = append(messages, m)
		case <-ctx.Done():
			return ctx.Err()
		}
		for size := 0; len(queue) > 0; {
			size += proto.Size(messages[len(messages)-1])
			if size >= coalesceBytes {
				break
			}
			messages = append(messages, <-queue)
		}
		if err := send(messages); err != nil {
			return err
		}
	}
}
