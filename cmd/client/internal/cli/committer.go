package cli

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
)

// A commit costs a sync on a majority, so printed batches share one. These limit what a crash prints again.
const (
	// commitInterval is well within the half second for which a partition that is to move awaits its commit.
	commitInterval        = 100 * time.Millisecond
	maxUncommittedRecords = 8192
)

// committer commits printed batches: at once if the last commit was long ago, and otherwise soon.
type committer struct {
	commit func(...client.Batch) error
	added  chan struct{}

	mu          sync.Mutex // held during a commit, so that printing cannot outrun one that is slow
	pending     []client.Batch
	records     int
	committedAt time.Time
	err         error // the first failure, which is final
}

// start commits in the background, and calls failed if that fails. stop makes the last commit.
func (c *committer) start(failed func()) (stop func() error) {
	c.added = make(chan struct{}, 1)
	stopCommitting := wait.Go(context.Background(), func(ctx context.Context) {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-c.added:
			}
			if wait.Sleep(ctx, commitInterval) && c.flush() != nil {
				failed()
				return
			}
		}
	})
	return func() error {
		stopCommitting()
		return c.flush()
	}
}

// add reports whether commits still succeed.
func (c *committer) add(b client.Batch) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.records += len(b.Records)
	b.Records = nil // a commit needs only the position
	c.pending = append(c.pending, b)
	if c.records >= maxUncommittedRecords || time.Since(c.committedAt) >= commitInterval {
		c.commitPending()
	}
	if len(c.pending) > 0 {
		wait.Notify(c.added)
	}
	return c.err == nil
}

func (c *committer) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commitPending()
	return c.err
}

func (c *committer) commitPending() {
	if len(c.pending) > 0 && c.err == nil {
		c.err = c.commit(c.pending...)
		c.committedAt = time.Now()
	}
	c.pending, c.records = nil, 0
}
