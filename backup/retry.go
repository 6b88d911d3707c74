package backup

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	readTimeout = 30 * time.Second
	// listTimeout is short, since a wrong address first shows in a listing.
	listTimeout = 2 * time.Second
	firstPause  = 100 * time.Millisecond
	maxPause    = 5 * time.Second
)

// retry repeats a call of a store until it succeeds, cannot succeed, or has failed for longer than timeout.
func retry(ctx context.Context, timeout time.Duration, failed func(error), call func() error) error {
	began, backoff := time.Now(), wait.Backoff{First: firstPause, Max: maxPause}
	for {
		err := call()
		if err == nil || objectstore.Permanent(err) || ctx.Err() != nil || time.Since(began) > timeout {
			return err
		}
		if failed != nil {
			failed(err)
		}
		if !backoff.Sleep(ctx) {
			return err
		}
	}
}
