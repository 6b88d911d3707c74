package replication

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const testSleepAfter = time.Second

func (n *node) isAsleep() bool {
	in := n.group.running()
	return in != nil && in.node.isAsleep()
}

// awaitSleep returns once every running node is caught up, asleep, and left alone by its supervisor.
func (c *cluster) awaitSleep() (l *Leader, leading *node, others []*node) {
	c.t.Helper()
	eventually(c.t, "the replicas sleep", func() bool {
		l, leading, others = c.settle()
		return !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.current.Load() != nil && (!n.isAsleep() || !n.group.idle.Load()) })
	})
	return l, leading, others
}

// whileAsleep runs a test on a group that has committed "first", and has gone to sleep.
func whileAsleep(t *testing.T, voters int32, test func(t *testing.T, c *cluster, l *Leader, leading *node, others []*node)) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, voters, 0)
		c.placement.Epoch = 1
		c.sleepAfter, c.lazyFollowers = testSleepAfter, true // as partitions have it
		l, _, _ := c.start().awaitSleep()
		testkit.Must(t, propose(l, "first", 1).wait(t))
		l, leading, others := c.awaitSleep()
		test(t, c, l, leading, others)
	})
}

func TestAWriteWakesAGroupInTheSameTerm(t *testing.T) {
	for _, voters := range []int32{1, 3} {
		t.Run(fmt.Sprint(voters, " voters"), func(t *testing.T) {
			whileAsleep(t, voters, func(t *testing.T, c *cluster, l *Leader, _ *node, _ []*node) {
				want, before := []string{"first"}, l.log.Last()
				for round := range 3 {
					want = append(want, fill(t, l, fmt.Sprint("round", round, "-"), 12)...)
					c.awaitSleep()
				}
				if last := l.log.Last(); last.Term != before.Term || last.Index != before.Index+36 {
					t.Errorf("36 writes took the log from %v to %v", before, last)
				}
				for _, n := range c.nodes {
					n.expectJournal(want...)
				}
			})
		})
	}
}

func TestASleepingGroupSendsNothingAndServesReads(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, l *Leader, leading *node, _ []*node) {
		var calls atomic.Int32
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetGroup() != "" {
				calls.Add(1)
			}
			return e.handle()
		})
		testkit.Must(t, l.ReadIndex(t.Context()))
		notFor(t, 2*idleInterval, "the group woke", func() bool { return calls.Load() > 0 || !leading.isAsleep() })
		for _, n := range c.nodes {
			if info, _ := n.host.LeaderOf(groupID); info.Term != l.Term() || len(info.InSync) != 3 {
				t.Errorf("node %d sees the leader as %+v", n.self.Node, info)
			}
		}
	})
}

func TestAGroupInUseDoesNotSleep(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, l *Leader, _ *node, _ []*node) {
		for i := range 10 {
			testkit.Must(t, propose(l, fmt.Sprint(i), 1).wait(t))
			notFor(t, testSleepAfter*3/4, "a replica slept between two writes", func() bool { return slices.ContainsFunc(c.nodes, (*node).isAsleep) })
		}
	})
}

// With no pause, the supervisor stops the nodes whenever it finds them at rest, and some writes arrive just then.
func TestWritesThatRaceWithSleepAreAppliedOnceAndInOrder(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0)
		c.placement.Epoch = 1
		c.sleepAfter = time.Nanosecond
		l, leading, _ := c.start().awaitSleep()
		var want []string
		for i := range 60 {
			slept := make(chan bool, len(c.nodes))
			for _, n := range c.nodes {
				go func() { slept <- n.group.running().sleep() }()
			}
			k := propose(l, fmt.Sprint(i), 1)
			testkit.Must(t, k.wait(t))
			for range c.nodes {
				if !<-slept {
					t.Fatal("a node wrote as it stopped")
				}
			}
			want = append(want, k.head)
			time.Sleep(time.Duration(i%4) * commitDelay)
		}
		c.awaitSleep()
		if leading.group.Leading() != l {
			t.Error("the term has ended")
		}
		for _, n := range c.nodes {
			n.expectJournal(want...)
		}
	})
}

func TestSleepingFollowersReplaceALeaderThatStops(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, old *Leader, leading *node, _ []*node) {
		leading.stop()
		l, _, _ := c.leaderAfter(old.Term())
		testkit.Must(t, propose(l, "second", 1).wait(t))
		c.awaitSleep()
		leading.start()
		c.awaitSleep()
		leading.expectJournal("first", "second")
	})
}

