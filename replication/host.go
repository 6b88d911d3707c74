package replication

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// maxParallel bounds the groups that are closed or transferred at once.
const maxParallel = 32

// Config is what a Host needs from its node.
type Config struct {
	Self    statemachine.Member
	Network *peer.Network
	Votes   *votes.Store
	Now     func() time.Time
	Logger  *slog.Logger
	// Keep durably copies a group's closed log under a name, for people to look at, and returns where it is.
	Keep func(ctx context.Context, group, name string) (path string, err error)
	// ScrubBytesPerSecond paces the background check of stored entries.
	ScrubBytesPerSecond int
}

// Host runs the groups of one node.
type Host struct {
	*hostEnv
	config Config

	mu     sync.RWMutex
	groups map[string]*Group
}

// NewHost starts a host with no groups.
func NewHost(config Config) *Host {
	h := &Host{hostEnv: newHostEnv(config), config: config, groups: map[string]*Group{}}
	// The run's first stamp goes with its first hello. If it fails, keepLedger says so and tries again.
	_ = h.saveLedger()
	h.background.Go(h.keepLedger)
	h.background.Go(h.supervise)
	h.background.Go(h.probeSlowDisk)
	h.background.Go(h.keepCheckpoints)
	h.everyGroup(repairRetryInterval, (*Group).retryRepairs)
	pace := func(bytes int) bool {
		return wait.Sleep(h.background.Context(), time.Duration(bytes)*time.Second/time.Duration(config.ScrubBytesPerSecond))
	}
	h.everyGroup(scrubPauseBytes*time.Second/time.Duration(config.ScrubBytesPerSecond), func(g *Group) { g.scrub(pace) })
	return h
}

// everyGroup starts a goroutine that pauses and then works on each group in turn, until the host closes.
func (h *Host) everyGroup(pause time.Duration, work func(*Group)) {
	h.background.Go(func(ctx context.Context) {
		for wait.Sleep(ctx, pause) {
			for _, g := range h.allGroups() {
				work(g)
			}
		}
	})
}

// Open starts this node's replica of a group. A replica that cannot be opened is
// reported by Group.Err and tried again; it does not fail the call.
func (h *Host) Open(spec Spec, placement statemachine.Placement) (*Group, error) {
	hard, err := loadHardState(h.config.Votes, &h.disk, spec.ID)
	if err != nil {
		return nil, err
	}
	g := openGroup(&groupEnv{hostEnv: h.hostEnv, id: spec.ID, spec: spec, logger: h.config.Logger.With("replica", spec.ID)}, hard, placement)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.groups[spec.ID] = g
	// What the group asked for until now was dropped, since the host did not know of it.
	h.dirtyGroups.add(spec.ID)
	h.unstamped.add(spec.ID)
	g.wakeSupervisor()
	return g, nil
}

// Group returns this node's replica of a group, or nil.
func (h *Host) Group(id string) *Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.groups[id]
}

func (h *Host) allGroups() []*Group {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.AppendSeq(make([]*Group, 0, len(h.groups)), maps.Values(h.groups))
}

// Handle answers a call from another node's Host.
func (h *Host) Handle(ctx context.Context, from statemachine.Member, call *peerpb.Call) (*peerpb.Reply, error) {
	if watch := call.GetWatch(); watch != nil {
		state := h.leaders.awaitChange(ctx, watch)
		state.ClockMs, state.DiskFull, state.Run = h.config.Now().UnixMilli(), h.DiskFull(h.self), h.ledger.Current()
		state.DiskSlow, state.Reaches = h.disk.Slow(), h.detector.Reaches()
		return &peerpb.Reply{Body: &peerpb.Reply_Node{Node: state}}, nil
	}
	if read := call.GetReadTerms(); read != nil && call.GetDisk() == h.self.Disk {
		return h.handleReadTerms(ctx, read.GetGroups()), nil
	}
	if read := call.GetReadIndexes(); read != nil && call.GetDisk() == h.self.Disk {
		return h.handleReadIndexes(ctx, from, read.GetGroups()), nil
	}
	g := h.Group(call.GetGroup())
	if g == nil || call.GetDisk() != h.self.Disk {
		return nil, errcode.New(errcode.Unavailable, "broker %d has no such replica of %q", h.self.Node, call.GetGroup())
	}
	if err := g.awaitVouched(ctx); err != nil {
		return nil, err
	}
	release, err := g.admit(from.Node, call)
	if err != nil {
		return nil, err
	}
	defer release()
	return g.handle(from, call)
}

// Stop closes a replica, if it is running.
func (h *Host) Stop(id string) {
	h.mu.Lock()
	g := h.groups[id]
	delete(h.groups, id)
	h.mu.Unlock()
	if g != nil {
		g.close()
		h.reviewSoon(id)
	}
}

// Remove stops a replica and deletes its log. Its votes are kept unless forever
// is set, since the group may return to this node.
func (h *Host) Remove(id string, storage Storage, forever bool) error {
	h.Stop(id)
	if err := storage.Remove(); err != nil || !forever {
		return err
	}
	return h.config.Votes.Delete(id)
}

// Alive reports whether a member answers this node's calls.
func (h *Host) Alive(member statemachine.Member) bool { return h.detector.Alive(member) }

// LeaderOf returns who leads a group, on any node, as far as this node can see.
func (h *Host) LeaderOf(group string) (LeaderInfo, bool) { return h.leaders.lookup(group) }

// LeadersChanged returns a channel that is closed when any answer of LeaderOf changes.
func (h *Host) LeadersChanged() <-chan struct{} { return h.leaders.changed() }

// SetSpace records how full the disk is.
func (h *Host) SetSpace(space Space) {
	if h.space.Swap(int32(space)) != int32(space) {
		h.reviewAllSoon()
	}
}

// Resign transfers every group that this node leads to another, and takes up no more.
func (h *Host) Resign(ctx context.Context) {
	h.resigned.Store(true)
	h.inParallel(func(g *Group) {
		if leader := g.running().leading(); leader != nil {
			leader.transferLeadership(ctx)
		}
	})
}

func (h *Host) inParallel(work func(*Group)) {
	var workers errgroup.Group
	workers.SetLimit(maxParallel)
	for _, g := range h.allGroups() {
		workers.Go(func() error {
			work(g)
			return nil
		})
	}
	_ = workers.Wait()
}

// Close stops every group. No call to Open may be under way.
func (h *Host) Close() {
	h.background.Close()
	for _, g := range h.allGroups() {
		h.unstamped.add(g.id) // The supervisor may not have seen it wake.
	}
	_ = h.saveLedger() // Without it, the stop is as good as a crash.
	h.inParallel((*Group).close)
}
