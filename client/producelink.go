package client

import (
	"context"
	"errors"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// produceLink is one ProduceStream. It pulls batches from the queues only as
// fast as the stream takes them, so they go on filling until the last moment.
// A link that breaks is replaced by the next queue that needs one.
type produceLink struct {
	producer *Producer
	address  string
	wake     chan struct{}

	ready    []*sendQueue // served in turn, one batch each
	inFlight map[uint64]*pendingBatch
	lastID   uint64
}

// link returns the link to a broker, and starts it if need be.
func (p *Producer) link(address string) *produceLink {
	l := p.links[address]
	if l == nil {
		l = &produceLink{producer: p, address: address, wake: make(chan struct{}, 1), inFlight: map[uint64]*pendingBatch{}}
		p.links[address] = l
		p.goroutines.Go(func() {
			l.broke(runStream(p.life, p.client.brokers, address, pb.BrokerServiceClient.ProduceStream, l.send, l.answered))
		})
	}
	return l
}

// offer tells the link that q has a batch for it.
func (l *produceLink) offer(q *sendQueue) {
	if q.offeredTo != l {
		q.offeredTo = l
		l.ready = append(l.ready, q)
		wait.Notify(l.wake)
	}
}

// send ends when the stream does.
func (l *produceLink) send(ctx context.Context, stream pb.BrokerService_ProduceStreamClient) {
	for ctx.Err() == nil {
		b, identity, req := l.next()
		if b == nil {
			select {
			case <-l.wake:
			case <-ctx.Done():
			}
			continue
		}
		req.Produce.Batch = b.encoded(l.producer, identity)
		if stream.Send(req) != nil {
			return
		}
	}
}

func (l *produceLink) next() (*pendingBatch, batch.Producer, *pb.ProduceStreamRequest) {
	l.producer.mu.Lock()
	defer l.producer.mu.Unlock()
	for len(l.ready) > 0 {
		q := l.ready[0]
		l.ready = l.ready[1:]
		if q.offeredTo != l {
			continue
		}
		q.offeredTo = nil
		l.lastID++
		if b, req := q.take(l, l.lastID); b != nil {
			l.inFlight[l.lastID] = b
			identity := b.identity
			q.advance()
			return b, identity, &pb.ProduceStreamRequest{Id: l.lastID, Produce: req}
		}
	}
	return nil, batch.Producer{}, nil
}

func (l *produceLink) answered(resp *pb.ProduceStreamResponse) {
	l.producer.mu.Lock()
	defer l.producer.mu.Unlock()
	b := l.inFlight[resp.GetId()]
	if b == nil {
		return // abandoned
	}
	if result := resp.GetResult(); result != nil {
		b.queue.acknowledged(b, result)
	} else {
		err := &brokerError{resp.GetError()}
		b.queue.attemptFailed(b, err, errors.Is(err, ErrOutcomeUnknown) || codeOf(err) == pb.ErrorCode_ERROR_CODE_UNSPECIFIED)
	}
	b.queue.advance()
}

// broke hands the link's work back to the queues.
func (l *produceLink) broke(err error) {
	p, cause := l.producer, streamBroke(l.address, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		cause = errProducerClosed
		p.halt(cause)
	} else if errors.Is(cause, ErrUnauthenticated) {
		p.halt(cause) // its password cannot change
	}
	delete(p.links, l.address)
	for q := range p.busyQueues() {
		carried := q.inFlight > 0 && q.link == l
		if carried {
			q.abandon(cause)
		}
		if q.offeredTo == l {
			q.offeredTo = nil
			q.backOff(time.Now(), cause)
		} else if !carried {
			continue
		}
		q.advance()
	}
}
