package replication

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// ledByFirst returns once the preferred replica leads, and the others have caught up.
func (c *cluster) ledByFirst() (l *Leader) {
	eventually(c.t, "the preferred replica leads", func() bool { return c.nodes[0].group.Leading() != nil })
	l, _, _ = c.settle()
	return l
}

// zeroFillTail leaves a stopped node's log as a power cut can: longer, and with zeros at the end.
func (n *node) zeroFillTail() {
	t := n.cluster.t
	files, err := filepath.Glob(filepath.Join(n.dir, "log", "*.log"))
	testkit.Must(t, err)
	data, err := os.ReadFile(files[len(files)-1])
	testkit.Must(t, err, os.WriteFile(files[len(files)-1], append(data, make([]byte, 512)...), 0o600))
}

func TestALostTailDoesNotWaitForAVoterThatWasReplaced(t *testing.T) {
	cl := newCluster(t, 3, 1).start()
	a, b, c, d := cl.nodes[0], cl.nodes[1], cl.nodes[2], cl.nodes[3]
	l := cl.ledByFirst()
	heads := fill(t, l, "before", 1)
	cl.settle()
	b.stop()
	b.zeroFillTail()

	moved := statemachine.Placement{Voters: []statemachine.Member{a.self, b.self, d.self}, Epoch: 1}
	a.group.Place(moved)
	d.group.Place(moved)
	eventually(t, "D has replaced C", func() bool { return l.replica.appliedMembership().Is(moved.Voters, nil) })
	heads = append(heads, fill(t, l, "after", 1)...)
	c.stop()
	a.stop()
	a.dir, a.self.Disk, a.boot = t.TempDir(), "another", nil
	a.start()
	b.start()

	eventually(t, "D leads", func() bool { return d.group.Leading() != nil })
	d.expectJournal(heads...)
}

func TestAVoterWhoseDemotionReachedOnlyItselfGetsTheOthersALeader(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 4, 0).start()
		old, demoted := c.ledByFirst(), c.nodes[3]
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetAppend().GetTerm() == old.Term() && e.to != demoted.self.Node {
				return nil, errCut
			}
			return e.handle()
		})
		for _, n := range c.nodes {
			n.group.Place(statemachine.Placement{Voters: c.placement.Voters[:3], Learners: c.placement.Voters[3:], Epoch: 1})
		}
		eventually(t, "it has its demotion", func() bool { return !demoted.group.running().node.Members().IsVoter(demoted.self) })
		c.nodes[0].stop()

		var l *Leader
		eventually(t, "a voter leads", func() bool {
			return slices.ContainsFunc(c.nodes[1:3], func(n *node) bool {
				l = n.group.Leading()
				return l != nil
			})
		})
		testkit.Must(t, propose(l, "x", 0).wait(t))
	})
}

func TestALaterTermInTheAnswerToAReadDeposesTheLeader(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		old := c.ledByFirst()
		c.nodes[2].stop()
		c.nodes[1].handle(3, voteCall(old.Term()+5, segment.Position{}))
		if err := old.ReadIndex(t.Context()); errcode.CodeOf(err) != errcode.NotLeader {
			t.Fatalf("ReadIndex gave %v", err)
		}
		l, _, _ := c.leaderAfter(old.Term() + 5)
		testkit.Must(t, l.ReadIndex(t.Context()))
	})
}

func TestAVoteThatALostTailRefusesStillRaisesTheTerm(t *testing.T) {
	n := loneFollower(t)
	n.accepts(appendCall(2, founding, 0, "a"))
	n.stop()
	n.zeroFillTail()
	n.start()
	reply := n.handle(3, voteCall(7, at(2, 2)))
	if stored, _ := n.group.hard.onDisk(); reply.GetGranted() || reply.GetTerm() != 7 || stored.vote.CurrentTerm != 7 {
		t.Errorf("it answered %v, with %+v on disk", reply, stored)
	}
}

func TestALeaderWhoseSyncHangsAnswersItsWritesAndGivesWay(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		old, hung := c.ledByFirst(), c.nodes[0]
		hung.holdSyncs()
		// A checkpoint that hangs holds this too.
		hung.group.life.Lock()
		defer hung.group.life.Unlock()
		began := time.Now()
		if err := propose(old, "x", 10).wait(t); errcode.CodeOf(err) != errcode.OutcomeUnknown || time.Since(began) >= stallLimit {
			t.Fatalf("after %v, the write got %v", time.Since(began), err)
		}
		l, _, _ := c.leaderAfter(old.Term())
		testkit.Must(t, propose(l, "y", 10).wait(t))
	})
}
