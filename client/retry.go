package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// This file is how Run narrows a handler's failure down to one record, and tries that one again.

const (
	maxRetryBackoff = 30 * time.Second
	// failuresAfterOutage is how often in a row a record must fail beside a canary once an
	// outage has been seen, since a service that is coming back fails some calls and not others.
	failuresAfterOutage = 3
)

// task is work that Run has in hand after a failure, and must do before it reads on.
type task struct {
	Batch
	// sharesCommit lets it join the round of the task before it. A suspect does not, since
	// its failure would abort that work again.
	sharesCommit bool
	// failed is set if it is one record that has been tried.
	failed *handlerError
}

// process handles and commits a round that begins with b, and all the tasks that its failures leave.
func (r *runner) process(ctx context.Context, b Batch) error {
	defer func() { r.tasks = nil }()
	err := r.attempt(ctx, b, func() (Batch, bool) { return r.group.reader.ready(ctx) })
	for {
		if failed, ok := errors.AsType[*handlerError](err); ok {
			err = r.narrow(failed)
		}
		if err != nil || len(r.tasks) == 0 {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if t := r.popTask(); t.failed != nil {
			err = r.retry(ctx, t.failed)
		} else {
			err = r.attempt(ctx, t.Batch, r.nextInRound)
		}
	}
}

func (r *runner) popTask() task {
	t := r.tasks[0]
	r.tasks = r.tasks[1:]
	return t
}

func (r *runner) nextInRound() (Batch, bool) {
	if len(r.tasks) == 0 || !r.tasks[0].sharesCommit {
		return Batch{}, false
	}
	return r.popTask().Batch, true
}

// narrow turns a failure into tasks, or into the error that ends Run.
//
// It cuts n suspects into parts of √n. A handler that stops at the bad record then repeats what
// precedes it about once, where halves would repeat it twice, and single records would cost n commits.
func (r *runner) narrow(failed *handlerError) error {
	if r.cfg.Guarantee == AtMostOnce || (!r.cfg.isolatesFailures() && failed.kind() != temporary) {
		return failed.final()
	}
	var tasks []task
	for _, b := range failed.undone {
		tasks = append(tasks, task{Batch: b, sharesCommit: true})
	}
	if n := len(failed.suspects.Records); n == 1 {
		tasks = append(tasks, task{Batch: failed.suspects, failed: failed})
	} else {
		size := min(int(math.Ceil(math.Sqrt(float64(n)))), n/2)
		for rest := failed.suspects; len(rest.Records) > 0; {
			var part Batch
			part, rest = rest.Split(size)
			tasks = append(tasks, task{Batch: part})
		}
	}
	if len(failed.untried.Records) > 0 {
		tasks = append(tasks, task{Batch: failed.untried})
	}
	r.tasks = slices.Concat(tasks, r.tasks)
	return nil
}

// retry tries one record until it succeeds, is a dead letter, or ends Run.
func (r *runner) retry(ctx context.Context, failed *handlerError) error {
	b, backoff := failed.suspects, wait.Backoff{First: r.cfg.RetryBackoff, Max: maxRetryBackoff}
	search := canarySearch{runner: r, suspect: b, began: time.Now()}
	// confirmed counts the latest failures that came straight after a canary's success.
	confirmed, needed := 0, 1
	for attempts := 1; ; attempts++ {
		kind, retriesLeft := failed.kind(), r.cfg.Retries+1-attempts
		mayBeBad := kind == unmarked && !isClusterFailure(failed.cause)
		switch {
		case r.cfg.DeadLetterTopic == "" && (kind == permanent || (kind == unmarked && retriesLeft <= 0)):
			return failed.final()
		case kind == permanent, mayBeBad && confirmed >= needed:
			return r.sendToDeadLetterTopic(b, failed.cause, attempts)
		case retriesLeft > 0:
			if err := r.pause(ctx, b, backoff.Next()); err != nil {
				return err
			}
		}

		// A canary goes before each attempt whose failure could make a dead letter.
		canaryPassed := false
		if mayBeBad && r.cfg.DeadLetterTopic != "" && retriesLeft <= 1 {
			var err error
			if canaryPassed, err = search.try(ctx, failed.called, retriesLeft < 0); err != nil {
				return err
			}
		}
		if canaryPassed {
			confirmed++
		} else {
			confirmed = 0
		}
		if !canaryPassed && retriesLeft <= 0 {
			if kind == unmarked && r.cfg.hasEnded() && time.Since(search.began) >= r.cfg.ProcessingTimeout {
				failed.cause = fmt.Errorf("the handler has failed as in an outage for %v, so no record was made a dead letter; "+
					"if the record is at fault, mark the error with client.Permanent: %w", r.cfg.ProcessingTimeout, failed.cause)
				return failed.final()
			}
			pause := backoff.Next()
			r.cfg.Logger.Warn("the handler fails and the record may not be at fault; waiting to try it again",
				"topic", b.Topic, "partition", b.Partition, "offset", b.first, "pause", pause, "error", errorText(failed.cause))
			needed = failuresAfterOutage
			if err := r.pause(ctx, b, pause); err != nil {
				return err
			}
		}
		hadCalled := failed.called
		if err := r.attempt(ctx, b, nil); !errors.As(err, &failed) {
			return err
		}
		if failed.called && !hadCalled {
			confirmed = 0 // its canary did not have to call a service
		}
	}
}

// pause waits without counting towards ProcessingTimeout.
func (r *runner) pause(ctx context.Context, b Batch, d time.Duration) error {
	r.group.stopClock()
	defer r.group.resumeClock()
	ctx, cancel := either(ctx, b.owned)
	defer cancel()
	wait.Sleep(ctx, d)
	return context.Cause(ctx)
}
