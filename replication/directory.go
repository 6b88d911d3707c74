package replication

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// maxChanges bounds the changes of its own claims that a node remembers. A watcher that is further behind gets all the claims.
const maxChanges = 1 << 14

// LeaderInfo is a live node's word that it leads a group, like Kafka's LeaderAndIsr.
// It routes requests and holds off elections; no guarantee rests on it.
type LeaderInfo struct {
	Leader statemachine.Member
	Term   uint64
	// InSync lists the nodes that are caught up with the leader, the leader included.
	// It is empty until the leader can serve.
	InSync []int32
	// SettledEpoch is the epoch of a placement that the group has reached, or 0 if it has not reached its latest.
	// While the group sleeps, it does not follow later placements that differ only in their epoch.
	SettledEpoch uint64
}

func (i LeaderInfo) equal(other LeaderInfo) bool {
	return i.Term == other.Term && i.SettledEpoch == other.SettledEpoch && slices.Equal(i.InSync, other.InSync)
}

// leaderDirectory knows who leads each group, from this node's supervisor and the other nodes' answers to the detector.
// Both bring only what has changed, and the work here is in proportion to that.
type leaderDirectory struct {
	self int32
	// onChange is told of each group for which another node's claim has changed. It is called under mu.
	onChange  func(group string)
	published wait.Signal // this node's claims changed
	merged    wait.Signal // any did

	mu sync.RWMutex
	// claims has, by group, at most one for each node. There are several only until a deposed leader hears of it.
	claims map[string][]LeaderInfo
	// version rises by one with each change of this node's claims. recent names the groups of the latest, oldest first.
	version uint64
	recent  []string
}

func newLeaderDirectory(self int32, onChange func(group string)) *leaderDirectory {
	// The version starts at random, so that a restarted node does not repeat one that a watcher has seen.
	return &leaderDirectory{self: self, onChange: onChange, claims: map[string][]LeaderInfo{}, version: 1<<62 + rand.Uint64N(1<<62)}
}

// set replaces a node's claim to a group, under mu. One of term 0 withdraws it.
func (d *leaderDirectory) set(group string, node int32, info LeaderInfo) {
	claims := slices.DeleteFunc(d.claims[group], func(c LeaderInfo) bool { return c.Leader.Node == node })
	if info.Term > 0 {
		claims = append(claims, info)
	}
	if len(claims) == 0 {
		delete(d.claims, group)
	} else {
		d.claims[group] = claims
	}
}

// claimOf needs mu, and returns the zero LeaderInfo for none.
func (d *leaderDirectory) claimOf(group string, node int32) LeaderInfo {
	for _, claim := range d.claims[group] {
		if claim.Leader.Node == node {
			return claim
		}
	}
	return LeaderInfo{}
}

// publish changes this node's claims.
func (d *leaderDirectory) publish(changes map[string]LeaderInfo) {
	if len(changes) == 0 {
		return
	}
	d.mu.Lock()
	for group, info := range changes {
		d.set(group, d.self, info)
		d.version++
		d.recent = append(d.recent, group)
	}
	d.recent = d.recent[max(len(d.recent)-maxChanges, 0):]
	d.mu.Unlock()
	d.published.Broadcast()
	d.merged.Broadcast()
}

// merge takes another node's claims, or the changes to them. A nil state withdraws all.
func (d *leaderDirectory) merge(from statemachine.Member, state *peerpb.NodeState) {
	defer d.merged.Broadcast()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !state.GetChangesOnly() {
		for group := range d.claims {
			if d.claimOf(group, from.Node).Term > 0 {
				d.set(group, from.Node, LeaderInfo{})
				d.onChange(group)
			}
		}
	}
	for _, c := range state.GetLeaders() {
		d.set(c.GetGroup(), from.Node, LeaderInfo{Leader: from, Term: c.GetTerm(), InSync: c.GetInSync(), SettledEpoch: c.GetSettledEpoch()})
		d.onChange(c.GetGroup())
	}
}

// awaitChange answers another node's long poll.
func (d *leaderDirectory) awaitChange(ctx context.Context, watch *peerpb.Watch) *peerpb.NodeState {
	changed := d.published.Next()
	if state := d.answer(watch); state.GetVersion() != watch.GetSeenVersion() {
		return state
	}
	wait.For(ctx, changed, liveness.WatchHold)
	return d.answer(watch)
}

func (d *leaderDirectory) answer(watch *peerpb.Watch) *peerpb.NodeState {
	d.mu.RLock()
	defer d.mu.RUnlock()
	state := &peerpb.NodeState{Version: d.version}
	add := func(group string, info LeaderInfo) {
		state.Leaders = append(state.Leaders, &peerpb.Claim{Group: group, Term: info.Term, InSync: info.InSync, SettledEpoch: info.SettledEpoch})
	}
	switch missed := d.version - watch.GetSeenVersion(); {
	case missed == 0:
	case watch.GetTakesChanges() && missed <= uint64(len(d.recent)):
		state.ChangesOnly = true
		for _, group := range d.recent[uint64(len(d.recent))-missed:] {
			add(group, d.claimOf(group, d.self))
		}
	default:
		for group := range d.claims {
			if info := d.claimOf(group, d.self); info.Term > 0 {
				add(group, info)
			}
		}
	}
	return state
}

// lookup returns the claim of the highest term.
func (d *leaderDirectory) lookup(group string) (info LeaderInfo, ok bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, claim := range d.claims[group] {
		if claim.Term > info.Term || (claim.Term == info.Term && claim.Leader.Node == d.self) {
			info = claim
		}
	}
	return info, info.Term > 0
}

func (d *leaderDirectory) changed() <-chan struct{} { return d.merged.Next() }

// awaitLeader waits until a leader of a later term can serve, or ctx ends.
func (d *leaderDirectory) awaitLeader(ctx context.Context, group string, afterTerm uint64) {
	_ = d.merged.Until(ctx, func() bool {
		info, _ := d.lookup(group)
		return info.Term > afterTerm && len(info.InSync) > 0
	})
}
