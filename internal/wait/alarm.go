package wait

import (
	"context"
	"time"
)

// Alarm is For for a loop whose waits seldom last to their limit. It leaves its timer running
// from one to the next, so most of them set none. The zero value is ready, for one goroutine at a time.
type Alarm struct {
	timer *time.Timer
	// at is when timer fires, or zero if that has been seen.
	at time.Time
}

// Wait returns once ch is ready or ctx has ended, and at limit at the latest. It may return at an earlier call's limit.
func (a *Alarm) Wait(ctx context.Context, ch <-chan struct{}, limit time.Time) {
	switch {
	case a.timer == nil:
		a.timer, a.at = time.NewTimer(time.Until(limit)), limit
	case a.at.IsZero() || limit.Before(a.at):
		a.timer.Reset(time.Until(limit))
		a.at = limit
	}
	select {
	case <-ch:
	case <-a.timer.C:
		a.at = time.Time{}
	case <-ctx.Done():
	}
}
