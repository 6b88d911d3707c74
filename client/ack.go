package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Position says where a record was written.
type Position struct {
	Topic     string
	Partition int32
	// Offset is -1, and AppendTime zero, unless the producer uses [AcksAll].
	Offset     int64
	AppendTime time.Time
}

// Ack is the coming outcome of one enqueued record. It is a small value, and
// need not be waited on: [Producer.Flush] reports failures too.
type Ack struct {
	outcome *outcome
	index   int32 // in the batch
}

// Done is closed once Wait would not block.
func (a Ack) Done() <-chan struct{} { return a.outcome.done }

// Wait returns where the record was written. If ctx ends first, the error
// matches [ErrOutcomeUnknown]: the record stays on its way, and Wait can be
// called again.
func (a Ack) Wait(ctx context.Context) (Position, error) {
	noteServiceCall(ctx)
	o := a.outcome
	if err := o.wait(ctx); err != nil {
		return Position{}, o.queue.producer.blameGroup(err, o.queue)
	}
	if o.err != nil {
		o.markSeen(a.index)
		return Position{}, o.err
	}
	position := o.first
	if position.Offset >= 0 {
		position.Offset += int64(a.index)
	}
	return position, nil
}

// outcome is what became of a batch. Its records share it.
type outcome struct {
	queue *sendQueue
	done  chan struct{}
	// These are set before done is closed.
	first Position
	err   error

	mu     sync.Mutex
	seen   []bool // after a failure: the records whose Wait has returned it
	unseen int
}

func (o *outcome) wait(ctx context.Context) error {
	select {
	case <-o.done: // an outcome wins over a context that has ended
		return nil
	default:
	}
	select {
	case <-o.done:
		return nil
	case <-ctx.Done():
		return unknownOutcome(fmt.Errorf("stopped waiting for the acknowledgement: %w", ctx.Err()))
	}
}

func (o *outcome) markSeen(index int32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.seen[index] {
		o.seen[index] = true
		o.unseen--
	}
}

func (o *outcome) unseenRecords() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unseen
}

const maxLoggedFailures = 1024

// failureLog remembers failed batches until a caller has been told of them.
type failureLog struct {
	outcomes []*outcome
	// Failures that did not fit count as unseen: better reported twice than never.
	overflow        error
	overflowRecords int
}

func (l *failureLog) add(o *outcome) {
	if len(l.outcomes) == maxLoggedFailures {
		l.outcomes = slices.DeleteFunc(l.outcomes, func(o *outcome) bool { return o.unseenRecords() == 0 })
	}
	if len(l.outcomes) < maxLoggedFailures {
		l.outcomes = append(l.outcomes, o)
		return
	}
	l.overflow = graver(l.overflow, o.err)
	l.overflowRecords += o.unseenRecords()
}

// take returns the first unseen failure, and empties the log.
func (l *failureLog) take() (err error) {
	records := l.overflowRecords
	for _, o := range l.outcomes {
		if n := o.unseenRecords(); n > 0 {
			err = graver(err, o.err)
			records += n
		}
	}
	err = graver(err, l.overflow)
	*l = failureLog{}
	if records > 1 {
		return fmt.Errorf("%d records failed: %w", records, err)
	}
	return err
}

// graver returns the first error, widened if only the second has an unknown
// outcome, so that a summary never claims that nothing was written.
func graver(first, second error) error {
	switch {
	case first == nil:
		return second
	case errors.Is(second, ErrOutcomeUnknown) && !errors.Is(first, ErrOutcomeUnknown):
		return fmt.Errorf("%w; %w", first, second)
	}
	return first
}
