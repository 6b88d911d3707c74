package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// One commit covers the batches that are ready, up to these limits.
	roundTime  = 100 * time.Millisecond
	roundBytes = 32 << 20
	// Under AtMostOnce a failure loses the round, so that takes no more batches once it has lossyRoundRecords.
	lossyRoundRecords = 256
	// maxFailedCommits is how many commits in a row may fail before Run gives up.
	maxFailedCommits = 5
)

// Handler processes a batch. Only nil lets it count as processed. ctx ends with
// that of [Group.Run], and when the batch's partition is taken away. It can name the record that
// failed with [Batch.Each] or [FailedAt], and mark the error as [Permanent] or [Temporary].
type Handler func(ctx context.Context, batch Batch) error

// Run hands the member's batches to handler, one at a time and each partition's
// in order, and commits them as the member's [Guarantee] says. A backlog comes in
// order of event time across partitions, to within TimeSlice. Batches that are
// ready together share a commit, for up to 100 ms.
// Run rides out rebalances, evictions and aborts by reading again from the last commit.
//
// It returns nil at the end that StopAtEnd or Until sets, and ctx's error once it
// has committed the work that was finished, or ErrOutcomeUnknown if it could not.
// A handler's error ends it too, unless it is [Temporary], or
// Retries or DeadLetterTopic deal with it.
func (g *Group) Run(ctx context.Context, handler Handler) error {
	if handler == nil {
		return invalid("Run needs a handler")
	}
	if err := g.beginLoop(runLoop); err != nil {
		return err
	}
	defer g.endLoop()
	g.rewind() // what an earlier loop left uncommitted was not processed
	defer g.rewind()

	finishing, cancel := wait.Outlast(ctx, windDown)
	defer cancel()
	r := &runner{group: g, cfg: &g.cfg, handler: handler, finishing: finishing, lastGood: map[string]goodRecord{}}
	defer r.closeProducer()
	// Before the first batch, which may be waiting for this to abort a predecessor's transaction.
	if err := r.openProducer(ctx); err != nil {
		return err
	}
	for {
		b, err := g.reader.next(ctx)
		if errors.Is(err, errEndReached) {
			return nil
		} else if err != nil {
			return err
		}
		if err := r.process(ctx, b); err == nil {
			r.failedCommits = 0
		} else if err := r.recover(ctx, err); err != nil {
			return err
		}
	}
}

// runner is the state of one Run.
type runner struct {
	group         *Group
	cfg           *GroupConfig
	handler       Handler
	finishing     context.Context // for commits
	producer      *TransactionalProducer
	failedCommits int

	tasks    []task                // in the order in which they are due
	lastGood map[string]goodRecord // by topic
	// lastCalled says whether the handler called a service when it last succeeded.
	lastCalled bool
}

func (r *runner) openProducer(ctx context.Context) (err error) {
	if r.cfg.Guarantee != ExactlyOnce && r.cfg.DeadLetterTopic == "" {
		return nil
	}
	cfg := r.cfg.Transactions
	if cfg.ID == "" {
		cfg.ID = r.cfg.Group + "/" + cmp.Or(r.cfg.StaticID, r.group.MemberID())
	}
	if err := r.group.failure(); err != nil {
		return err // a member that was fenced must not take the id from its successor
	}
	r.producer, err = r.group.client.NewTransactionalProducer(ctx, cfg)
	switch {
	case err == nil:
		r.producer.ofRun = true
	case errors.Is(err, ErrDenied) && r.cfg.Transactions.ID == "":
		return fmt.Errorf("%w; the members of group %q need the grant: write --prefix --txn-id %q", err, r.cfg.Group, r.cfg.Group+"/")
	}
	return err
}

func (r *runner) closeProducer() {
	if r.producer != nil {
		r.producer.Close()
	}
}

// recover returns nil if Run can go on from the last commit after err.
func (r *runner) recover(ctx context.Context, err error) error {
	r.group.rewind()
	if fatal := r.group.failure(); fatal != nil {
		return fatal
	}
	if ctx.Err() != nil {
		if (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) && r.finishing.Err() == nil {
			return ctx.Err()
		}
		// It must not match ctx's error, which says that the finished work was committed.
		return failure("the last work before Run stopped may not be committed: "+err.Error(), ErrOutcomeUnknown)
	}
	if final, ok := errors.AsType[*finalError](err); ok {
		return final.error
	}
	switch {
	case errors.Is(err, ErrFenced) && r.cfg.StaticID == "" && r.cfg.Transactions.ID == "":
		// Nobody else has this id, so it has expired.
		r.closeProducer()
		if err := r.openProducer(ctx); err != nil {
			return err
		}
	case errors.Is(err, ErrFenced), errors.Is(err, ErrInvalid), errors.Is(err, ErrTooLarge), notFound(err), forbidden(err):
		return err
	case errors.Is(err, ErrNotOwner), errors.Is(err, errStartOver):
		return nil
	}
	r.failedCommits++
	if r.failedCommits == maxFailedCommits {
		return fmt.Errorf("%d commits in a row failed: %w", maxFailedCommits, err)
	}
	return nil
}

