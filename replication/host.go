package replication

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// The entries in flight to one node, from all groups together. Replicas that
	// are catching up have a smaller budget of their own, so they cannot starve the rest.
	liveBudgetBytes    = 4 * appendBytes
	catchUpBudgetBytes = 2 * appendBytes
	// maxParallel bounds the groups that are closed, tidied or handed over at once.
	maxParallel = 32
)

// Config is what a Host needs from its node.
type Config struct {
	Self    statemachine.Member
	Network *peer.Network
	Votes   *votes.Store
	Now     func() time.Time
	Logger  *slog.Logger
	// ScrubBytesPerSecond paces the background check of stored entries.
	ScrubBytesPerSecond int
}

// Host runs the groups of one node.
type Host struct {
	self     statemachine.Member
	network  *peer.Network
	votes    *votes.Store
	logger   *slog.Logger
	detector *detector
	board    board
	counters *counters.Broker

	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	review  chan struct{}
	leaving atomic.Bool
	space   atomic.Int32
	// transfers bounds the leaders that move at one time, to restore the balance or leave a full disk.
	transfers *semaphore.Weighted

	mu      sync.RWMutex
	groups  map[string]*Group
	budgets map[budgetKey]*semaphore.Weighted
}

type budgetKey struct {
	node       int32
	catchingUp bool
}

// NewHost starts a host with no groups.
func NewHost(config Config) *Host {
	h := &Host{
		self: config.Self, network: config.Network, votes: config.Votes, logger: config.Logger, counters: counters.New(),
		review: make(chan struct{}, 1), transfers: semaphore.NewWeighted(maxParallel),
		groups: map[string]*Group{}, budgets: map[budgetKey]*semaphore.Weighted{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.detector = &detector{
		self: h.self, network: h.network, now: config.Now, logger: h.logger, nodes: map[int32]*nodeView{},
		onChange: func() {
			h.mergeClaims()
			h.wakeSupervisor()
		},
	}
	h.publish(nil)
	h.spawn(h.supervise)
	h.spawn(h.tidy)
	h.spawn(h.retryRepairs)
	h.spawn(func() { h.scrub(config.ScrubBytesPerSecond) })
	return h
}

func (h *Host) spawn(task func()) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.ctx.Err() == nil {
		h.tasks.Go(task)
	}
}

func (h *Host) wakeSupervisor() { wait.Notify(h.review) }

// Open starts this node's replica of a group. A replica that cannot be opened is
// reported by Group.Err and tried again; it does not fail the call.
func (h *Host) Open(spec Spec, placement statemachine.Placement) (*Group, error) {
	ballot, err := loadBallot(h.votes, spec.ID)
	if err != nil {
		return nil, err
	}
	g := &Group{host: h, spec: spec, ballot: ballot, logger: h.logger.With("replica", spec.ID)}
	g.ctx, g.cancel = context.WithCancel(h.ctx)
	g.Place(placement)
	g.reopen()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.groups[spec.ID] = g
	h.wakeSupervisor()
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

// Stop closes a replica, if it is running.
func (h *Host) Stop(id string) {
	h.mu.Lock()
	g := h.groups[id]
	delete(h.groups, id)
	h.mu.Unlock()
	if g != nil {
		g.close()
	}
}

// Remove stops a replica and deletes its log. Its votes are kept unless forever
// is set, since the group may return to this node.
func (h *Host) Remove(id string, storage Storage, forever bool) error {
	h.Stop(id)
	if err := storage.Remove(); err != nil || !forever {
		return err
	}
	return h.votes.Delete(id)
}

// Counters returns the node's counts.
func (h *Host) Counters() *counters.Broker { return h.counters }

// Alive reports whether a member answers this node's calls.
func (h *Host) Alive(member statemachine.Member) bool { return h.detector.alive(member) }

func (h *Host) budgetFor(node int32, catchingUp bool) *semaphore.Weighted {
	key := budgetKey{node, catchingUp}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.budgets[key] == nil {
		size := int64(liveBudgetBytes)
		if catchingUp {
			size = catchUpBudgetBytes
		}
		h.budgets[key] = semaphore.NewWeighted(size)
	}
	return h.budgets[key]
}

// Resign hands every group that this node leads to another, and takes up no more.
func (h *Host) Resign(ctx context.Context) {
	h.leaving.Store(true)
	h.inParallel(func(g *Group) {
		if leader := g.instance.Load().leading(); leader != nil {
			leader.handOver(ctx)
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
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.tasks.Wait()
	h.inParallel((*Group).close)
}
