package grpcapi

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition/served"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxSubscriptions = 20_000
	maxCreditBytes   = 1 << 40
	// readsAtOnce bounds a stream's responses in memory: one is read while another is sent.
	readsAtOnce = 2
)

type fetchStream struct {
	stream  grpc.BidiStreamingServer[api.FetchStreamRequest, api.FetchStreamResponse]
	service *Services
	chain   *chain.Chain
	tasks   sync.WaitGroup
	turns   chan struct{} // served in order, so no partition starves
	sending sync.Mutex

	mu            sync.Mutex
	subscriptions map[uint64]*subscription
}

type subscription struct {
	request  access.Request
	cancel   context.CancelFunc
	credit   atomic.Int64
	credited chan struct{}
}

func (m *methods) FetchStream(stream grpc.BidiStreamingServer[api.FetchStreamRequest, api.FetchStreamResponse]) error {
	f := &fetchStream{stream: stream, chain: m.server.chain, service: m.Services, turns: make(chan struct{}, readsAtOnce), subscriptions: map[uint64]*subscription{}}
	ctx, cancel := context.WithCancel(stream.Context())
	defer f.tasks.Wait()
	defer cancel()
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			f.closeCredit() // the subscriptions go on until what they have is spent
			f.tasks.Wait()
			return nil
		} else if err != nil {
			return err
		}
		if err := f.handle(ctx, request); err != nil {
			return toStatus(err)
		}
	}
}

func (f *fetchStream) handle(ctx context.Context, request *api.FetchStreamRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range request.GetCancel() {
		if sub := f.subscriptions[id]; sub != nil {
			sub.cancel()
		}
	}
	for _, wanted := range request.GetSubscribe() {
		if f.subscriptions[wanted.GetId()] != nil || len(f.subscriptions) >= maxSubscriptions {
			return errcode.New(errcode.Invalid, "subscription %d: a stream has at most %d, each with an id of its own", wanted.GetId(), maxSubscriptions)
		}
		f.subscribe(ctx, wanted)
	}
	for _, credit := range request.GetCredit() {
		if sub := f.subscriptions[credit.GetId()]; sub != nil {
			sub.add(credit.GetBytes())
		}
	}
	return nil
}

// subscribe needs the lock.
func (f *fetchStream) subscribe(ctx context.Context, wanted *api.Subscription) {
	sub := &subscription{request: *access.RequestOf(ctx), credited: make(chan struct{}, 1)}
	var free func()
	if err := f.chain.Begin(&sub.request, chain.Steps{
		Authorize: func() error { return authorize(&sub.request, wanted.GetFetch()) },
		Admit: func() (err error) {
			free, err = budget.TakeSlot(ctx)
			return err
		},
	}); err != nil {
		f.chain.End(&sub.request)
		f.fail(wanted.GetId(), err)
		return
	}
	ctx, sub.cancel = context.WithCancel(ctx)
	sub.add(wanted.GetCreditBytes())
	f.subscriptions[wanted.GetId()] = sub
	f.tasks.Go(func() {
		defer free()
		f.serve(ctx, wanted, sub)
	})
}

func (sub *subscription) add(bytes int64) {
	if bytes > 0 && sub.credit.Load() < maxCreditBytes {
		sub.credit.Add(min(bytes, maxCreditBytes))
		wait.Notify(sub.credited)
	}
}

func (f *fetchStream) closeCredit() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, sub := range f.subscriptions {
		close(sub.credited)
	}
}

func (f *fetchStream) serve(ctx context.Context, wanted *api.Subscription, sub *subscription) {
	defer sub.cancel()
	err := f.follow(ctx, wanted, sub)
	f.chain.End(&sub.request)
	if err != nil && ctx.Err() == nil {
		f.fail(wanted.GetId(), err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.subscriptions, wanted.GetId())
}

func (f *fetchStream) follow(ctx context.Context, wanted *api.Subscription, sub *subscription) error {
	cursor, err := f.service.Follow(ctx, wanted.GetFetch())
	for err == nil {
		if err = f.sendNext(ctx, wanted, cursor, sub); err != nil {
			break
		}
		for sub.credit.Load() <= 0 {
			select {
			case _, open := <-sub.credited:
				if !open {
					return nil
				}
			case <-ctx.Done():
				return nil
			}
		}
		err = cursor.Wait(ctx)
	}
	return err
}

func (f *fetchStream) sendNext(ctx context.Context, wanted *api.Subscription, cursor *served.Cursor, sub *subscription) error {
	cursor.Warm(ctx) // before it takes a turn and memory, which the stream's other partitions need
	if !takeSlot(ctx, f.turns) {
		return ctx.Err()
	}
	defer func() { <-f.turns }()
	var costBytes int64
	response, err := budget.Build(ctx, responseBytes(f.service, wanted.GetFetch()), func() (*rpccodec.Borrowed, error) {
		result, release, err := cursor.ReadLeased(ctx)
		if err != nil {
			return nil, err
		}
		costBytes = int64(proto.Size(result))
		response := &api.FetchStreamResponse{Id: wanted.GetId(), Outcome: &api.FetchStreamResponse_Result{Result: result}, CostBytes: costBytes}
		// The check comes after the read, so that nothing written after a revocation is sent.
		return &rpccodec.Borrowed{Message: response, Return: release}, authorize(&sub.request, wanted.GetFetch())
	})
	if err != nil {
		return err
	}
	sub.credit.Add(-costBytes)
	return f.send(response)
}

// fail ends a subscription. If the news cannot be sent, the stream has ended too.
func (f *fetchStream) fail(id uint64, err error) {
	_ = f.send(&api.FetchStreamResponse{Id: id, Outcome: &api.FetchStreamResponse_Error{Error: errcode.ToProto(err)}})
}

func (f *fetchStream) send(response proto.Message) error {
	f.sending.Lock()
	defer f.sending.Unlock()
	return f.stream.SendMsg(response)
}
