package testkit

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// Patience bounds a wait for something that must happen. It is long because it does not judge speed.
const Patience = 30 * time.Second

var errNotYet = errors.New("it never held")

// Context returns a context that ends after Patience, or with the test.
func Context(t testing.TB) context.Context { return ContextFor(t, Patience) }

// ContextFor returns a context that ends after the limit, or with the test.
func ContextFor(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// Until returns once holds does, and fails the test if ctx ends first.
func Until(ctx context.Context, t testing.TB, what string, holds func() bool) {
	t.Helper()
	poll(ctx, t, what, 5*time.Millisecond, func() error {
		if holds() {
			return nil
		}
		return errNotYet
	})
}

// Eventually returns once holds does, within Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Within(Patience).Until(t, what, holds)
}

// Retry returns once attempt succeeds, within Patience. A failure shows the last error.
func Retry(t testing.TB, what string, attempt func() error) {
	t.Helper()
	Within(Patience).Retry(t, what, attempt)
}

// Within is a limit other than Patience. Its waits also work in a test's clean-up.
type Within time.Duration

// Until returns once holds does.
func (limit Within) Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(limit))
	defer cancel()
	Until(ctx, t, what, holds)
}

// Retry returns once attempt succeeds. A failure shows the last error.
func (limit Within) Retry(t testing.TB, what string, attempt func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(limit))
	defer cancel()
	poll(ctx, t, what, 20*time.Millisecond, attempt)
}

func poll(ctx context.Context, t testing.TB, what string, pause time.Duration, attempt func() error) {
	t.Helper()
	Must(t, Await(ctx, what, pause, attempt))
}

// Await calls attempt, with a pause after each failure, until it succeeds or ctx ends.
func Await(ctx context.Context, what string, pause time.Duration, attempt func() error) error {
	var problem error
	for err := attempt(); err != nil; err = attempt() {
		// The attempt that ctx cut short says less than the one before it.
		if problem == nil || ctx.Err() == nil {
			problem = err
		}
		if !wait.Sleep(ctx, pause) {
			return fmt.Errorf("gave up waiting: %s: %w: %w", what, context.Cause(ctx), problem)
		}
	}
	return nil
}
