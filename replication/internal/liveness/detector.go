// Package liveness is a node's one failure detector, in place of heartbeats in each of its groups.
// It long-polls every other node. The answer carries that node's clock, whether its disk is full or slow,
// and the groups that it leads. Elections and routing use this; no guarantee rests on it.
// It also brings the peers' stamps, and says when each has had its chance to fence this node (package lineage).
package liveness

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/lineage"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// maxClockLead bounds how far a stamped time can be ahead of a majority's clocks.
	maxClockLead = time.Second
	// A watch is answered within WatchHold. A node that takes watchTimeout is down.
	WatchHold    = 250 * time.Millisecond
	watchTimeout = 1500 * time.Millisecond
	redialDelay  = 50 * time.Millisecond
	// A node that is down for less than this may only be restarting, which is no cause for a warning.
	restartGrace = 30 * time.Second
	// SurveyTimeout bounds a starting node's wait for its first try of each peer.
	SurveyTimeout = 2 * time.Second
)

// Detector watches every other node. A node is alive while calls to it are answered, so a cut in
// either direction counts. Its exported fields must be set before the first call.
type Detector struct {
	Self    statemachine.Member
	Network *peer.Network
	Now     func() time.Time
	Logger  *slog.Logger
	// OnChange is called after a node has come or gone, or has said something new of its disk or its links.
	OnChange func()
	// OnClaims is given each answer in which a node's claims have changed, and nil when they no longer count.
	// It must not call the Detector.
	OnClaims func(from statemachine.Member, state *peerpb.NodeState)
	Ledger   *lineage.Ledger

	changed wait.Signal
	mu      sync.RWMutex
	nodes   map[int32]*nodeView
}

// nodeView is the last that was heard from a node.
type nodeView struct {
	// tried is set once the node has answered, or has been found out of reach.
	tried    bool
	alive    bool
	disk     string
	diskFull bool
	diskSlow bool
	reaches  []int32
	clock    time.Time // its clock at heardAt
	heardAt  time.Time
	stop     context.CancelFunc
	// exitedAt is when it was last lost by a closed connection, and not by silence. It is zero while the node is up.
	exitedAt time.Time
	// warnAt is when to warn that the node is still down. It is zero while the node is up.
	warnAt time.Time
	warned bool
}

