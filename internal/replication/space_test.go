package replication

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/pb/peerpb"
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
	c := newCluster(t, 3, 0).start()
	eventually(t, "the preferred replica leads", func() bool { return c.nodes[0].group.Leading() != nil })
	l, leading, others := c.settle()
	roomIs := func(want Room) func() bool { return func() bool { return l.Room(t.Context(), 0) == want } }

	c.cutAppendsTo(others[0])
	fill(t, l, "a", 1)
	eventually(t, "the replica is out of sync", func() bool { return !l.health(time.Now()).has(others[0].self) })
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
}

func TestRoomWaitsForAVoterThatIsNeeded(t *testing.T) {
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
}
