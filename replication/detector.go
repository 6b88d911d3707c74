package replication

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// maxClockLead bounds how far a stamped time can be ahead of a majority's clocks.
	maxClockLead = time.Second
	// A watch is answered within watchHold. A node that takes watchTimeout is down.
	watchHold    = 250 * time.Millisecond
	watchTimeout = 1500 * time.Millisecond
	redialDelay  = 50 * time.Millisecond
	// A node that is down for less than this may only be restarting, which is no cause for a warning.
	restartGrace = 30 * time.Second
)

// detector watches every other node, on behalf of all groups. A node is alive
// while calls to it are answered, so a cut in either direction counts.
type detector struct {
	self    statemachine.Member
	network *peer.Network
	now     func() time.Time
	logger  *slog.Logger
	// onChange is called after a node's liveness or claims have changed.
	onChange func()
	changed  wait.Signal

	mu    sync.RWMutex
	nodes map[int32]*nodeView
}

// nodeView is the last that was heard from a node.
type nodeView struct {
	alive    bool
	disk     string
	diskFull bool
	claims   []*peerpb.Claim
	clock    time.Time // its clock at heardAt
	heardAt  time.Time
	stop     context.CancelFunc
	// warnAt is when to warn that the node is still down. It is zero while the node is up.
	warnAt time.Time
	warned bool
}

// track starts and stops watchers to match the nodes that the network knows.
func (d *detector) track(ctx context.Context, spawn func(func())) {
	known := d.network.Addresses()
	d.mu.Lock()
	defer d.mu.Unlock()
	for node, view := range d.nodes {
		if _, ok := known[node]; !ok {
			view.stop()
			delete(d.nodes, node)
		}
	}
	for node := range known {
		if d.nodes[node] == nil {
			ctx, stop := context.WithCancel(ctx)
			view := &nodeView{stop: stop}
			d.nodes[node] = view
			spawn(func() { d.watch(ctx, node, view) })
		}
	}
}

func (d *detector) watch(ctx context.Context, node int32, view *nodeView) {
	defer d.onChange()
	var seen uint64
	for delay := redialDelay; ctx.Err() == nil; {
		state, disk, err := d.ask(ctx, node, seen)
		if err == nil {
			d.heard(node, view, disk, state, state.GetVersion() != seen)
			seen, delay = state.GetVersion(), redialDelay
			continue
		}
		seen = 0
		if ctx.Err() == nil {
			d.lost(node, view, err)
		}
		wait.Sleep(ctx, delay)
		delay = min(delay+redialDelay/5, 4*redialDelay)
	}
}

func (d *detector) ask(ctx context.Context, node int32, seen uint64) (*peerpb.NodeState, string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	reply, err := d.network.Call(ctx, node, peer.Control, &peerpb.Call{Body: &peerpb.Call_Watch{Watch: &peerpb.Watch{SeenVersion: seen}}})
	if err != nil {
		return nil, "", err
	}
	hello := d.network.Hello(node)
	if hello == nil {
		return nil, "", peer.ErrNotSent
	}
	return reply.GetNode(), hello.GetMember().GetDisk(), errcode.FromProto(reply.GetError())
}

func (d *detector) heard(node int32, view *nodeView, disk string, state *peerpb.NodeState, newClaims bool) {
	d.mu.Lock()
	returned := !view.alive && (view.warned || !view.heardAt.IsZero())
	view.warnAt, view.warned = time.Time{}, false
	view.alive, view.disk, view.diskFull = true, disk, state.GetDiskFull()
	view.clock, view.heardAt = time.UnixMilli(state.GetClockMs()), time.Now()
	if newClaims {
		view.claims = state.GetClaims()
	}
	d.mu.Unlock()
	if returned {
		d.logger.Info("a broker is reachable again", "broker", node)
	}
	if newClaims {
		d.changed.Broadcast()
		d.onChange()
	}
}

func (d *detector) lost(node int32, view *nodeView, cause error) {
	d.mu.Lock()
	wasAlive := view.alive
	view.alive, view.claims = false, nil
	if view.warnAt.IsZero() {
		view.warnAt = time.Now().Add(restartGrace)
	}
	warn := !view.warned && time.Now().After(view.warnAt)
	view.warned = view.warned || warn
	d.mu.Unlock()
	d.network.Reset(node)
	if warn {
		d.logger.Warn("a broker is still unreachable", "broker", node, "error", cause)
	}
	if wasAlive {
		d.logger.Info("a broker is unreachable", "broker", node, "error", cause)
		d.onChange()
	}
}

func (d *detector) alive(member statemachine.Member) bool {
	if member == d.self {
		return true
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.disk == member.Disk
}

// replaced reports whether a member's node is running with another disk.
func (d *detector) replaced(member statemachine.Member) bool {
	if member.Node == d.self.Node {
		return member != d.self
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.disk != member.Disk
}

func (d *detector) waitAlive(ctx context.Context, member statemachine.Member) error {
	if d.alive(member) {
		return nil
	}
	return d.changed.Until(ctx, func() bool { return d.alive(member) })
}

func (d *detector) countAlive(members []statemachine.Member) (count int) {
	for _, member := range members {
		if d.alive(member) {
			count++
		}
	}
	return count
}

func (d *detector) isFull(member statemachine.Member) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.diskFull
}

// eachClaim visits the claims of the live nodes.
func (d *detector) eachClaim(visit func(by statemachine.Member, claim *peerpb.Claim)) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for node, view := range d.nodes {
		for _, claim := range view.claims {
			visit(statemachine.Member{Node: node, Disk: view.disk}, claim)
		}
	}
}

// boundedNow returns this node's time, held back to maxClockLead past the latest
// time that a majority of voters has reached. An unheard voter has reached none.
func (d *detector) boundedNow(voters []statemachine.Member) time.Time {
	now := d.now().Round(0)
	clocks := make([]time.Time, 0, 8)
	d.mu.RLock()
	for _, voter := range voters {
		if voter == d.self {
			clocks = append(clocks, now)
		} else if view := d.nodes[voter.Node]; view != nil && !view.heardAt.IsZero() {
			clocks = append(clocks, view.clock.Add(time.Since(view.heardAt)))
		}
	}
	d.mu.RUnlock()
	quorum := len(voters)/2 + 1
	if len(clocks) < quorum {
		return time.UnixMilli(0)
	}
	slices.SortFunc(clocks, time.Time.Compare)
	if limit := clocks[len(clocks)-quorum].Add(maxClockLead); limit.Before(now) {
		return limit
	}
	return now
}
