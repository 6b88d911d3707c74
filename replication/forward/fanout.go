package forward

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxFanOut = 128
	// FanOutTimeout bounds a call that asks many leaders, some of which may be missing.
	FanOutTimeout = 8 * time.Second
)

// FanOut runs work for 0 to count-1, and starts no more after an error.
func FanOut(count int, work func(i int) error) error {
	var workers errgroup.Group
	var failed atomic.Bool
	workers.SetLimit(maxFanOut)
	for i := 0; i < count && !failed.Load(); i++ {
		workers.Go(func() error {
			err := work(i)
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	return workers.Wait()
}

// AskAll is FanOut that goes on past an error, and returns the first. It takes at most FanOutTimeout.
func AskAll(ctx context.Context, count int, ask func(ctx context.Context, i int) error) error {
	ctx, cancel := context.WithTimeout(ctx, FanOutTimeout)
	defer cancel()
	errs := make([]error, count)
	_ = FanOut(count, func(i int) error {
		errs[i] = ask(ctx, i)
		return nil
	})
	return cmp.Or(errs...)
}

// WithinHalf shortens a wait that a request can do without, so that the request keeps half of the time that it has left.
func WithinHalf(ctx context.Context, wait time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(wait, time.Until(deadline)/2)
	}
	return wait
}
