package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
)

// signalLag is how long after the end of a pipe a signal can still abort. Ctrl-C
// kills the writer too, and the end of its output may be seen before the signal.
const signalLag = 100 * time.Millisecond

const unknownOutcomeAdvice = "Either every line is stored or none is. Once 'client txn list' no longer shows the transaction, " +
	"look with 'client consume' before you send the input again."

// transact sends all the records as one transaction.
func (f *feed) transact(ctx context.Context, cfg client.TransactionConfig) error {
	e := f.env
	f.allOrNothing = true
	producer, err := await(ctx, e, e.client.NewTransactionalProducer, cfg)
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	defer producer.Close()

	began := time.Now()
	stopLastWords := func() bool { return false }
	err = producer.Transact(e.windDown, func(tx *client.Txn) error {
		f.enqueue = tx.Enqueue
		if h := f.send(ctx); h.cause != nil {
			return f.explain(h)
		}
		if f.sources[len(f.sources)-1].isPipe() {
			wait.Sleep(ctx, signalLag)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// After a second signal, the process may be gone before Transact returns.
		stopLastWords = context.AfterFunc(e.windDown, func() {
			e.Notef("Interrupted during the commit, so the outcome of transaction %q is unknown. %s", cfg.ID, unknownOutcomeAdvice)
		})
		return nil
	})
	stopLastWords()
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, client.ErrAborted):
		return advisedError{fmt.Errorf("the outcome of transaction %q is unknown: %w", cfg.ID, err), unknownOutcomeAdvice}
	}
	err = fmt.Errorf("%w\nNo %s was committed.", err, f.unit()) //nolint:revive,staticcheck // a sentence for the user
	if nextStep(err) == "" && ctx.Err() == nil && time.Since(began) >= cfg.Timeout {
		return advisedError{err, fmt.Sprintf("If the input needs more than %v, raise --txn-timeout.", cfg.Timeout)}
	}
	return err
}