// Its own view of the others stays good, so nothing but the barrier and the voters' terms can stop it.
func TestALeaderThatWasReplacedInItsSleepServesNothing(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, old *Leader, leading *node, others []*node) {
		var cut, healed atomic.Bool
		var misled sync.Map // the nodes whose watches the leader holds through this filter
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.to == leading.self.Node && cut.Load() && !healed.Load() {
				return nil, errCut
			}
			if e.from == leading.self.Node && e.GetWatch() != nil {
				misled.Store(e.to, true)
			}
			reply, err := e.handle()
			if e.from == leading.self.Node && reply.GetNode() != nil && !healed.Load() {
				reply.GetNode().Leaders, reply.GetNode().Reaches = nil, nil
			}
			return reply, err
		})
		for _, n := range others {
			eventually(t, "the leader watches through the filter", func() bool {
				_, ok := misled.Load(n.self.Node)
				return ok
			})
		}
		cut.Store(true)
		var l *Leader
		eventually(t, "there is another leader", func() bool {
			return slices.ContainsFunc(others, func(n *node) bool {
				l = n.group.Leading()
				return l != nil
			})
		})
		testkit.Must(t, propose(l, "second", 1).wait(t))
		if leading.group.Leading() != old || !leading.isAsleep() {
			t.Fatal("the old leader has noticed")
		}
		stale := propose(old, "stale", 1)
		if old.ReadIndex(t.Context()) == nil || stale.wait(t) == nil {
			t.Error("the old leader served a read or a write")
		}
		healed.Store(true)
		leading.stop()
		leading.start()
		c.awaitSleep()
		for _, n := range c.nodes {
			n.expectJournal("first", "second")
		}
	})
}

func TestASleepingLeaderCatchesUpAFollowerThatReturns(t *testing.T) {
	for _, loss := range []string{"a write", "its log"} {
		t.Run("without "+loss, func(t *testing.T) {
			whileAsleep(t, 3, func(t *testing.T, c *cluster, l *Leader, _ *node, others []*node) {
				want, away := []string{"first"}, others[1]
				away.stop()
				if loss == "its log" {
					testkit.Must(t, os.RemoveAll(filepath.Join(away.dir, "log")))
				} else {
					want = append(want, fill(t, l, "missed", 1)...)
				}
				c.awaitSleep()
				away.start()
				if now, _, _ := c.awaitSleep(); now != l {
					t.Error("the term has ended")
				}
				away.expectJournal(want...)
			})
		})
	}
}

// The follower has the whole log, so nothing but its commit index says that it is owed anything.
func TestAFollowerThatMissedOnlyTheLastCommitHearsOfItAfterTheLeaderHasSlept(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, l *Leader, leading *node, others []*node) {
		away := others[0]
		var cut atomic.Bool
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if cut.Load() && e.to == away.self.Node {
				return nil, errCut
			}
			if e.to == away.self.Node && len(e.GetAppend().GetEntries()) > 0 {
				defer cut.Store(true)
			}
			return e.handle()
		})
		testkit.Must(t, propose(l, "second", 1).wait(t))
		eventually(t, "the leader sleeps", leading.isAsleep)
		away.expectJournal("first")
		if away.log().Last() != l.log.Last() || away.isAsleep() {
			t.Fatalf("the follower must be awake with the whole log, and is at %v", away.log().Last())
		}
		cut.Store(false)
		c.awaitSleep()
		away.expectJournal("first", "second")
	})
}

func TestASleepingGroupFollowsItsPlacement(t *testing.T) {
	whileAsleep(t, 3, func(t *testing.T, c *cluster, _ *Leader, _ *node, others []*node) {
		placement := statemachine.Placement{Epoch: 2, Voters: []statemachine.Member{others[1].self, others[0].self}}
		for _, n := range c.nodes {
			n.group.Place(placement)
		}
		eventually(t, "the group has moved, and sleeps again", func() bool {
			l := others[1].group.Leading()
			return l != nil && l.membership().Is(placement.Voters, nil) && others[0].isAsleep() && others[1].isAsleep()
		})
		testkit.Must(t, propose(others[1].group.Leading(), "second", 1).wait(t))
		others[1].expectJournal("first", "second")
	})
}

// A lone voter has nobody to send an append to, so nothing wakes it.
func TestALeaderIsLeftAloneAgainAfterItsRecheck(t *testing.T) {
	for _, voters := range []int32{1, 3} {
		t.Run(fmt.Sprint(voters, " voters"), func(t *testing.T) {
			whileAsleep(t, voters, func(t *testing.T, c *cluster, l *Leader, _ *node, _ []*node) {
				var appends atomic.Int32
				c.intercept(func(e exchange) (*peerpb.Reply, error) {
					if e.GetAppend() != nil {
						appends.Add(1)
					}
					return e.handle()
				})
				time.Sleep(2*recheckAfter + sweepInterval)
				if now, _, _ := c.awaitSleep(); now != l {
					t.Error("the term has ended")
				}
				// The time holds one or two rechecks.
				if got := appends.Load(); got < voters-1 || got > 2*(voters-1) {
					t.Errorf("%d followers were sent %d appends", voters-1, got)
				}
			})
		})
	}
}
