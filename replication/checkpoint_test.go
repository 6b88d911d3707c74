package replication

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func (g *Group) isCheckpointed() bool {
	r := g.opened.Load()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checkpointed == r.log.Last().Index
}

func TestSmallCheckpointsTakeTurnsAndALargeOneDoesNotWaitForThem(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const after, rounds = 2 * time.Second, 5
		c := newCluster(t, 1, 0).start()
		n := c.nodes[0]
		pool := segment.NewPool(segment.PoolConfig{FS: n.fs})
		var groups []*Group
		for i := range rounds*smallCheckpointsPerSecond + 1 {
			id := fmt.Sprint("many-", i)
			g, err := n.host.Open(Spec{
				ID: id, Founders: c.placement.Voters, Storage: NewSegmentStorage(pool, filepath.Join(n.dir, id)), Machine: new(journal),
				NewMachine: func() statemachine.Machine { return new(journal) }, CheckpointAfter: after,
			}, c.placement)
			testkit.Must(t, err)
			groups = append(groups, g)
		}
		large, small := groups[0], groups[1:]
		for _, g := range groups {
			eventually(t, g.id+" is led", func() bool { return g.Leading() != nil })
		}
		saved := func() (count int) {
			for _, g := range small {
				if g.isCheckpointed() {
					count++
				}
			}
			return count
		}
		testkit.Must(t, propose(large.Leading(), "large", smallCheckpointBytes).wait(t))
		eventually(t, "the large checkpoint is saved", large.isCheckpointed)
		if count := saved(); count > 2*smallCheckpointsPerSecond {
			t.Errorf("%d small checkpoints were saved by then", count)
		}
		eventually(t, "every small one is saved", func() bool { return saved() == len(small) })
	})
}
