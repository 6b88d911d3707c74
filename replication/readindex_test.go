package replication

import (
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// leadMore opens more groups on every node, and returns their leaders once the first node has them all.
func (c *cluster) leadMore(count int) (leaders []*Leader) {
	for i := range count {
		id := fmt.Sprint("more", i)
		for _, n := range c.nodes {
			_, err := n.host.Open(Spec{
				ID: id, Founders: c.placement.Voters, Machine: new(journal), NewMachine: func() statemachine.Machine { return new(journal) },
				Storage: NewSegmentStorage(segment.NewPool(segment.PoolConfig{FS: n.fs}), filepath.Join(n.dir, id)),
			}, c.placement)
			testkit.Must(c.t, err)
		}
		g := c.nodes[0].host.Group(id)
		eventually(c.t, "the first node leads", func() bool { return g.Leading() != nil })
		leaders = append(leaders, g.Leading())
	}
	return leaders
}

func TestOneRoundConfirmsEachOfManyLeadersOnItsOwn(t *testing.T) {
	for version, wantCalls := range map[uint32]int32{1: 2 * 4, 2: 2} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				c := newCluster(t, 3, 0)
				c.nodes[1].version, c.nodes[2].version = version, version
				leaders := c.start().leadMore(4)
				var calls atomic.Int32
				c.intercept(func(e exchange) (*peerpb.Reply, error) {
					if (version == 1 && e.GetReadTerm() != nil) || (version == 2 && e.GetReadTerms() != nil) {
						calls.Add(1)
					}
					return e.handle()
				})
				// The second has one voter left beside its leader, the third none, and those of the last are in a later term.
				c.nodes[1].host.Stop(leaders[1].id)
				for _, n := range c.nodes[1:] {
					n.host.Stop(leaders[2].id)
					n.host.Group(leaders[3].id).hard.update(func(h *hardState) { h.vote.CurrentTerm++ })
				}
				for i, err := range ReadIndexes(t.Context(), append(leaders, leaders[0])) {
					if refused := i == 2 || i == 3; refused != (err != nil) || (refused && errcode.CodeOf(err) != errcode.NotLeader) {
						t.Errorf("leader %d got %v", i, err)
					}
				}
				if calls.Load() != wantCalls {
					t.Errorf("the round took %d calls, want %d", calls.Load(), wantCalls)
				}
			})
		})
	}
}

func TestAReadDoesNotShareARoundThatWasAnsweredBeforeIt(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		l := c.ledByFirst()
		var answered atomic.Int32
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			reply, err := e.handle()
			if e.GetReadTerms() != nil {
				answered.Add(1)
				time.Sleep(readIndexTimeout / 4)
			}
			return reply, err
		})
		var early sync.WaitGroup
		defer early.Wait()
		early.Go(func() { _ = l.ReadIndex(t.Context()) })
		eventually(t, "both voters have answered", func() bool { return answered.Load() == 2 })
		for _, n := range c.nodes[1:] {
			n.group.hard.update(func(h *hardState) { h.vote.CurrentTerm++ })
		}
		if err := l.ReadIndex(t.Context()); err == nil {
			t.Error("a read passed on answers from before it began")
		}
	})
}

func TestAVoterThatHangsNeitherDelaysReadsNorCollectsThem(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		l, hung := c.ledByFirst(), c.nodes[2].self
		c.intercept(func(e exchange) (*peerpb.Reply, error) {
			if e.GetReadTerms() != nil && e.to == hung.Node {
				<-e.ctx.Done()
			}
			return e.handle()
		})
		began := time.Now()
		for range 100 {
			testkit.Must(t, l.ReadIndex(t.Context()))
		}
		reader := l.termReaderOf(hung)
		reader.mu.Lock()
		defer reader.mu.Unlock()
		if time.Since(began) >= readIndexTimeout || len(reader.next) > 4 {
			t.Errorf("the reads took %v, and %d wait for the hung voter", time.Since(began), len(reader.next))
		}
	})
}
