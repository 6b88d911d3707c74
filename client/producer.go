package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Acks says when a record counts as written.
type Acks int

const (
	// AcksAll waits until a majority has synced the record. It is the only mode
	// that resolves a lost acknowledgement, and the only one that returns an offset.
	AcksAll Acks = iota
	// AcksLeader waits until the leader has synced the record. A failover can lose it.
	AcksLeader
	// AcksNone waits until the leader has queued the record.
	AcksNone
)

var wireAcks = map[Acks]pb.Acks{AcksAll: pb.Acks_ACKS_ALL, AcksLeader: pb.Acks_ACKS_LEADER, AcksNone: pb.Acks_ACKS_NONE}

// Compression names a codec. A batch that it would not shrink is sent as it is.
type Compression string

// The codecs.
const (
	NoCompression Compression = "none"
	Gzip          Compression = "gzip"
	Snappy        Compression = "snappy"
	LZ4           Compression = "lz4"
	Zstd          Compression = "zstd"
)

const (
	defaultBufferBytes = 32 << 20
	// producerRefresh is how soon a producer with no trouble notices new partitions and limits.
	producerRefresh = 5 * time.Second
)

var errProducerClosed = failure("the producer is closed", ErrClosed)

// ProducerConfig holds a producer's settings.
type ProducerConfig struct {
	Acks Acks
	// Guarantee, if it is [AtMostOnce], fails a record whose acknowledgement is
	// lost with [ErrOutcomeUnknown] rather than send it again. The others are
	// alike here: with AcksAll a retry is never stored twice.
	Guarantee Guarantee
	// Compression defaults to none.
	Compression Compression
	// Partitioner replaces the default choice of partition.
	Partitioner Partitioner
	// Linger holds a batch back for up to this long, to let it fill. Without it,
	// batches form only while an earlier one is on its way.
	Linger time.Duration
	// BufferBytes bounds the memory for unacknowledged records, give or take one
	// batch. The default is 32 MiB.
	BufferBytes int
	// DeliveryTimeout is how long the producer keeps trying a batch after its
	// first record was enqueued and Linger has passed. The default is the client's Timeout.
	// While a protected group slows a partition, it starts again with each batch that gets in.
	DeliveryTimeout time.Duration
	// StopOnFailure makes the first failure to deliver final: nothing more is
	// sent, so no partition holds a record from after one that it lacks. The
	// records that are held back fail with [ErrStopped].
	StopOnFailure bool
}

// Producer writes records to any topic. A partition stores them in the order in
// which they were enqueued, and never twice. It is safe for concurrent use.
type Producer struct {
	client        *Client
	cfg           ProducerConfig
	codec         batch.Codec
	router        *router
	transactional bool

	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup
	lookups    chan struct{}               // holds a token while a topic is being looked up
	lastTopic  atomic.Pointer[topicQueues] // spares most records a map lookup

	// mu also guards every topicQueues, sendQueue, pendingBatch and produceLink.
	mu        sync.Mutex
	topics    map[string]*topicQueues
	links     map[string]*produceLink // by address
	heldBytes int
	throttle  batchThrottle
	room      chan struct{} // closed to wake Enqueue; nil while it is not waiting
	headers   []batch.RecordHeader
	failures  failureLog
	closing   bool  // no more records are taken
	halted    error // why no more are sent
	txn       *Txn  // the latest, if the producer is transactional
}

// NewProducer returns a producer, which must be closed.
func (c *Client) NewProducer(cfg ProducerConfig) (*Producer, error) {
	return c.newProducer(cfg, false)
}

