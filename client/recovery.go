package client

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// This file is how a sendQueue deals with failure. Two rules keep records from
// being stored twice or out of order:
//
//  1. A batch in doubt is resent under its own identity or not at all.
//  2. The identity changes only while nothing is in flight.
//
// In a transaction it does not change at all: the first failure halts the producer.

func newIdentity() batch.Producer {
	return batch.Producer{ID: 1 + rand.Int64N(math.MaxInt64)}
}

// attemptFailed ends an attempt that was refused, or whose outcome is unknown.
func (q *sendQueue) attemptFailed(b *pendingBatch, cause error, unknown bool) {
	q.endAttempt(b)
	b.lastErr = cause
	b.inDoubt = b.inDoubt || unknown
	q.recovering = true
}

// abandon stops waiting for the attempts in flight.
func (q *sendQueue) abandon(cause error) {
	for _, b := range q.batches[:min(maxInFlight, len(q.batches))] {
		if b.requestID != 0 {
			q.attemptFailed(b, cause, true)
		}
	}
}

// abandonIfOverdue gives a deposed leader a moment to answer, because a
// definite answer is worth more than a quick retry.
func (q *sendQueue) abandonIfOverdue(now time.Time) {
	deadline := q.deadline()
	if q.backpressure.cause(now) != nil || (q.trouble != nil && !q.batches[0].inDoubt) {
		deadline = deadline.Add(stallAfter) // this leader answers, most likely with another refusal
	}
	if !now.Before(deadline) || (q.stalled(now) && q.leader() != q.link.address) {
		q.abandon(failure(fmt.Sprintf("broker %s did not answer", q.link.address), ErrUnavailable))
	}
}

// recover acts on a round of failed attempts. Only the oldest batch's error
// counts: the others may have been refused just for following it, and will have
// their turn.
func (q *sendQueue) recover(now time.Time) {
	if !q.recovering {
		return
	}
	q.recovering = false
	head := q.batches[0]
	lastErr := head.lastErr
	var doubt error
	for _, b := range q.batches[:min(maxInFlight, len(q.batches))] {
		if b.inDoubt && doubt == nil {
			doubt = b.lastErr
		}
		b.lastErr = nil
	}

	code := codeOf(lastErr)
	outOfStep := code == pb.ErrorCode_ERROR_CODE_OUT_OF_ORDER_SEQUENCE || code == pb.ErrorCode_ERROR_CODE_UNKNOWN_PRODUCER
	switch {
	case lastErr == nil, q.producer.halted != nil: // nothing to act on, or expire will
	case head.inDoubt && !q.idempotent():
		q.fail(head, lastErr)
	case doubt != nil && q.producer.cfg.Guarantee == AtMostOnce:
		q.renewIdentity(doubt)
		q.backOff(now, doubt)
	case errors.Is(lastErr, ErrGroupBehind):
		q.holdBack(now, lastErr)
	case transient(lastErr), notFound(lastErr), outOfStep && !head.sentFirst, head.inDoubt && errors.Is(lastErr, ErrDiskFull):
		q.backOff(now, lastErr)
	case code == pb.ErrorCode_ERROR_CODE_UNKNOWN_PRODUCER && !q.producer.transactional:
		q.renewIdentity(lastErr)
		q.backOff(now, lastErr)
	default:
		q.fail(head, lastErr)
		q.renewIdentity(errEarlierBatch)
	}
	q.dropFinished()
}

var errEarlierBatch = errors.New("an earlier batch failed before this one was acknowledged")

// A broker that goes on refusing is offered one batch at a time, and less often. Receiving
// them would take the CPU from its cure, such as the uploads that make room on its disk.
const (
	quickRefusals    = 4
	refusalDoublings = 3
)

func (q *sendQueue) backOff(now time.Time, cause error) {
	pause := retryPause
	if codeOf(cause) == pb.ErrorCode_ERROR_CODE_UNAVAILABLE {
		q.refusals++
		pause <<= min(max(q.refusals-quickRefusals, 0), refusalDoublings)
	}
	q.trouble, q.retryAt = cause, now.Add(pause)
	q.producer.router.refreshSoon()
}

// expire fails the batches that cannot be delivered any more.
func (q *sendQueue) expire(now time.Time) {
	for len(q.batches) > 0 {
		head := q.batches[0]
		cause := q.producer.halted
		if gone := q.parent.route.Load().gone; cause == nil && gone != nil {
			cause = gone
		}
		if cause == nil && !now.Before(q.deadline()) {
			cause = q.timedOut(now)
		}
		if cause == nil {
			return
		}
		q.fail(head, cause)
		if head.identity != (batch.Producer{}) {
			q.renewIdentity(cause)
		}
		q.dropFinished()
	}
}

// timedOut quotes the last trouble without wrapping it, since its kind may not apply to this batch.
func (q *sendQueue) timedOut(now time.Time) error {
	why, kind := "", ErrUnavailable
	switch refusal := q.backpressure.cause(now); {
	case refusal != nil:
		why, kind = refusal.Error(), ErrGroupBehind
	case q.trouble != nil:
		why = q.trouble.Error()
	case q.leader() == "":
		why = "the partition has no leader"
	default:
		why = fmt.Sprintf("broker %s did not answer", q.leader())
	}
	return failure(fmt.Sprintf("not acknowledged within %v: %s", q.producer.cfg.DeliveryTimeout, why), kind)
}

// renewIdentity starts the sequence again, after a gap in it or because the
// partition has forgotten it. Batches in doubt cannot follow, and fail. The new
// identity is a later epoch, which makes the partition refuse any stray copy of
// an old batch rather than store it after a newer one.
func (q *sendQueue) renewIdentity(cause error) {
	if !q.idempotent() {
		return
	}
	for _, b := range q.batches[:min(maxInFlight, len(q.batches))] {
		if b.inDoubt && !b.finished {
			q.fail(b, cause)
		}
		b.identity = batch.Producer{}
	}
	if q.next.Epoch == math.MaxInt16 {
		q.next = newIdentity()
	} else {
		q.next = batch.Producer{ID: q.next.ID, Epoch: q.next.Epoch + 1}
	}
}

// fail gives a batch that is not in flight its final error.
func (q *sendQueue) fail(b *pendingBatch, cause error) {
	if !b.sealed {
		q.seal()
	}
	if b.inDoubt {
		cause = unknownOutcome(cause)
	}
	o, p := b.outcome, q.producer
	o.err, o.seen, o.unseen = q.wrap(cause), make([]bool, b.count), int(b.count)
	p.failures.add(o)
	if p.txn != nil && p.txn.abortCause == nil {
		p.txn.abortCause = o.err
	}
	if p.cfg.StopOnFailure && p.halted == nil {
		kinds := []error{ErrStopped}
		if errors.Is(o.err, ErrGroupBehind) {
			kinds = append(kinds, ErrGroupBehind)
		}
		p.halt(failure("the producer stopped at an earlier failure: "+o.err.Error(), kinds...))
	}
	q.finish(b)
}
