package virtual

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// hang is how much real time one virtual second may take.
const hang = 30 * time.Second

// Bubble is synctest.Test, except that it ends the process, with every goroutine's stack, if virtual time stands still.
func Bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	bubbleAt(t, time.Time{}, test)
}

// bubbleAt first moves the bubble's clock, which starts in the year 2000, on to start.
func bubbleAt(t *testing.T, start time.Time, test func(*testing.T)) {
	t.Helper()
	var seconds atomic.Int64
	defer wait.Go(t.Context(), func(ctx context.Context) {
		for last := int64(0); wait.Sleep(ctx, hang); last = seconds.Load() {
			if seconds.Load() == last {
				debug.SetTraceback("all")
				panic(fmt.Sprintf("%s hangs: a goroutine spins, or waits for a sync.Mutex whose holder needs time to pass", t.Name()))
			}
		}
	})()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(start))
		defer wait.Go(t.Context(), func(ctx context.Context) {
			for wait.Sleep(ctx, time.Second) {
				seconds.Add(1)
			}
		})()
		test(t)
	})
}
