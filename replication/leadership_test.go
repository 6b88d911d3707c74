package replication

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func TestAProposalNeverCrossesTerms(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		var tickets []*ticket
		var leaders []*Leader
		for round := range 4 {
			l, leading, _ := c.settle()
			leaders = append(leaders, l)
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				if round%2 == 0 {
					leading.group.stepDown(leading.group.running(), "the test says so")
				} else {
					l.transferLeadership(t.Context())
				}
			}()
			// Every leader so far gets proposals, through the end of one term and into the next.
			eventually(t, "the next term has begun", func() bool {
				for _, old := range slices.Repeat(leaders, 5) {
					tickets = append(tickets, propose(old, fmt.Sprint(old.Term(), "/", len(tickets)), 0))
				}
				return slices.ContainsFunc(c.nodes, func(n *node) bool {
					next := n.group.Leading()
					return next != nil && next != l
				})
			})
			<-ended
		}
		_, leading, _ := c.settle()
		copies := map[string]int{}
		for _, entry := range leading.entries() {
			copies[string(entry.Head)]++
			if statemachine.IsCommand(entry) && !strings.HasPrefix(string(entry.Head), fmt.Sprint(entry.Term, "/")) {
				t.Errorf("%s was written in term %d", entry.Head, entry.Term)
			}
		}
		for _, k := range tickets {
			err, count := k.wait(t), copies[k.head]
			if k.dones.Load() != 1 || count > 1 || (err == nil && count == 0) || (errcode.CodeOf(err) == errcode.NotLeader && count > 0) {
				t.Errorf("%s was resolved %d times, with %v, and is in the log %d times", k.head, k.dones.Load(), err, count)
			}
		}
	})
}

func TestAStuckElectionIsRetried(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0)
		// Only node 1 can pass a pre-vote, and the requests of its first campaign are lost.
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if (e.GetPreVote() != nil && e.from != 1) || e.GetVote().GetTerm() == 2 {
				return nil, errCut
			}
			return e.handle()
		})
		if l, leading, _ := c.start().leaderAfter(0); l.Term() < 3 || leading.self.Node != 1 {
			t.Errorf("node %d leads term %d", leading.self.Node, l.Term())
		}
	})
}

func TestADeposedLeaderFailsReadIndex(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0)
		// The others cannot reach the cut node. It reaches them, but hears of no new term unless it asks.
		// The filter is there from the start, because a long poll from before the cut can end after it.
		var cut atomic.Int32
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.to == cut.Load() || (e.from == cut.Load() && e.GetAppend() != nil) {
				return nil, errCut
			}
			reply, err := e.handle()
			if state := reply.GetNode(); state != nil && e.from == cut.Load() {
				state.Leaders = nil
			}
			return reply, err
		})
		old, deposed, _ := c.start().settle()
		testkit.Must(t, old.ReadIndex(t.Context()))
		cut.Store(deposed.self.Node)
		successor, _, _ := c.leaderAfter(old.Term())
		testkit.Must(t, propose(successor, "x", 0).wait(t))
		if deposed.group.Leading() != old {
			t.Fatal("the old leader has noticed, so this shows nothing")
		}
		if err := old.ReadIndex(t.Context()); errcode.CodeOf(err) != errcode.NotLeader {
			t.Errorf("ReadIndex gave %v", err)
		}
	})
}

func TestALearnerCatchesUpButCountsForNothing(t *testing.T) {
	c := newCluster(t, 2, 1).start()
	learner := c.nodes[2]
	l, _, _ := c.settle()
	heads := fill(t, l, "a", 3)
	c.settle()
	learner.expectJournal(heads...)
	c.intercept(func(e exchange) (*peerpb.Reply, error) {
		if e.to != learner.self.Node && e.GetWatch() == nil {
			return nil, errCut
		}
		return e.handle()
	})
	if err := l.ReadIndex(t.Context()); errcode.CodeOf(err) != errcode.NotLeader {
		t.Errorf("ReadIndex gave %v", err)
	}
	index := learner.applied() + 1
	k := propose(l, "x", 0)
	eventually(t, "the learner has the entry", func() bool { return l.follower(learner.self).get().holds(index) })
	notFor(t, 100*time.Millisecond, "a learner's copy made a majority", k.done)
}

func TestAnIdleGroupSendsNothing(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0)
		// With no preferred leader, leadership has no reason to move.
		for _, n := range c.start().nodes {
			n.group.Place(statemachine.Placement{})
		}
		l, _, _ := c.settle()
		fill(t, l, "a", 3)
		_, _, others := c.settle() // the followers learn the commit index with no further write
		others[0].expectJournal("a0", "a1", "a2")

		var calls atomic.Int32
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetWatch() == nil {
				t.Logf("node %d got %v", e.to, e.Call)
				calls.Add(1)
			}
			return e.handle()
		})
		notFor(t, 3*appendRequestInterval, "an idle group made calls", func() bool { return calls.Load() > 0 })
	})
}

func TestLeadershipAvoidsAFullDiskUntilItHasRoom(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		preferred := c.nodes[0]
		leads := func(n *node) func() bool { return func() bool { return n.group.Leading() != nil } }
		eventually(t, "the preferred replica leads", leads(preferred))
		c.settle()

		preferred.host.SetSpace(Low)
		eventually(t, "another replica leads", func() bool { return leads(c.nodes[1])() || leads(c.nodes[2])() })
		l, _, _ := c.settle()
		notFor(t, balanceAfter+2*reviewInterval, "the term ended", func() bool { return l.ctx.Err() != nil })

		preferred.host.SetSpace(Ample)
		eventually(t, "leadership has returned", leads(preferred))
	})
}
