package peer

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
)

// ErrStarting is what a node answers while it listens and has no Network yet.
var ErrStarting = status.Error(codes.Unavailable, "the broker is not in a cluster yet")

// Handler answers one call. Calls run concurrently.
type Handler func(ctx context.Context, from *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error)

// Stream is the answering end of a link, in frames or over gRPC. One goroutine at a time may send, and one receive.
type Stream interface {
	Send(*peerpb.ExchangeResponse) error
	Recv() (*peerpb.ExchangeRequest, error)
}

// Serve answers the calls on an incoming stream until it ends.
func (n *Network) Serve(ctx context.Context, stream Stream, handle Handler) error {
	from, err := n.welcome(stream)
	if err != nil {
		return err
	}
	if fence := n.judge(ctx, from); fence != nil {
		return stream.Send(&peerpb.ExchangeResponse{Hello: n.self, Fence: fence})
	}
	defer n.calledFrom(from.GetMember().GetNode(), from.GetAddress())()
	if err := stream.Send(&peerpb.ExchangeResponse{Hello: n.introduce()}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()

	replies := newOutbox(replyBytes, func(batch []*peerpb.Reply) error {
		return stream.Send(&peerpb.ExchangeResponse{Replies: batch})
	}, func(error) { cancel() }) // Recv fails too, with the reason
	tasks.Go(func() { replies.run(ctx, nil) })
	var handling atomic.Int32
	handlers := newWorkers(&tasks, func(call *peerpb.Call) {
		handling.Add(1)
		reply := n.answer(ctx, from, call, handle)
		quiet := handling.Add(-1) < quietCalls
		// A fenced node still ends a watch, since the caller's next one ends the stream.
		if !wait.Closed(n.Fenced()) || call.GetWatch() != nil {
			replies.post(ctx, nil, reply, quiet)
		}
	})
	defer handlers.close()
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
			if !handlers.give(ctx, call) {
				return ctx.Err()
			}
		}
	}
}

func (n *Network) welcome(stream Stream) (*peerpb.Hello, error) {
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
