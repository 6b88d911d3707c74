package cli

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	movePollInterval = 200 * time.Millisecond
	followMoves      = "Follow the moves with 'client cluster moves'."
)

// moveWait follows moves, which the brokers carry out whether or not anyone waits.
type moveWait struct{ skip bool }

func (m *moveWait) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&m.skip, "no-wait", false, "return once the replicas have begun to move")
}

// until has no deadline, since a copy takes as long as the data is large. It warns once if nothing advances.
func (m *moveWait) until(ctx context.Context, e *env, finished func(client.Moves) bool) error {
	if m.skip {
		return nil
	}
	var line atomic.Pointer[string]
	line.Store(new("moving"))
	defer e.Progress(func(elapsed time.Duration) string {
		return fmt.Sprintf("%s, %v", *line.Load(), elapsed.Truncate(time.Second))
	})()
	for advancedAt, warned := time.Now(), false; ; {
		moves, err := e.client.ListMoves(ctx)
		if err != nil {
			return stoppedWaiting(err)
		} else if finished(moves) {
			return nil
		}
		if now := describeMoves(moves); now != *line.Swap(&now) {
			advancedAt = time.Now()
		} else if !warned && time.Since(advancedAt) > e.timeout {
			warned = true
			e.Notef("warning: no progress in %v (%s); see what is down with 'client cluster status'", e.timeout, now)
		}
		if !wait.Sleep(ctx, movePollInterval) {
			return stoppedWaiting(ctx.Err())
		}
	}
}

func stoppedWaiting(cause error) error {
	return advisedError{fmt.Errorf("stopped waiting: %w", cause), "The moves go on by themselves. " + followMoves}
}

func describeMoves(moves client.Moves) string {
	if len(moves.Partitions) == 0 {
		return "the replicas are in place; removing the broker"
	}
	copied, stalled := 0.0, 0
	for _, move := range moves.Partitions {
		copied += move.Copied
		if move.Stalled {
			stalled++
		}
	}
	line := fmt.Sprintf("%s left to move, %s copied", plural(moves.Total, "partition"), percent(copied/float64(len(moves.Partitions))))
	if stalled > 0 {
		line += fmt.Sprintf(", %d with no leader", stalled)
	}
	return line
}

// percent rounds down, so that 100% means all.
func percent(share float64) string { return fmt.Sprintf("%d%%", int(100*share)) }