// attempt handles and commits a round: b and, unless more is nil, some of the batches that it
// gives. If the handler fails, the error is a *handlerError, and what was finished is committed or in its undone.
func (r *runner) attempt(ctx context.Context, b Batch, more func() (Batch, bool)) error {
	defer r.group.putDownCommitted()
	switch r.cfg.Guarantee {
	case AtMostOnce:
		return r.commitAndHandle(ctx, b, more)
	case AtLeastOnce:
		finished, err := r.handleRound(ctx, b, nil, more)
		return cmp.Or(r.group.Commit(r.finishing, finished...), err)
	}
	var failed *handlerError
	err := r.producer.Transact(r.finishing, func(tx *Txn) error {
		finished, err := r.handleRound(ctx, b, tx, more)
		if err == nil || (errors.As(err, &failed) && !failed.tainted) {
			return tx.CommitOffsets(r.finishing, finished...)
		}
		if failed != nil {
			failed.undone = finished
		}
		return err
	})
	if failed != nil && (failed.tainted || err == nil) {
		return failed
	}
	return err
}

// commitAndHandle is a round under AtMostOnce. Time order cuts a sparse
// backlog into batches of a record or two, which would each cost a commit.
func (r *runner) commitAndHandle(ctx context.Context, b Batch, more func() (Batch, bool)) error {
	var round []Batch
	records, heldBytes := 0, 0
	for ok := true; ok; b, ok = more() {
		round, records, heldBytes = append(round, b), records+len(b.Records), heldBytes+b.memoryBytes()
		if records >= lossyRoundRecords || heldBytes >= maxBatchBytes {
			break
		}
	}
	// Whatever was committed is handled, even if some other partition is lost before or meanwhile.
	firstErr := r.group.Commit(r.finishing, round...)
	for _, b := range round {
		if !r.group.hasCommitted(b) {
			continue
		}
		err := r.handle(ctx, b, nil)
		if err != nil && b.owned.Err() == nil {
			return err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

func (r *runner) handleRound(ctx context.Context, b Batch, tx *Txn, more func() (Batch, bool)) (finished []Batch, err error) {
	began, heldBytes := time.Now(), 0
	for ok := true; ok; b, ok = more() {
		if err := r.handle(ctx, b, tx); err != nil {
			if failed, ok := errors.AsType[*handlerError](err); ok && len(failed.finished.Records) > 0 {
				finished = append(finished, failed.finished)
			}
			return finished, err
		}
		finished = append(finished, b)
		heldBytes += b.memoryBytes()
		if more == nil || heldBytes >= roundBytes || time.Since(began) >= roundTime {
			break
		}
	}
	return finished, nil
}

// handle calls the handler, and blames the batch only for a failure that can be its own.
func (r *runner) handle(ctx context.Context, b Batch, tx *Txn) error {
	if err := context.Cause(b.owned); err != nil {
		return err
	}
	r.group.resumeClock()
	ctx, cancel := either(ctx, b.owned)
	defer cancel()
	b.txn = tx
	writes := tx.writeCount()
	handlerCtx := ctx
	if r.cfg.DeadLetterTopic != "" {
		b.calls = watchServiceCalls(ctx)
		handlerCtx = b.calls
	}
	err := r.handler(handlerCtx, b)

	var abortCause error
	if tx != nil {
		abortCause = tx.mustAbort()
	}
	switch {
	case err == nil && abortCause == nil:
		r.noteSuccess(b, b.calls, true)
		return nil
	case b.owned.Err() != nil:
		return context.Cause(b.owned)
	case ctx.Err() != nil:
		return ctx.Err()
	case abortCause != nil && !errors.Is(abortCause, ErrTooLarge):
		return abortCause
	}
	failed := blame(b, cmp.Or(err, abortCause), writes)
	r.noteSuccess(failed.finished, b.calls, false)
	return failed
}
