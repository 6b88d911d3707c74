package client

import (
	"context"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// recheckTimeout bounds the look at fresh metadata that precedes a refusal.
const recheckTimeout = time.Second

// Enqueue copies a record into the buffer, from where it is sent in the
// background. It blocks while the buffer is full, and to look up a topic for its
// first record. After an error, the record was not enqueued.
func (p *Producer) Enqueue(ctx context.Context, r Record) (Ack, error) {
	noteServiceCall(ctx)
	return p.enqueue(ctx, r, nil)
}

// enqueue adds r to tx, which is nil unless the producer is transactional.
func (p *Producer) enqueue(ctx context.Context, r Record, tx *Txn) (Ack, error) {
	if err := ctx.Err(); err != nil {
		return Ack{}, err
	}
	t, err := p.topic(ctx, r.Topic)
	if err != nil {
		return Ack{}, err
	}
	partition, err := p.place(t.route.Load(), &r)
	if err != nil {
		// The limit or the number of partitions may just have been raised.
		p.recheck(ctx, t)
		if partition, err = p.place(t.route.Load(), &r); err != nil {
			return Ack{}, err
		}
	}
	if r.EventTime.IsZero() {
		r.EventTime = time.Now()
	}
	for {
		ack, room, err := p.tryAppend(t, partition, &r, tx)
		if room == nil {
			return ack, err
		}
		select {
		case <-room:
		case <-ctx.Done():
			return Ack{}, p.blameGroup(fmt.Errorf("wait for room in the producer's buffer: %w", ctx.Err()), nil)
		}
	}
}

// topic returns the queues of a topic, which it looks up on first use.
func (p *Producer) topic(ctx context.Context, name string) (*topicQueues, error) {
	if t := p.lastTopic.Load(); t != nil && t.name == name {
		return t, nil
	}
	if t, err := p.knownTopic(name); t != nil || err != nil {
		return t, err
	}

	ctx, cancel := p.client.bound(ctx)
	defer cancel()
	select {
	case p.lookups <- struct{}{}:
		defer func() { <-p.lookups }()
	case <-ctx.Done():
		return nil, failure(fmt.Sprintf("look up topic %q: %v", name, ctx.Err()), ErrUnavailable, ctx.Err())
	}
	if t, err := p.knownTopic(name); t != nil || err != nil {
		return t, err
	}
	if _, err := p.router.lookup(ctx, name); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics[name] = newTopicQueues(p, p.router.route(name))
	return p.topics[name], nil
}

func (p *Producer) knownTopic(name string) (*topicQueues, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[name]
	p.lastTopic.Store(t)
	return t, p.refusal()
}

func (p *Producer) recheck(ctx context.Context, t *topicQueues) {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	// If this fails, the route that is already known decides.
	if _, err := p.router.lookup(ctx, t.name); err == nil {
		p.reroute()
	}
}

// refusal returns why the producer takes no records, or nil.
func (p *Producer) refusal() error {
	if p.closing {
		return errProducerClosed
	}
	return p.halted
}

// place checks that a topic can take r, and returns its partition or AnyPartition.
func (p *Producer) place(route *route, r *Record) (int32, error) {
	if route.gone != nil {
		return 0, route.gone
	}
	if err := checkSize(route, r); err != nil {
		return 0, err
	}
	count := len(route.leaders)
	partition := AnyPartition
	if p.cfg.Partitioner != nil {
		partition = p.cfg.Partitioner(*r, count)
	}
	switch {
	case partition < AnyPartition || int(partition) >= count:
		return 0, noSuchPartition(route.topic, partition, count)
	case partition == AnyPartition && r.Key != nil:
		return PartitionForKey(r.Key, count), nil
	}
	return partition, nil
}

func checkSize(route *route, r *Record) error {
	if len(r.Headers) > batch.MaxHeaders {
		return failure(fmt.Sprintf("the record has %d headers, over the limit of %d", len(r.Headers), batch.MaxHeaders), ErrTooLarge)
	}
	size, with := r.payloadBytes(), ""
	if size <= route.maxMessageBytes {
		if len(r.Headers) == 0 {
			return nil
		}
		// Very many headers can outgrow the allowance for framing.
		var empty batch.Builder
		var few [16]batch.RecordHeader
		size, with = empty.SizeWith(toBatchRecord(r, few[:0])), " with the framing of its headers"
		if size <= route.maxMessageBytes+batch.FramingBytes {
			return nil
		}
	}
	return failure(fmt.Sprintf("the record is %d bytes%s, over the limit of %d that max.message.bytes sets for topic %q",
		size, with, route.maxMessageBytes, route.topic), ErrTooLarge)
}

// toBatchRecord converts r, and puts its headers in the empty slice scratch.
func toBatchRecord(r *Record, scratch []batch.RecordHeader) batch.Record {
	for _, h := range r.Headers {
		scratch = append(scratch, batch.RecordHeader(h))
	}
	return batch.Record{TimeMs: r.EventTime.UnixMilli(), Key: r.Key, Value: r.Value, Headers: scratch}
}

// tryAppend adds r to a batch or, if the buffer is full, returns a channel that
// is closed when it is worth trying again.
func (p *Producer) tryAppend(t *topicQueues, partition int32, r *Record, tx *Txn) (ack Ack, room <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if tx != nil && tx.over {
		return Ack{}, nil, errTxnOver
	}
	if err := p.refusal(); err != nil {
		return Ack{}, nil, err
	}
	record := toBatchRecord(r, p.headers[:0])
	p.headers = record.Headers
	defer clear(p.headers)

	q, b, size := t.batchFor(partition, record)
	isNew := b == nil
	if isNew || size > b.builder.Cap() {
		// Any record is let in while there is some room, so size cannot starve it.
		if p.heldBytes >= p.cfg.BufferBytes {
			return Ack{}, p.waitForRoom(), nil
		}
		if isNew {
			b, size = q.begin(), max(size, q.lastBatchBytes)
		}
		p.heldBytes += b.grow(size)
	}
	b.builder.Add(record)
	ack = Ack{b.outcome, b.count}
	b.count++
	if isNew {
		if tx != nil {
			tx.writesTo(q)
		}
		q.advance()
	}
	return ack, nil, nil
}

func (p *Producer) waitForRoom() <-chan struct{} {
	if p.room == nil {
		p.room = make(chan struct{})
		if p.cfg.Linger > 0 {
			// Lingering would only hold on to the memory that is wanted.
			for q := range p.busyQueues() {
				q.stopLingering()
			}
		}
	}
	return p.room
}

func (p *Producer) wakeEnqueuers() {
	if p.room != nil {
		close(p.room)
		p.room = nil
	}
}
