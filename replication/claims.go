package replication

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// LeaderInfo is a live node's word that it leads a group. Claims route requests and
// hold off elections; no guarantee rests on them.
type LeaderInfo struct {
	Leader statemachine.Member
	Term   uint64
	// InSync lists the nodes that are level with the leader, the leader included.
	// It is empty until the leader can serve.
	InSync []int32
	// SettledEpoch is the epoch of the placement that the group has reached, or 0.
	SettledEpoch uint64
}

func (c LeaderInfo) equal(other LeaderInfo) bool {
	return c.Term == other.Term && c.SettledEpoch == other.SettledEpoch && slices.Equal(c.InSync, other.InSync)
}

// board holds this node's claims and everyone's.
type board struct {
	published wait.Signal // own claims changed
	merged    wait.Signal // any claim changed

	mu      sync.RWMutex
	own     map[string]LeaderInfo
	wire    []*peerpb.Claim
	version uint64
	all     map[string]LeaderInfo
}

// publish replaces this node's claims.
func (h *Host) publish(own map[string]LeaderInfo) {
	wire := make([]*peerpb.Claim, 0, len(own))
	for group, c := range own {
		wire = append(wire, &peerpb.Claim{Group: group, Term: c.Term, InSync: c.InSync, SettledEpoch: c.SettledEpoch})
	}
	b := &h.board
	b.mu.Lock()
	// Random, so that a restarted node cannot repeat a version that a watcher has seen.
	b.own, b.wire, b.version = own, wire, rand.Uint64()|1
	b.mu.Unlock()
	b.published.Broadcast()
	h.mergeClaims()
}

// mergeClaims keeps the claim of the highest term for each group.
func (h *Host) mergeClaims() {
	b := &h.board
	b.mu.Lock()
	all := make(map[string]LeaderInfo, len(b.all))
	for group, claim := range b.own {
		all[group] = claim
	}
	h.detector.eachClaim(func(by statemachine.Member, c *peerpb.Claim) {
		if c.GetTerm() > all[c.GetGroup()].Term {
			all[c.GetGroup()] = LeaderInfo{Leader: by, Term: c.GetTerm(), InSync: c.GetInSync(), SettledEpoch: c.GetSettledEpoch()}
		}
	})
	b.all = all
	b.mu.Unlock()
	b.merged.Broadcast()
}

// watched answers another node's detector.
func (h *Host) watched(ctx context.Context, seen uint64) *peerpb.NodeState {
	b := &h.board
	changed := b.published.Next()
	b.mu.RLock()
	current := b.version == seen
	b.mu.RUnlock()
	if current {
		wait.For(ctx, changed, watchHold)
	}
	state := &peerpb.NodeState{ClockMs: h.detector.now().UnixMilli(), DiskFull: h.diskFull()}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if state.Version = b.version; b.version != seen {
		state.Claims = b.wire
	}
	return state
}

// LeaderOf returns who leads a group, on any node, as far as this node can see.
func (h *Host) LeaderOf(group string) (LeaderInfo, bool) {
	h.board.mu.RLock()
	defer h.board.mu.RUnlock()
	claim, ok := h.board.all[group]
	return claim, ok
}

// LeadersChanged returns a channel that is closed when any claim changes.
func (h *Host) LeadersChanged() <-chan struct{} { return h.board.merged.Next() }
