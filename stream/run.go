package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/wait"
)

// maxFailedTurns is how many turns in a row may fail without progress before Run gives up.
const maxFailedTurns = 5

// Run waits until no other process has the pipeline, and then runs it from its last
// checkpoint. At the end that StopAtEnd sets it returns nil or [ErrLateRecords], and
// otherwise ctx's error when that ends.
//
// An error from a step or a sink ends Run. After trouble with the cluster, or a
// takeover, Run stands by again and then reloads the checkpoint. It gives up when five
// such attempts in a row get nowhere. However it ends, a later Run loses nothing.
func (p *Pipeline) Run(ctx context.Context, c *client.Client) error {
	switch err := p.run(ctx, c); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return fmt.Errorf("pipeline %q: %w", p.cfg.Name, err)
	}
}

func (p *Pipeline) run(ctx context.Context, c *client.Client) error {
	if err := p.check(); err != nil {
		return err
	}
	// First, so that a mistyped name leaves nothing behind.
	for _, topic := range slices.Concat(pipelinelog.Reads(p.definition), pipelinelog.Writes(p.definition)) {
		if _, err := c.DescribeTopic(ctx, topic); errors.Is(err, client.ErrUnknownTopic) {
			return failure(err, "topic %q does not exist: create it first", topic)
		} else if err != nil {
			return err
		}
	}
	store, err := openStore(ctx, c, p.cfg.Name)
	if err != nil {
		return err
	}
	counts := new(runCounts)
	backoff := wait.Backoff{First: 100 * time.Millisecond, Max: time.Second}
	for failures := 1; ; failures++ {
		s := &session{Pipeline: p, counts: counts}
		err := s.run(ctx, store)
		if s.progressed {
			failures = 1
			backoff.Reset()
		}
		if err == nil || ctx.Err() != nil || failures == maxFailedTurns || !s.isRetriable(err) {
			return err
		}
		p.cfg.Logger.Warn("starting again from the last checkpoint", "error", err)
		if !backoff.Sleep(ctx) {
			return context.Cause(ctx)
		}
	}
}

// run is one turn at the pipeline. Whatever goes wrong ends it, and all that it holds
// is dropped. So an unknown outcome needs no care: the next turn reads what was committed.
func (s *session) run(ctx context.Context, store store) (err error) {
	if s.candidate, err = store.joinElection(ctx, &s.cfg); err != nil {
		return err
	}
	defer s.candidate.leave(ctx)
	if s.progressed, err = s.candidate.awaitTurn(ctx, &s.cfg); err != nil {
		return err
	}

	turn, end := context.WithCancelCause(ctx)
	defer end(nil)
	stopWatching := wait.Go(turn, func(ctx context.Context) { s.candidate.watch(ctx, end) })
	defer stopWatching()

	if s.writer, err = store.takeOver(turn, s.cfg.BatchTimeout); err == nil {
		defer s.writer.producer.Close()
		err = s.serve(turn)
	}
	if err != nil && turn.Err() != nil {
		return context.Cause(turn)
	}
	return err
}

// isRetriable reports whether another turn could succeed where this one failed.
func (s *session) isRetriable(err error) bool {
	is := func(target error) bool { return errors.Is(err, target) }
	if _, inStep := errors.AsType[stepError](err); inStep {
		return false
	}
	if is(client.ErrOutOfRange) { // retention has moved a start that was not yet binding
		return s.checkpoint.GetFloating() && !s.planned
	}
	final := []error{client.ErrInvalid, client.ErrUnknownTopic, client.ErrTooLarge, client.ErrClosed, client.ErrNotOwner, client.ErrOpenTransaction}
	passing := []error{errTurnLost, client.ErrUnavailable, client.ErrOutcomeUnknown, client.ErrAborted, client.ErrFenced, client.ErrGroupInUse}
	return !slices.ContainsFunc(final, is) && slices.ContainsFunc(passing, is)
}
