package client

import (
	"context"
	"fmt"
	"sync"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// fetchLink is one FetchStream. It only moves messages; its fetcher decides.
type fetchLink struct {
	address string
	silence error // describes a subscription that has had no answer yet
	stop    context.CancelFunc
	cursors map[uint64]*cursor // by subscription id; guarded by the fetcher's lock

	mu sync.Mutex
	// outbox keeps a stuck broker from blocking the fetcher. It grows only with
	// the broker's own responses and with changes of assignment or leader.
	outbox []*pb.FetchStreamRequest
	posted chan struct{}
}

// linkEvent is a response or, as a link's last event, the reason that it broke.
type linkEvent struct {
	link     *fetchLink
	response *pb.FetchStreamResponse
	broke    error
}

// link returns the link to a broker, and starts it if need be.
func (f *fetcher) link(address string) *fetchLink {
	if l := f.links[address]; l != nil {
		return l
	}
	ctx, stop := context.WithCancel(f.life)
	l := &fetchLink{
		address: address, silence: fmt.Errorf("broker %s did not answer", address), stop: stop,
		cursors: map[uint64]*cursor{}, posted: make(chan struct{}, 1),
	}
	f.links[address] = l
	emit := func(e linkEvent) {
		select {
		case f.events <- e:
		case <-ctx.Done():
		}
	}
	f.goroutines.Go(func() { emit(linkEvent{link: l, broke: l.run(ctx, f.client.brokers, emit)}) })
	return l
}

func (l *fetchLink) post(req *pb.FetchStreamRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox = append(l.outbox, req)
	wait.Notify(l.posted)
}

func (l *fetchLink) run(ctx context.Context, brokers *brokerPool, emit func(linkEvent)) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	broker, err := brokers.get(l.address)
	if err != nil {
		return err
	}
	stream, err := broker.FetchStream(ctx)
	if err != nil {
		return err
	}
	sender.Go(func() { l.send(ctx, stream) })
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		emit(linkEvent{link: l, response: resp})
	}
}

// send ends when the stream does, and leaves it to run to say why.
func (l *fetchLink) send(ctx context.Context, stream pb.BrokerService_FetchStreamClient) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.posted:
		}
		l.mu.Lock()
		requests := l.outbox
		l.outbox = nil
		l.mu.Unlock()
		for _, req := range requests {
			if stream.Send(req) != nil {
				return
			}
		}
	}
}
