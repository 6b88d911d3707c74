// Package testwait lets tests wait for a condition, for a bounded time.
package testwait

import (
	"context"
	"errors"
	"testing"
	"time"
)

var errNotYet = errors.New("it never held")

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

// Within gives each wait the same time. Its waits also work in a test's clean-up.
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
	for err := attempt(); err != nil; err = attempt() {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting: %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}
