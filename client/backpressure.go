package client

import (
	"fmt"
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// This file is how a sendQueue waits for a group that its topic protects. The
// broker refuses the batch, which keeps its identity and is offered again. The
// others wait behind it, and fill the buffer until Enqueue blocks.

const (
	firstRefusalPause = 10 * time.Millisecond
	// maxRefusalPause is below stallAfter: a leader that refuses is not in question.
	maxRefusalPause = 320 * time.Millisecond
	// refusalLife is how long a refusal explains a wait. It spans the batches that get in between two.
	refusalLife = 2 * time.Second
	// batchesPerLag keeps a batch, which a partition takes whole, small beside protect.max.lag.
	batchesPerLag = 4
)

// backpressure is what a queue knows of being held back.
type backpressure struct {
	refusal   error // the latest
	refusedAt time.Time
	// refused is whether the last answer was a refusal. Until one is not, only the oldest batch is sent.
	refused bool
	backoff wait.Backoff
	// movedAt is the last acknowledgement. It is kept from a refusal until the queue is empty.
	movedAt time.Time
}

// batchRecordLimit returns how many records a batch may hold under a topic's protect.max.lag, which is 0 for none.
func batchRecordLimit(maxLag int64) int32 {
	if maxLag == 0 {
		return math.MaxInt32
	}
	return int32(min(max(maxLag/batchesPerLag, 1), math.MaxInt32))
}

func (q *sendQueue) holdBack(now time.Time, refusal error) {
	p := &q.backpressure
	if !p.refused {
		p.backoff = wait.Backoff{First: firstRefusalPause, Max: maxRefusalPause}
	}
	p.refusal, p.refusedAt, p.refused = refusal, now, true
	q.trouble, q.progressAt, q.retryAt = refusal, now, now.Add(p.backoff.Next())
}

func (p *backpressure) acknowledged(now time.Time) {
	if p.refusal != nil {
		p.refused, p.movedAt = false, now
	}
}

// cause returns the refusal that the queue is waiting out, or nil.
func (p *backpressure) cause(now time.Time) error {
	if now.Sub(p.refusedAt) > refusalLife {
		return nil
	}
	return p.refusal
}

// deadline returns when the oldest batch fails. A full buffer can take a slow group far
// longer than DeliveryTimeout, so a queue that is held back fails only if it stops moving.
func (q *sendQueue) deadline() time.Time {
	deadline := q.batches[0].deadline
	if extended := q.backpressure.movedAt.Add(q.producer.cfg.DeliveryTimeout); extended.After(deadline) {
		return extended
	}
	return deadline
}

// blameGroup adds to the error of a wait that was given up which group it was for, if any.
// That is the one which holds back q, or for a nil q any of the producer's queues.
func (p *Producer) blameGroup(err error, q *sendQueue) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for busy := range p.busyQueues() {
		if cause := busy.backpressure.cause(now); cause != nil && (q == nil || q == busy) {
			return fmt.Errorf("%w: %w", err, cause)
		}
	}
	return err
}
