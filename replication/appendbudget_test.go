package replication

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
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

func TestARecipientHoldsNoMoreOfAPeersAppendsThanThatCanHaveInFlight(t *testing.T) {
	host := new(hostEnv)
	newGroup := func() *Group { return &Group{groupEnv: &groupEnv{hostEnv: host}} }
	call := &peerpb.Call{Body: &peerpb.Call_Append{Append: &peerpb.Append{Entries: []*peerpb.Entry{{Body: make([]byte, appendBytes)}}}}}
	var release func()
	var err error
	for range (liveBytes + catchUpBytes + overdueBytes) / appendBytes {
		release, err = newGroup().admit(2, call)
		testkit.Must(t, err)
	}
	late := newGroup()
	if _, err := late.admit(2, call); err == nil {
		t.Fatal("one more was admitted")
	}
	if _, err := newGroup().admit(3, call); err != nil {
		t.Errorf("another peer's append got %v", err)
	}
	release()
	if _, err := late.admit(2, call); err != nil {
		t.Errorf("once one had ended, an append got %v", err)
	}
}
