package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	// jetMaxFlow is the most messages that a server acknowledges at a time.
	jetMaxFlow = 500
	// jetResend is how long send waits before it tries again, and so the error of a failover's time.
	jetResend = 100 * time.Millisecond
)

// jetProducer enqueues with fast-ingest batches, JetStream's quickest way to
// publish with acknowledgements: one covers hundreds of messages. A gap fails the
// batch, so the messages need no Nats-Msg-Id, and the server keeps no table of them.
// That is less than idempotence, since a failed batch cannot be sent again safely.
type jetProducer struct {
	topic   topic
	links   links
	streams []jetPartition
	value   []byte
	failure atomic.Pointer[error] // The first that a server reports by itself.
}

type jetPartition struct {
	name   string
	leader jetstream.JetStream
	batch  jetstreamext.FastPublisher // Nil after a flush.
}

func (d *jetDriver) newProducer(ctx context.Context, t topic, _ tuning) (producer, error) {
	infos, err := d.describe(ctx, t)
	if err != nil {
		return nil, err
	}
	p := &jetProducer{topic: t}
	if p.links, err = dialAll(d.addrs); err != nil {
		return nil, err
	}
	for _, info := range infos {
		p.streams = append(p.streams, jetPartition{name: info.Config.Name, leader: p.links[leaderOf(info)-1]})
	}
	return p, nil
}

// newBatch gives a stream its share of the bytes in flight.
func (p *jetProducer) newBatch(js jetstream.JetStream) (jetstreamext.FastPublisher, error) {
	window := inFlightBytes / p.topic.recordBytes / p.topic.partitions
	flow := min(jetMaxFlow, window/2)
	return jetstreamext.NewFastPublisher(js,
		jetstreamext.FastPublishFlowControl{Flow: uint16(flow), MaxOutstandingAcks: uint16((window + flow - 1) / flow), AckTimeout: patience},
		jetstreamext.WithFastPublisherErrorHandler(func(err error) { p.failure.CompareAndSwap(nil, &err) }))
}

func (p *jetProducer) enqueue(ctx context.Context, n int64) (err error) {
	s := &p.streams[p.topic.partitionOf(n)]
	if s.batch == nil {
		if s.batch, err = p.newBatch(s.leader); err != nil {
			return err
		}
	}
	p.value = p.topic.value(p.value, n)
	if _, err := s.batch.Add(s.name, p.value); err != nil {
		return p.explain(err)
	}
	return ctx.Err()
}

func (p *jetProducer) flush(ctx context.Context) error {
	return p.explain(inParallel(len(p.streams), func(partition int) (err error) {
		if s := &p.streams[partition]; s.batch != nil {
			_, err = s.batch.Close(ctx)
			s.batch = nil
		}
		return err
	}))
}

// explain prefers what a server reported to err, which may only follow from it.
func (p *jetProducer) explain(err error) error {
	if cause := p.failure.Load(); cause != nil {
		return fmt.Errorf("a batch failed: %w", *cause)
	}
	return err
}

// send is a plain publish, with the id that makes it safe to repeat.
func (p *jetProducer) send(ctx context.Context, n int64) error {
	s := p.streams[p.topic.partitionOf(n)]
	p.value = p.topic.value(p.value, n)
	return persist(ctx, "an acknowledgement", jetResend, func(ctx context.Context) error {
		_, err := s.leader.Publish(ctx, s.name, p.value, jetstream.WithMsgID(strconv.FormatInt(n, 10)), jetstream.WithRetryAttempts(0))
		return err
	})
}

func (p *jetProducer) close() { p.links.close() }
