package replication

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestALazyFollowerHearsOfCommitsWithEntriesAndOfTheLastAlone(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 2, 0)
		c.lazyFollowers = true
		l, _, others := c.start().settle()
		var empty, news atomic.Int32
		var commitIndex atomic.Uint64
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if request := e.GetAppend(); request != nil && len(request.GetEntries()) == 0 {
				empty.Add(1)
			} else if request != nil && commitIndex.Swap(request.GetCommit()) != request.GetCommit() {
				news.Add(1)
			}
			return e.handle()
		})
		var heads []string
		const perDelay, writes = 5, 20
		for i := range writes {
			heads = append(heads, fmt.Sprint(i))
			testkit.Must(t, propose(l, heads[i], 0).wait(t))
			time.Sleep(lazyCommitDelay / perDelay)
		}
		if applied := len(others[0].journal.all()); empty.Load() != 0 || news.Load() > writes/2 || applied < writes-2*perDelay {
			t.Errorf("%d appends were empty, %d had a new commit index, and %d entries are applied", empty.Load(), news.Load(), applied)
		}
		c.settle()
		others[0].expectJournal(heads...)
	})
}

func TestOnlySmallAppendsPassASpentBudget(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		l, _, others := newCluster(t, 2, 0).start().settle()
		budget := l.follower(others[0].self).budget.live
		testkit.Must(t, budget.Acquire(t.Context(), liveBytes))
		testkit.Must(t, propose(l, "small", smallAppendBytes/2).wait(t))
		large := propose(l, "large", smallAppendBytes)
		notFor(t, time.Second, "a large append was sent beyond the budget", large.done)
		budget.Release(liveBytes)
		testkit.Must(t, large.wait(t))
	})
}

func TestALazyFollowerHearsAtOnceThatALargeEntryIsCommitted(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 2, 0)
		c.lazyFollowers = true
		l, _, others := c.start().settle()
		testkit.Must(t, propose(l, "large", 2*smallAppendBytes).wait(t))
		testkit.Within(lazyCommitDelay/2).Until(t, "the follower applies it", func() bool { return len(others[0].journal.all()) == 1 })
	})
}
