package replication

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// LeaderInfo is a live node's word that it leads a group, like Kafka's LeaderAndIsr.
// It routes requests and holds off elections; no guarantee rests on it.
type LeaderInfo struct {
	Leader statemachine.Member
	Term   uint64
	// InSync lists the nodes that are caught up with the leader, the leader included.
	// It is empty until the leader can serve.
	InSync []int32
	// SettledEpoch is the epoch of the placement that the group has reached, or 0.
	SettledEpoch uint64
}

func (i LeaderInfo) equal(other LeaderInfo) bool {
	return i.Term == other.Term && i.SettledEpoch == other.SettledEpoch && slices.Equal(i.InSync, other.InSync)
}

// leaderDirectory knows who leads each group, from this node's supervisor and the other nodes' answers to the detector.
type leaderDirectory struct {
	detector  *liveness.Detector
	published wait.Signal // own changed
	merged    wait.Signal // all changed

	mu       sync.RWMutex
	own, all map[string]LeaderInfo
	wire     []*peerpb.Claim // own
	version  uint64          // of own
}

// publish replaces the groups that this node leads.
func (d *leaderDirectory) publish(own map[string]LeaderInfo) {
	wire := make([]*peerpb.Claim, 0, len(own))
	for group, info := range own {
		wire = append(wire, &peerpb.Claim{Group: group, Term: info.Term, InSync: info.InSync, SettledEpoch: info.SettledEpoch})
	}
	d.mu.Lock()
	// Random, so that a restarted node cannot repeat a version that a watcher has seen.
	d.own, d.wire, d.version = own, wire, rand.Uint64()|1
	d.mu.Unlock()
	d.published.Broadcast()
	d.merge()
}

// merge keeps the leader of the highest term for each group.
func (d *leaderDirectory) merge() {
	d.mu.Lock()
	all := make(map[string]LeaderInfo, len(d.all))
	maps.Copy(all, d.own)
	d.detector.EachLeader(func(leader statemachine.Member, c *peerpb.Claim) {
		if c.GetTerm() > all[c.GetGroup()].Term {
			all[c.GetGroup()] = LeaderInfo{Leader: leader, Term: c.GetTerm(), InSync: c.GetInSync(), SettledEpoch: c.GetSettledEpoch()}
		}
	})
	d.all = all
	d.mu.Unlock()
	d.merged.Broadcast()
}

// awaitChange answers another node's long poll.
func (d *leaderDirectory) awaitChange(ctx context.Context, seen uint64) *peerpb.NodeState {
	changed := d.published.Next()
	if state := d.since(seen); state.GetVersion() != seen {
		return state
	}
	wait.For(ctx, changed, liveness.WatchHold)
	return d.since(seen)
}

func (d *leaderDirectory) since(seen uint64) *peerpb.NodeState {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.version == seen {
		return &peerpb.NodeState{Version: seen}
	}
	return &peerpb.NodeState{Version: d.version, Leaders: d.wire}
}

func (d *leaderDirectory) lookup(group string) (LeaderInfo, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	info, ok := d.all[group]
	return info, ok
}

func (d *leaderDirectory) changed() <-chan struct{} { return d.merged.Next() }

// awaitLeader waits until a leader of a later term can serve, or ctx ends.
func (d *leaderDirectory) awaitLeader(ctx context.Context, group string, afterTerm uint64) {
	_ = d.merged.Until(ctx, func() bool {
		info, _ := d.lookup(group)
		return info.Term > afterTerm && len(info.InSync) > 0
	})
}
