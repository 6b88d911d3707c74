package client

import (
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// maxInFlight is how many of a producer's batches a partition remembers. It
	// is counted from the oldest batch without an outcome, which may need a retry.
	maxInFlight = 5
	// stallAfter is how long a partition may make no progress before its leader is in question.
	stallAfter = 500 * time.Millisecond
	stallCheck = 100 * time.Millisecond
)

// sendQueue delivers the batches of one partition in order. Whatever happens to
// it is followed by advance, which decides what comes next.
type sendQueue struct {
	TopicPartition
	producer *Producer
	parent   *topicQueues
	timer    *time.Timer // calls advance

	batches        []*pendingBatch // oldest first; only the last can be open
	seals          uint64
	lastBatchBytes int            // a guess at the size of the next
	next           batch.Producer // the identity for the next new batch

	inFlight   int
	link       *produceLink // carries every attempt in flight
	offeredTo  *produceLink // will ask for the next batch
	progressAt time.Time
	// recovering stops sending after a failed attempt, until the rest have come back.
	recovering bool
	retryAt    time.Time
	trouble    error // the last thing to go wrong since the last success
	// refusals counts the rounds since then that a broker has answered as unavailable.
	refusals     int
	backpressure backpressure
}

func newSendQueue(t *topicQueues, partition int32) *sendQueue {
	q := &sendQueue{TopicPartition: TopicPartition{t.name, partition}, producer: t.producer, parent: t, next: batch.NoProducer}
	if q.idempotent() {
		q.next = newIdentity()
	}
	q.timer = time.AfterFunc(math.MaxInt64, func() {
		q.producer.mu.Lock()
		defer q.producer.mu.Unlock()
		q.advance()
	})
	q.timer.Stop()
	return q
}

func (q *sendQueue) idempotent() bool { return q.producer.cfg.Acks == AcksAll }

func (q *sendQueue) leader() string { return q.parent.route.Load().leaderOf(q.Partition) }

// open returns the batch that is taking records, or nil.
func (q *sendQueue) open() *pendingBatch {
	if n := len(q.batches); n > 0 && !q.batches[n-1].sealed {
		return q.batches[n-1]
	}
	return nil
}

func (q *sendQueue) begin() *pendingBatch {
	readyAt := time.Now().Add(q.producer.cfg.Linger)
	b := &pendingBatch{
		queue: q, outcome: &outcome{queue: q, done: make(chan struct{})},
		readyAt: readyAt, deadline: readyAt.Add(q.producer.cfg.DeliveryTimeout),
	}
	if len(q.batches) == 0 {
		q.progressAt = readyAt
	}
	q.batches = append(q.batches, b)
	return b
}

func (q *sendQueue) seal() {
	if b := q.open(); b != nil {
		b.sealed = true
		q.seals++
		q.lastBatchBytes = b.builder.Size()
		q.endLinger(b)
	}
}

func (q *sendQueue) stopLingering() {
	if b := q.open(); b != nil {
		q.endLinger(b)
		q.advance()
	}
}

// endLinger ends the lingering of b, and starts the clocks that were waiting for that.
func (q *sendQueue) endLinger(b *pendingBatch) {
	if now := time.Now(); now.Before(b.readyAt) {
		b.readyAt, b.deadline = now, now.Add(q.producer.cfg.DeliveryTimeout)
		if now.Before(q.progressAt) {
			q.progressAt = now
		}
	}
}

func (q *sendQueue) advance() {
	now := time.Now()
	q.dropFinished()
	if q.inFlight > 0 {
		q.abandonIfOverdue(now)
	}
	if q.inFlight == 0 {
		q.recover(now)
		q.expire(now)
	}
	if len(q.batches) == 0 {
		q.timer.Stop()
		q.backpressure = backpressure{}
		return
	}
	if address := q.leader(); address == "" || q.stalled(now) {
		q.producer.router.refreshSoon()
	}
	if q.sendable(now) != nil {
		q.producer.link(q.leader()).offer(q)
	}
	q.timer.Reset(q.nextAlarm(now).Sub(now))
}

func (q *sendQueue) dropFinished() {
	for len(q.batches) > 0 && q.batches[0].finished {
		q.batches[0] = nil
		q.batches = q.batches[1:]
	}
}

