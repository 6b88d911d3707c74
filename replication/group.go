package replication

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	readyTimeout          = 2 * time.Second
	appendRequestInterval = 500 * time.Millisecond
)

// Group is a node's part in one Raft group. It outlives failures of its replica.
type Group struct {
	*groupEnv
	hard   *hardStateStore
	ctx    context.Context
	cancel context.CancelFunc

	instance atomic.Pointer[instance]
	// busy is set while the supervisor has a task running for this group.
	busy atomic.Bool
	// idle is what the last review returned.
	idle atomic.Bool
	// voting counts the votes for others that are being synced. A granted one sets contact before it ends.
	voting atomic.Int32
	// callers holds, by node, the members that asked for a pre-vote while the replica had a lost tail.
	callers sync.Map
	// Of the calls that may wait for the disk, smallCalls counts the small ones, and largeCall is set during a large one.
	smallCalls atomic.Int32
	largeCall  atomic.Bool

	// surveyed is set for good once every peer has had its chance to fence this node, or at surveyEnds.
	surveyed   atomic.Bool
	surveyEnds time.Time
	// opened is replica, for the ledger. That must not wait for life, nor miss a leader that is stepping down.
	opened atomic.Pointer[replica]
	// stamped is the replica as of the ledger's last stamp. Only Host.saveLedger uses it.
	stamped footprint

	// life is held to open or close the replica and to replace the instance. It is taken before mu.
	life    wait.Lock
	replica *replica
	retired bool // its log may hold bytes that never reached the disk

	mu            sync.Mutex
	failure       error // why the replica is not running
	retryAt       time.Time
	backoff       wait.Backoff
	contact       statemachine.Member // the last leader or candidate that this replica accepted
	contactAt     time.Time
	requestedAt   time.Time // when it last asked a leader for an append
	impairedUntil time.Time // see impaired.go
	incoming      []byte    // a base being received
}

func openGroup(env *groupEnv, hard *hardStateStore, placement statemachine.Placement) *Group {
	g := &Group{groupEnv: env, hard: hard}
	g.ctx, g.cancel = context.WithCancel(env.background.Context())
	g.Place(placement)
	g.reopen()
	g.surveyEnds = time.Now().Add(liveness.SurveyTimeout)
	return g
}

// Machine returns the group's machine. On a follower it may be behind.
func (g *Group) Machine() statemachine.Machine { return g.spec.Machine }

// Place sets where the group should run. Its leader moves it there.
func (g *Group) Place(placement statemachine.Placement) {
	old := g.placement.Swap(&placement)
	if old == nil || old.MovedAt != placement.MovedAt || !slices.Equal(old.Voters, placement.Voters) || !slices.Equal(old.Learners, placement.Learners) {
		g.wakeSupervisor()
	}
}

// Leader returns the current term if this node leads the group, and errcode.NotLeader if not.
func (g *Group) Leader(ctx context.Context) (*Leader, error) {
	if leader := g.instance.Load().leading(); leader != nil && (leader.isReady() || leader.awaitReady(ctx)) {
		return leader, nil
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
	if in := g.running(); in != nil && in.hasLostTail() {
		remedy := "no peer has yet supplied them"
		if voters := g.placement.Load().Voters; len(voters) == 1 && voters[0] == g.self {
			remedy = "it has no peers: restore a backup, or stop the broker and run `broker recover` to go on without them"
		}
		return fmt.Errorf("entries after %d are damaged or missing, and %s", in.log.Last().Index, remedy)
	}
	return nil
}

// Unapplied returns the heads of the commands that the log holds and the machine does not yet. Some may never be committed.
func (g *Group) Unapplied() (heads [][]byte, err error) {
	in := g.running()
	if in == nil {
		return nil, g.Err()
	}
	err = eachEntry(in.log.Read, in.replica.appliedIndex()+1, in.log.Last().Index, func(entry segment.Entry) error {
		if entry.Kind == statemachine.KindCommand {
			heads = append(heads, entry.Head)
		}
		return nil
	})
	return heads, err
}

func (g *Group) running() *instance {
	if in := g.instance.Load(); in != nil && in.ctx.Err() == nil {
		return in
	}
	return nil
}

// peers returns the other nodes that may hold a replica.
func (g *Group) peers() []statemachine.Member {
	placement := g.placement.Load()
	members := slices.Concat(placement.Voters, placement.Learners)
	if in := g.instance.Load(); in != nil {
		members = quorum.Union(members, in.node.Members().All())
	}
	return quorum.Without(members, g.self)
}

func (g *Group) ledElsewhere() bool {
	info, ok := g.leaders.lookup(g.id)
	return ok && info.Leader != g.self && info.Term >= g.hard.term()
}

// review starts whatever the group needs, and returns what to publish if it leads. It never blocks.
// An idle group needs no other review until something happens.
func (g *Group) review(now time.Time) (info LeaderInfo, idle bool) {
	in := g.running()
	if leader := in.leading(); leader != nil {
		if reason := leader.reasonToStepDown(now); reason != "" {
			g.start(func() { g.stepDown(in, reason) })
			return LeaderInfo{}, false
		}
		g.reviewTrouble(now, in, leader)
		info = leader.review(now)
		return info, g.reviewSleep(now, in) && leader.settled(info)
	}
	claim, claimed := g.leaders.lookup(g.id)
	follows := in != nil && in.followedTerm.Load() >= claim.Term
	if claimed && claim.Leader != g.self && !follows {
		g.requestAppend(now, claim.Leader)
	}
	switch {
	case in == nil:
		if g.retryDue(now) {
			g.start(g.reopen)
		}
	case !g.busy.Load() && !g.seesLeader(in) && g.vouched():
		g.start(g.elect)
	case in.node.IsCandidate() && g.hard.term() >= in.campaignTerm.Load() && g.ledElsewhere():
		// A candidate that lost stays one, and would ignore the next transfer.
		g.start(func() { g.stepDown(in, "") })
	default:
		return LeaderInfo{}, g.reviewSleep(now, in) && follows && g.ledElsewhere()
	}
	return LeaderInfo{}, false
}

// start runs a task for the group, unless one is running.
func (g *Group) start(task func()) {
	if g.busy.CompareAndSwap(false, true) {
		g.spawn(func() {
			defer g.busy.Store(false)
			task()
		})
	}
}

// requestAppend tells a leader, whose appends may be parked, that this replica has restarted or stopped.
func (g *Group) requestAppend(now time.Time, leader statemachine.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now.Sub(g.requestedAt) < appendRequestInterval || now.Sub(g.contactAt) < appendRequestInterval {
		return
	}
	g.requestedAt = now
	g.spawn(func() {
		ctx, cancel := context.WithTimeout(g.ctx, appendRequestInterval)
		defer cancel()
		_, _ = g.call(ctx, leader, peer.Control, &peerpb.Call{Body: &peerpb.Call_RequestAppend{RequestAppend: &peerpb.Nudge{}}}) // repeated until it works
	})
}
