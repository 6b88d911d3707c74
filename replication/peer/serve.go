package peer

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	"github.com/millpond-log/millpond/internal/wait"
)

// maxCallsPerStream is above the number of calls that the groups of one node
// can have outstanding, so that the bound never delays a liveness check.
const maxCallsPerStream = 1 << 16

// ErrStarting is what a node answers while it listens and has no Network yet.
var ErrStarting = status.Error(codes.Unavailable, "the broker is not in a cluster yet")

// Handler answers one call. Calls run concurrently.
type Handler func(ctx context.Context, from *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error)

// NewServer returns a gRPC server that is sized for links. It trusts every connection that its listener gives it.
func NewServer() *grpc.Server {
	return grpc.NewServer(
		grpc.ForceServerCodecV2(rpccodec.Codec{}),
		experimental.BufferPool(rpccodec.FramePool{}),
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.StaticStreamWindowSize(WindowBytes),
		grpc.StaticConnWindowSize(WindowBytes),
		grpc.ReadBufferSize(BufferBytes),
		grpc.WriteBufferSize(BufferBytes),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.MaxConcurrentStreams(16), // A link uses one.
		grpc.WaitForHandlers(true),
		// The streams of a peer that has vanished end within a minute.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
	)
}

// Serve answers the calls on an incoming stream until it ends.
func (n *Network) Serve(stream peerpb.PeerService_ExchangeServer, handle Handler) error {
	from, err := n.welcome(stream)
	if err != nil {
		return err
	}
	if fence := n.judge(stream.Context(), from); fence != nil {
		return stream.Send(&peerpb.ExchangeResponse{Hello: n.self, Fence: fence})
	}
	defer n.calledFrom(from.GetMember().GetNode(), from.GetAddress())()
	if err := stream.Send(&peerpb.ExchangeResponse{Hello: n.introduce()}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()

	replies := make(chan *peerpb.Reply, queueLength)
	tasks.Go(func() {
		defer cancel()
		_ = pump(ctx, replies, func(batch []*peerpb.Reply) error { // Recv fails too, with the reason
			return stream.Send(&peerpb.ExchangeResponse{Replies: batch})
		})
	})
	slots := make(chan struct{}, maxCallsPerStream)
	for {
		request, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case request.GetFence() != nil:
			return n.obey(from, request.GetFence())
		case wait.Closed(n.Fenced()):
			return n.Err()
		case n.superseded(from):
			return errSuperseded
		}
		for _, call := range request.GetCalls() {
			slots <- struct{}{}
			tasks.Go(func() {
				defer func() { <-slots }()
				reply := n.answer(ctx, from, call, handle)
				// A fenced node still ends a watch, since the caller's next one ends the stream.
				if wait.Closed(n.Fenced()) && call.GetWatch() == nil {
					return
				}
				select {
				case replies <- reply:
				case <-ctx.Done():
				}
			})
		}
	}
}

func (n *Network) welcome(stream peerpb.PeerService_ExchangeServer) (*peerpb.Hello, error) {
	first, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	if err := n.Err(); err != nil {
		return nil, err
	}
	from := first.GetHello()
	if err := Compatible(n.self, from); err != nil {
		if n.OnStranger != nil && from.GetClusterId() != "" && from.GetClusterId() != n.self.GetClusterId() {
			n.OnStranger(from)
		}
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if from.GetClusterId() == "" {
		return nil, status.Error(codes.FailedPrecondition, "the caller belongs to no cluster")
	}
	return from, nil
}

func (n *Network) answer(ctx context.Context, from *peerpb.Hello, call *peerpb.Call, handle Handler) *peerpb.Reply {
	var reply *peerpb.Reply
	var err error
	if self := n.self.GetMember(); call.GetDisk() != "" && call.GetDisk() != self.GetDisk() {
		err = errcode.New(errcode.Unavailable, "broker %d has disk %s, not %q", self.GetNode(), self.GetDisk(), call.GetDisk())
	} else {
		reply, err = handle(ctx, from, call)
	}
	if err != nil {
		reply = &peerpb.Reply{Error: errcode.ToProto(err)}
	}
	reply.Id = call.GetId()
	return reply
}