// Track starts and stops watchers to match the nodes that the network knows.
func (d *Detector) Track(ctx context.Context, spawn func(func())) {
	known := d.Network.Addresses()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.nodes == nil {
		d.nodes = map[int32]*nodeView{}
	}
	for node, view := range d.nodes {
		if _, ok := known[node]; !ok {
			view.stop()
			delete(d.nodes, node)
			d.OnClaims(statemachine.Member{Node: node}, nil)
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

func (d *Detector) watch(ctx context.Context, node int32, view *nodeView) {
	defer d.OnChange()
	var seen uint64
	for delay := redialDelay; ctx.Err() == nil; {
		state, disk, err := d.ask(ctx, node, seen)
		if err == nil {
			d.Ledger.Saw(statemachine.Member{Node: node, Disk: disk}, state.GetRun())
			d.heard(node, view, disk, state, state.GetVersion() != seen)
			seen, delay = state.GetVersion(), redialDelay
			continue
		}
		if seen != 0 {
			d.Ledger.Hurry() // What this node knows may be all that is left, and it may be the next to fail.
		}
		seen = 0
		if ctx.Err() == nil {
			d.lost(node, view, err)
		}
		wait.Sleep(ctx, delay)
		delay = min(delay+redialDelay/5, 4*redialDelay)
	}
}

func (d *Detector) ask(ctx context.Context, node int32, seen uint64) (*peerpb.NodeState, string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	reply, err := d.Network.Call(ctx, node, peer.Control, &peerpb.Call{Body: &peerpb.Call_Watch{Watch: &peerpb.Watch{SeenVersion: seen, TakesChanges: true}}})
	if err != nil {
		return nil, "", err
	}
	hello := d.Network.Hello(node)
	if hello == nil {
		return nil, "", peer.ErrNotSent
	}
	return reply.GetNode(), hello.GetMember().GetDisk(), errcode.FromProto(reply.GetError())
}

func (d *Detector) heard(node int32, view *nodeView, disk string, state *peerpb.NodeState, newLeaders bool) {
	d.mu.Lock()
	returned := !view.alive && (view.warned || !view.heardAt.IsZero())
	changed := !view.alive || view.disk != disk || view.diskFull != state.GetDiskFull() || view.diskSlow != state.GetDiskSlow() ||
		!slices.Equal(view.reaches, state.GetReaches())
	view.exitedAt, view.warnAt, view.warned = time.Time{}, time.Time{}, false
	view.tried, view.alive, view.disk, view.diskFull = true, true, disk, state.GetDiskFull()
	view.diskSlow, view.reaches = state.GetDiskSlow(), state.GetReaches()
	view.clock, view.heardAt = time.UnixMilli(state.GetClockMs()), time.Now()
	if newLeaders && d.nodes[node] == view { // A watcher that was stopped may have a successor.
		d.OnClaims(statemachine.Member{Node: node, Disk: disk}, state)
	}
	d.mu.Unlock()
	if returned {
		d.Logger.Info("a broker is reachable again", "broker", node)
	}
	if changed {
		d.changed.Broadcast()
		d.OnChange()
	}
}

func (d *Detector) lost(node int32, view *nodeView, cause error) {
	d.mu.Lock()
	wasAlive := view.alive
	firstTry := !view.tried && !errors.Is(cause, peer.ErrStarting)
	view.tried, view.alive = view.tried || firstTry, false
	if wasAlive && d.nodes[node] == view {
		d.OnClaims(statemachine.Member{Node: node}, nil)
	}
	if wasAlive && time.Since(view.heardAt) < watchTimeout {
		view.exitedAt = time.Now()
	}
	if view.warnAt.IsZero() {
		view.warnAt = time.Now().Add(restartGrace)
	}
	warn := !view.warned && time.Now().After(view.warnAt)
	view.warned = view.warned || warn
	d.mu.Unlock()
	d.Network.Reset(node)
	if warn {
		d.Logger.Warn("a broker is still unreachable", "broker", node, "error", cause)
	}
	if wasAlive {
		d.Logger.Info("a broker is unreachable", "broker", node, "error", cause)
	}
	if wasAlive || firstTry {
		d.changed.Broadcast()
		d.OnChange()
	}
}

// Surveyed reports whether the nodes that the network knows, and these members too, have all been tried.
func (d *Detector) Surveyed(members []statemachine.Member) bool {
	nodes := slices.Collect(maps.Keys(d.Network.Addresses()))
	for _, member := range members {
		nodes = append(nodes, member.Node)
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return !slices.ContainsFunc(nodes, func(node int32) bool {
		return node != d.Self.Node && (d.nodes[node] == nil || !d.nodes[node].tried)
	})
}

// Changed returns a channel that is closed when a node has been tried, or whenever OnChange has cause.
func (d *Detector) Changed() <-chan struct{} { return d.changed.Next() }

func (d *Detector) Alive(member statemachine.Member) bool {
	if member == d.Self {
		return true
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.disk == member.Disk
}

// ExitedAt returns when a node that is down closed its connection, as one that stops or crashes does. It is zero for one that fell silent.
func (d *Detector) ExitedAt(node int32) time.Time {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if view := d.nodes[node]; view != nil {
		return view.exitedAt
	}
	return time.Time{}
}

// Replaced reports whether a member's node is running with another disk.
func (d *Detector) Replaced(member statemachine.Member) bool {
	if member.Node == d.Self.Node {
		return member != d.Self
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.disk != member.Disk
}

func (d *Detector) WaitAlive(ctx context.Context, member statemachine.Member) error {
	if d.Alive(member) {
		return nil
	}
	return d.changed.Until(ctx, func() bool { return d.Alive(member) })
}

func (d *Detector) DiskFull(member statemachine.Member) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.diskFull
}

// DiskSlow reports what a live node's DiskTimer says.
func (d *Detector) DiskSlow(member statemachine.Member) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	view := d.nodes[member.Node]
	return view != nil && view.alive && view.diskSlow
}

// BoundedNow returns this node's time, held back to maxClockLead past the latest
// time that a majority of voters has reached. An unheard voter has reached none.
func (d *Detector) BoundedNow(voters []statemachine.Member) time.Time {
	now := d.Now().Round(0)
	clocks := make([]time.Time, 0, 8)
	d.mu.RLock()
	for _, voter := range voters {
		if voter == d.Self {
			clocks = append(clocks, now)
		} else if view := d.nodes[voter.Node]; view != nil && !view.heardAt.IsZero() {
			clocks = append(clocks, view.clock.Add(time.Since(view.heardAt)))
		}
	}
	d.mu.RUnlock()
	majority := quorum.Majority(voters)
	if len(clocks) < majority {
		return time.UnixMilli(0)
	}
	slices.SortFunc(clocks, time.Time.Compare)
	if limit := clocks[len(clocks)-majority].Add(maxClockLead); limit.Before(now) {
		return limit
	}
	return now
}
