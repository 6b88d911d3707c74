package replication

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	readyTimeout      = 2 * time.Second
	complaintInterval = time.Hour
)

// Group is a node's part in one Raft group. It outlives failures of its replica.
type Group struct {
	host   *Host
	spec   Spec
	ballot *ballot
	logger *slog.Logger
	ctx    context.Context
	cancel context.CancelFunc

	instance  atomic.Pointer[instance]
	placement atomic.Pointer[statemachine.Placement]
	// busy is set while the supervisor has a task running for this group.
	busy atomic.Bool
	// voting counts the votes for others that are being synced. A granted one sets contact before it ends.
	voting atomic.Int32

	// life is held to open or close the replica and to replace the instance.
	life    sync.Mutex
	replica *replica

	mu           sync.Mutex
	failure      error // why the replica is not running
	retired      bool  // its log may hold bytes that never reached the disk
	retryAt      time.Time
	backoff      wait.Backoff
	contact      statemachine.Member // the last leader or candidate that this replica accepted
	contactAt    time.Time
	nudgedAt     time.Time
	complainedAt map[string]time.Time // by message
	incoming     []byte               // a base being received
}

// Machine returns the group's machine. On a follower it may be behind.
func (g *Group) Machine() statemachine.Machine { return g.spec.Machine }

// Place sets where the group should run. Its leader moves it there.
func (g *Group) Place(placement statemachine.Placement) { g.placement.Store(&placement) }

// Leader returns the current term if this node leads the group, and fault.NotLeader if not.
func (g *Group) Leader(ctx context.Context) (*Leader, error) {
	leader := g.instance.Load().leading()
	if leader == nil {
		return nil, errNotLeader
	}
	if leader.isReady() {
		return leader, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	select {
	case <-leader.ready:
		return leader, nil
	case <-leader.Done():
	case <-ctx.Done():
	}
	return nil, errNotLeader
}

// Leading is Leader without the wait for a new leader to get ready.
func (g *Group) Leading() *Leader {
	if leader := g.instance.Load().leading(); leader != nil && leader.isReady() {
		return leader
	}
	return nil
}

// Err returns why the replica cannot serve or lead, or nil.
func (g *Group) Err() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil {
		return g.failure
	}
	if in := g.running(); in != nil && in.log.Last().Less(g.ballot.get().floor.position) {
		return fmt.Errorf("entries after %d are damaged or missing, and no peer has yet supplied them", in.log.Last().Index)
	}
	return nil
}

func (g *Group) running() *instance {
	if in := g.instance.Load(); in != nil && in.ctx.Err() == nil {
		return in
	}
	return nil
}

func (g *Group) call(ctx context.Context, to statemachine.Member, lane peer.Lane, call *peerpb.Call) (*peerpb.Reply, error) {
	if !g.host.detector.alive(to) {
		return nil, fmt.Errorf("broker %d is down", to.Node)
	}
	call.Group, call.Disk = g.spec.ID, to.Disk
	reply, err := g.host.network.Call(ctx, to.Node, lane, call)
	if err != nil {
		return nil, err
	}
	return reply, errcode.FromProto(reply.GetError())
}

// others returns the other nodes that may hold a replica.
func (g *Group) others() []statemachine.Member {
	placement := g.placement.Load()
	members := slices.Concat(placement.Voters, placement.Learners)
	if in := g.instance.Load(); in != nil {
		members = union(members, in.members().all())
	}
	return slices.DeleteFunc(members, func(m statemachine.Member) bool { return m == g.host.self })
}

func (g *Group) heardFrom(member statemachine.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.contact, g.contactAt = member, time.Now()
}

// complain logs a lasting problem now and then.
func (g *Group) complain(message string, err error) {
	g.mu.Lock()
	due := time.Since(g.complainedAt[message]) > complaintInterval
	if due {
		if g.complainedAt == nil {
			g.complainedAt = map[string]time.Time{}
		}
		g.complainedAt[message] = time.Now()
	}
	g.mu.Unlock()
	if due {
		g.logger.Error(message, "error", err)
	}
}

func (g *Group) ledElsewhere() bool {
	claim, ok := g.host.LeaderOf(g.spec.ID)
	return ok && claim.Leader != g.host.self && claim.Term >= g.ballot.get().term
}
