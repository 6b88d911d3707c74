package replication

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// cutAppendsTo leaves the node answering the failure detector, as one whose replica has stopped does.
func (c *cluster) cutAppendsTo(n *node) {
	c.intercept(func(e exchange) (*peerpb.Reply, error) {
		if e.to == n.self.Node && e.GetAppend() != nil {
			return nil, errCut
		}
		return e.handle()
	})
}

func TestRoomCountsOnlyVotersThatCanTakeTheData(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		eventually(t, "the preferred replica leads", func() bool { return c.nodes[0].group.Leading() != nil })
		l, leading, others := c.settle()
		roomIs := func(want Room) func() bool { return func() bool { return l.Room(t.Context(), 0) == want } }

		c.cutAppendsTo(others[0])
		fill(t, l, "a", 1)
		eventually(t, "the replica is out of sync", func() bool { return !slices.Contains(l.inSync(time.Now()), others[0].self) })
		if room := l.room(); room != Enough {
			t.Fatalf("with no disk full, the room is %v", room)
		}

		others[1].host.SetSpace(Exhausted)
		eventually(t, "a full follower leaves too few", roomIs(OutOfReach))
		leading.host.SetSpace(Low)
		eventually(t, "two full disks leave no majority", roomIs(NoRoom))
		others[1].host.SetSpace(Ample)
		eventually(t, "a full leader leaves too few", roomIs(OutOfReach))
		notFor(t, 3*reviewInterval, "the leader handed over to a minority", func() bool { return l.ctx.Err() != nil })

		c.intercept(func(e exchange) (*peerpb.Reply, error) { return e.handle() })
		eventually(t, "a successor has room", func() bool {
			next, successor, _ := c.leaderAfter(l.Term())
			return successor != leading && next.Room(t.Context(), 0) == Enough
		})
	})
}

func TestRoomWaitsForAVoterThatIsNeeded(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		eventually(t, "the preferred replica leads", func() bool { return c.nodes[0].group.Leading() != nil })
		l, _, others := c.settle()
		c.cutAppendsTo(others[0])
		fill(t, l, "a", 1)
		others[1].host.SetSpace(Low)
		eventually(t, "the room is out of reach", func() bool { return l.room() == OutOfReach })

		answer := make(chan Room, 1)
		go func() { answer <- l.Room(t.Context(), waitLimit) }()
		notFor(t, reviewInterval, "it did not wait", func() bool { return len(answer) > 0 })
		c.intercept(func(e exchange) (*peerpb.Reply, error) { return e.handle() })
		if room := <-answer; room != Enough {
			t.Fatalf("once the voter could catch up, the room was %v", room)
		}
	})
}

func TestANewLeaderWaitsForItsFollowersBeforeItRefusesForRoom(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		old, full, _ := c.settle()
		// The leader that leaves its full disk is the only one to answer its successor.
		held, release := context.WithCancel(t.Context())
		defer release()
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetAppend().GetTerm() > old.Term() && e.to != full.self.Node {
				<-held.Done()
			}
			return e.handle()
		})
		beforeTerm := time.Now()
		full.host.SetSpace(Low)
		var l *Leader
		eventually(t, "a successor has heard only from the full disk", func() bool {
			next, successor, _ := c.leaderAfter(old.Term())
			l = next
			return successor != full && l.room() == OutOfReach
		})

		ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
		defer cancel()
		room := l.Room(ctx, 0)
		if age := time.Since(beforeTerm); room != OutOfReach || age < firstAnswerWait || ctx.Err() != nil {
			t.Errorf("with a silent follower, the room was %v after %v", room, age)
		}

		// The term stays new from here on, however slow the machine is.
		l.began = time.Now().Add(waitLimit)
		answer := make(chan Room, 1)
		go func() { answer <- l.Room(ctx, 0) }()
		notFor(t, 100*time.Millisecond, "it refused before the follower answered", func() bool { return len(answer) > 0 })
		release()
		if room := <-answer; room != Enough || ctx.Err() != nil {
			t.Errorf("once the follower answered, the room was %v, and the wait ended with %v", room, ctx.Err())
		}
	})
}
