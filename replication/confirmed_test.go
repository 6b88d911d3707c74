package replication

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func TestAnOldPlacementIsFollowedOnceItIsConfirmedAtTheLogsEpoch(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 4, 0).start()
		l, all := c.ledByFirst(), c.placement.Voters
		c.nodes[0].group.Place(statemachine.Placement{Voters: all[:3], Learners: all[3:], Epoch: 9})
		eventually(t, "the fourth is a learner", func() bool { return l.replica.appliedMembership().Is(all[:3], all[3:]) })

		var confirmed atomic.Uint64
		confirmed.Store(8)
		c.nodes[0].group.Place(statemachine.Placement{Voters: all, Epoch: 2, Confirmed: &confirmed})
		promoted := func() bool { return l.replica.appliedMembership().Is(all, nil) }
		notFor(t, 2*time.Second, "an older placement undid a newer", promoted)
		confirmed.Store(10)
		eventually(t, "the fourth votes again", promoted)
		if epoch := l.replica.appliedMembership().Epoch; epoch != 10 {
			t.Errorf("the change has epoch %d, want that of the confirmation", epoch)
		}
	})
}
