package replication

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

// A leader that hears of its successor's term in a reply replaces its instance, just as the request for its vote arrives.
func TestATransferSurvivesVotersThatAreReplacingTheirInstances(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		old, _, others := c.settle()
		var asked [4]atomic.Bool
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetVote() != nil && !asked[e.to].Swap(true) {
				return nil, raftnode.ErrStopped
			}
			return e.handle()
		})
		began := time.Now()
		if !old.transferTo(t.Context(), others[0].self) {
			t.Fatal("the transfer was given up")
		}
		next, leading, _ := c.leaderAfter(old.Term())
		if took := time.Since(began); leading != others[0] || next.Term() != old.Term()+1 || took >= contactGrace {
			t.Errorf("after %v, node %d leads term %d; the transfer was from term %d to node %d", took, leading.self.Node, next.Term(), old.Term(), others[0].self.Node)
		}
	})
}
