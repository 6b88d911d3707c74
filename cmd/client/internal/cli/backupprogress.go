package cli

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/internal/wait"
)

// The pause between plain lines doubles, so that a backup that follows for months does not fill its log.
const (
	firstLinePause = 5 * time.Second
	maxLinePause   = 5 * time.Minute
)

// longWork shows progress on a terminal, and elsewhere writes a line now and then.
func (e *env) longWork(describe func(elapsed time.Duration) string) (stop func()) {
	if e.ErrIsTerminal {
		return e.Progress(describe)
	}
	began := time.Now()
	return wait.Go(context.Background(), func(ctx context.Context) {
		backoff := wait.Backoff{First: firstLinePause, Max: maxLinePause}
		for backoff.Sleep(ctx) {
			e.Notef("%s", describe(time.Since(began)))
		}
	})
}

// backupMeter holds the latest progress of a run or a restore.
type backupMeter struct {
	doing  string
	latest atomic.Pointer[backup.Progress]
}

func (m *backupMeter) set(p backup.Progress) { m.latest.Store(&p) }

func (m *backupMeter) describe(elapsed time.Duration) string {
	p := m.latest.Load()
	if p == nil {
		return fmt.Sprintf("preparing: %v", elapsed.Truncate(time.Second))
	}
	rate := int64(float64(p.Bytes) / elapsed.Seconds())
	return fmt.Sprintf("%s: %s, %s, %s/s, %v", m.doing, percent(p.Fraction), byteSize(p.Bytes), byteSize(rate), elapsed.Truncate(time.Second))
}

func (m *backupMeter) describeFollowing(elapsed time.Duration) string {
	p := m.latest.Load()
	if p == nil || p.Newest.IsZero() {
		return m.describe(elapsed)
	}
	return fmt.Sprintf("following: recovery point %v ago, %s copied, round at %s", roughly(recoveryPoint(p.Newest, time.Now())), byteSize(p.Bytes), percent(p.Fraction))
}
