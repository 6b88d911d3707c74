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

// Each runs work for every item, so that one that fails or is slow holds up no other.
func Each[T any](items []T, work func(i int, item T)) {
	_ = FanOut(len(items), func(i int) error {
		work(i, items[i])
		return nil
	})
}

// Map is Each with a result for every item.
func Map[T, R any](items []T, work func(T) R) []R {
	results := make([]R, len(items))
	Each(items, func(i int, item T) { results[i] = work(item) })
	return results
}

// AskAll is Each within FanOutTimeout. It returns the first error.
func AskAll[T any](ctx context.Context, items []T, ask func(context.Context, T) error) error {
	ctx, cancel := context.WithTimeout(ctx, FanOutTimeout)
	defer cancel()
	return cmp.Or(Map(items, func(item T) error { return ask(ctx, item) })...)
}

// WithinHalf shortens a wait that a request can do without, so that the request keeps half of the time that it has left.
func WithinHalf(ctx context.Context, wait time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(wait, time.Until(deadline)/2)
	}
	return wait
}