func (q *sendQueue) stalled(now time.Time) bool { return now.Sub(q.progressAt) >= stallAfter }

// nextAlarm returns when the mere passing of time could next change something.
func (q *sendQueue) nextAlarm(now time.Time) time.Time {
	alarm := q.progressAt.Add(stallAfter)
	if q.stalled(now) || q.leader() == "" {
		alarm = now.Add(stallCheck)
	}
	for _, t := range []time.Time{q.deadline(), q.batches[len(q.batches)-1].readyAt, q.retryAt} {
		if t.After(now) && t.Before(alarm) {
			alarm = t
		}
	}
	return alarm
}

// sendable returns the batch that may be sent now, or nil.
func (q *sendQueue) sendable(now time.Time) *pendingBatch {
	address := q.leader()
	if q.producer.halted != nil || q.recovering || now.Before(q.retryAt) || address == "" ||
		(q.inFlight > 0 && q.link.address != address) || (q.producer.txn != nil && q.producer.txn.addingPartitions) {
		return nil
	}
	window := maxInFlight
	if !q.idempotent() {
		window = 1 // nothing else keeps a batch from overtaking one that was refused
	} else if q.backpressure.refused || q.refusals > quickRefusals {
		window = 1 // the others would only be refused too
	}
	for _, b := range q.batches[:min(window, len(q.batches))] {
		if b.finished || b.requestID != 0 {
			continue
		}
		if b.sealed || (q.inFlight == 0 && !now.Before(b.readyAt) && q.producer.throttle.admits(b)) {
			return b
		}
	}
	return nil
}

// take puts the next batch in flight on l, and returns it with its request, which
// lacks only the data. It returns nil if there is nothing for l to send.
func (q *sendQueue) take(l *produceLink, requestID uint64) (*pendingBatch, *pb.ProduceRequest) {
	now := time.Now()
	b := q.sendable(now)
	if b == nil || q.leader() != l.address {
		return nil, nil
	}
	if !b.sealed {
		q.seal()
		q.lastBatchBytes = 0 // room that may not be needed would be kept from other partitions
	}
	if b.identity == (batch.Producer{}) {
		b.identity, b.firstSent = q.next, now
		if q.idempotent() {
			q.next.Sequence = (q.next.Sequence + b.count) & math.MaxInt32
		}
	}
	b.requestID, b.sentFirst = requestID, b == q.batches[0]
	b.attempts++
	q.inFlight++
	q.link = l

	req := &pb.ProduceRequest{Topic: q.Topic, TopicId: q.parent.route.Load().id, Partition: q.Partition, Acks: wireAcks[q.producer.cfg.Acks]}
	if tx := q.producer.txn; tx != nil {
		req.TransactionalId = tx.ref.GetTransactionalId()
	}
	if b.inDoubt {
		req.RetryAgeMs = b.retryAge(now).Milliseconds()
	}
	return b, req
}

// acknowledged ends an attempt that succeeded.
func (q *sendQueue) acknowledged(b *pendingBatch, resp *pb.ProduceResponse) {
	q.endAttempt(b)
	q.progressAt, q.trouble, q.refusals = time.Now(), nil, 0
	q.backpressure.acknowledged(q.progressAt)
	b.outcome.first = Position{Topic: q.Topic, Partition: q.Partition, Offset: -1}
	if resp.Offset != nil {
		b.outcome.first.Offset, b.outcome.first.AppendTime = resp.GetOffset(), time.UnixMilli(resp.GetAppendTimeMs())
	}
	if b.attempts == 1 {
		// The answer shows that the only link to have had the data is done with it.
		recycleBuffer(b.data)
	}
	q.finish(b)
}

func (q *sendQueue) endAttempt(b *pendingBatch) {
	delete(q.link.inFlight, b.requestID)
	b.requestID = 0
	q.inFlight--
	q.producer.throttle.release(b)
}

func (q *sendQueue) finish(b *pendingBatch) {
	b.finished = true
	close(b.outcome.done)
	q.producer.throttle.release(b)
	q.producer.heldBytes -= b.heldBytes
	q.producer.wakeEnqueuers()
}
