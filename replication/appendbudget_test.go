package replication

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAppendsThatGetNoAnswerLeaveTheirPeersBudgetToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newAppendBudget()
		ctx, cancel := context.WithTimeout(t.Context(), 3*overdueAfter)
		defer cancel()
		var releases []func()
		for range 12 {
			testkit.Must(t, budget.live.Acquire(ctx, appendBytes))
			releases = append(releases, budget.hold(budget.live, appendBytes))
		}
		time.Sleep(appendTimeout)
		if budget.live.TryAcquire(1) {
			t.Fatal("more is in flight than the budgets allow")
		}
		for _, release := range releases {
			release()
		}
		if !budget.live.TryAcquire(4*appendBytes) || !budget.overdue.TryAcquire(8*appendBytes) {
			t.Fatal("some bytes were not given back")
		}
	})
}