func (c *Client) newProducer(cfg ProducerConfig, transactional bool) (*Producer, error) {
	codec, knownCodec := batch.ParseCodec(string(cmp.Or(cfg.Compression, NoCompression)))
	_, knownAcks := wireAcks[cfg.Acks]
	switch {
	case c.life.Err() != nil:
		return nil, errClientClosed
	case !knownCodec:
		return nil, invalid("compression %q is not one of none, gzip, snappy, lz4 and zstd", cfg.Compression)
	case !knownAcks:
		return nil, invalid("acks %d is not one of AcksAll, AcksLeader and AcksNone", cfg.Acks)
	case cfg.Guarantee.check() != nil:
		return nil, cfg.Guarantee.check()
	case cfg.Guarantee == ExactlyOnce && cfg.Acks != AcksAll:
		return nil, invalid("exactly once needs AcksAll: a failover can lose what the weaker modes acknowledge")
	case cfg.Linger < 0 || cfg.BufferBytes < 0 || cfg.DeliveryTimeout < 0:
		return nil, invalid("Linger, BufferBytes and DeliveryTimeout cannot be negative")
	}
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, defaultBufferBytes)
	cfg.DeliveryTimeout = cmp.Or(cfg.DeliveryTimeout, c.timeout)

	p := &Producer{
		client: c, cfg: cfg, codec: codec, transactional: transactional, lookups: make(chan struct{}, 1),
		topics: map[string]*topicQueues{}, links: map[string]*produceLink{},
	}
	p.mu.Lock() // the timer may fire before it is stored
	p.throttle = batchThrottle{charged: map[*pendingBatch]charge{}, timer: time.AfterFunc(earlyTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.throttle.releaseOverdue()
	})}
	p.mu.Unlock()
	p.life, p.end = context.WithCancel(c.life)
	p.router = newRouter(c, p.reroute)
	p.goroutines.Go(func() {
		p.router.run(p.life, producerRefresh)
		p.abort(errProducerClosed)
	})
	return p, nil
}

// Send enqueues a record and waits for its acknowledgement.
func (p *Producer) Send(ctx context.Context, r Record) (Position, error) {
	ack, err := p.Enqueue(ctx, r)
	if err != nil {
		return Position{}, err
	}
	return ack.Wait(ctx)
}

// Flush sends what was enqueued before the call, and waits for the outcome. It
// returns the first failure that no Wait, Send or Flush has returned yet. If ctx
// ends first, the error matches [ErrOutcomeUnknown] and the records stay on their way.
func (p *Producer) Flush(ctx context.Context) error {
	var outstanding []*outcome
	p.mu.Lock()
	for q := range p.busyQueues() {
		for _, b := range q.batches {
			outstanding = append(outstanding, b.outcome)
		}
		q.seal()
		q.advance()
	}
	p.mu.Unlock()

	for _, o := range outstanding {
		if err := o.wait(ctx); err != nil {
			return p.blameGroup(err, nil)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failures.take()
}

// Close takes no more records, flushes and stops the producer. If ctx ends
// first, the remaining records fail.
func (p *Producer) Close(ctx context.Context) error {
	p.mu.Lock()
	p.closing = true
	p.wakeEnqueuers()
	p.mu.Unlock()

	err := p.Flush(ctx)
	p.end()
	p.goroutines.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	switch late := p.failures.take(); {
	case late == nil:
		return err
	case err == nil:
		return late
	default:
		return fmt.Errorf("%w; %w", err, late)
	}
}

// abort fails every record that is left.
func (p *Producer) abort(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.halt(cause)
	for q := range p.busyQueues() {
		q.abandon(cause)
		q.advance()
	}
}

// halt stops all sending. Each queue fails its records once it has none in flight.
func (p *Producer) halt(cause error) {
	if p.halted != nil {
		return
	}
	p.halted = cause
	p.wakeEnqueuers()
	for q := range p.busyQueues() {
		q.timer.Reset(0) // not advance, which may be the caller
	}
}

// reroute takes the router's news to the queues.
func (p *Producer) reroute() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, t := range p.topics {
		t.route.Store(p.router.route(name))
	}
	for q := range p.busyQueues() {
		q.retryAt = time.Time{}
		q.advance()
	}
}

func (p *Producer) busyQueues() iter.Seq[*sendQueue] {
	return func(yield func(*sendQueue) bool) {
		for _, t := range p.topics {
			for _, q := range t.queues {
				if q != nil && len(q.batches) > 0 && !yield(q) {
					return
				}
			}
		}
	}
}
