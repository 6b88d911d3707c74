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
	f.goroutines.Go(func() {
		broke := runStream(ctx, f.client.brokers, address, pb.BrokerServiceClient.FetchStream, l.send, func(resp *pb.FetchStreamResponse) {
			emit(linkEvent{link: l, response: resp})
		})
		emit(linkEvent{link: l, broke: broke})
	})
	return l
}

func (l *fetchLink) post(req *pb.FetchStreamRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox = append(l.outbox, req)
	wait.Notify(l.posted)
}

// grant adds credit to the last request if that is unsent. A broker takes a request's credit after the rest of it.
func (l *fetchLink) grant(credit *pb.Credit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.outbox) == 0 {
		l.outbox = append(l.outbox, new(pb.FetchStreamRequest))
		wait.Notify(l.posted)
	}
	last := l.outbox[len(l.outbox)-1]
	last.Credit = append(last.Credit, credit)
}

// send ends when the stream does.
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
