package replication

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// A leader that commits nothing for this long steps down, even if nobody seems able to do better (impaired.go).
	stallLimit    = 15 * time.Second
	reasonStalled = "nothing is being committed"
)

var errNotLeader = errcode.New(errcode.NotLeader, "this broker is not the leader")

// Leader is one term in which this node leads a group. Nothing proposed through
// it is written in another term.
type Leader struct {
	*groupEnv
	term    uint64
	began   time.Time
	node    *lazyNode
	replica *replica
	log     Log
	tasks   *sync.WaitGroup // which must end before the log can be closed
	ctx     context.Context
	cancel  context.CancelFunc

	// ready is closed once an entry of this term is applied, and with it all earlier ones.
	ready    chan struct{}
	toSync   chan struct{}
	advanced wait.Signal // an entry was applied, or a follower acknowledged one
	retryNow wait.Signal // a follower asked for an append
	// hurries is set while some follower may have readers. It is written under mu.
	hurries atomic.Bool
	// changing is set while a transfer or a change of membership is under way.
	changing atomic.Bool
	// leaveFullDiskAt is written by a change, and read only while none is under way.
	leaveFullDiskAt time.Time
	// giveWayAt is when a leader in trouble may next ask the voters. It belongs to the supervisor.
	giveWayAt time.Time
	// outlinkedSince is when another voter began to have more links, or zero. It belongs to the supervisor.
	outlinkedSince time.Time

	copyWaits copyWaits
	referrals referrals

	mu       sync.Mutex
	ended    bool
	draining bool // a transfer refuses new proposals
	// The callers bound both queues by bytes, and a stalled leader steps down.
	queued    []pending // each has sent Raft a ticket, or is about to
	written   []pending // in the log, by index
	reported  uint64    // Synced has been called up to here
	movedAt   time.Time // when the oldest proposal began to wait, or the last was resolved
	members   quorum.Membership
	epoch     uint64 // for the next membership entry
	followers map[statemachine.Member]*follower
	// hasRemoved is set once a member has left in this term.
	hasRemoved bool
}

func newLeader(ctx context.Context, env *groupEnv, term uint64, node *lazyNode, r *replica, tasks *sync.WaitGroup) *Leader {
	l := &Leader{
		groupEnv: env, term: term, began: time.Now(), node: node, replica: r, log: r.log, tasks: tasks,
		ready: make(chan struct{}), toSync: make(chan struct{}, 1), followers: map[statemachine.Member]*follower{},
	}
	l.ctx, l.cancel = context.WithCancel(ctx)
	l.adopt(node.Members())
	return l
}

// Term returns the Raft term.
func (l *Leader) Term() uint64 { return l.term }

// Done is closed when the term is over.
func (l *Leader) Done() <-chan struct{} { return l.ctx.Done() }

// AfterTerm is context.AfterFunc for the end of the term.
func (l *Leader) AfterTerm(f func()) (stop func() bool) { return context.AfterFunc(l.ctx, f) }

// Machine returns the group's machine, which holds every acknowledged command.
func (l *Leader) Machine() statemachine.Machine { return l.spec.Machine }

// History returns the group's log.
func (l *Leader) History() statemachine.History { return l.replica }

// TopicCounters returns Spec.Counters.
func (l *Leader) TopicCounters() *counters.Topic { return l.spec.Counters }

// Now returns the time to stamp on a command: this node's clock, but no more
// than a second ahead of what a majority of the voters' clocks say.
func (l *Leader) Now() time.Time { return l.detector.BoundedNow(l.membership().Voters) }

func (l *Leader) isReady() bool { return wait.Closed(l.ready) }

// awaitReady waits only early in the term. A leader whose followers stall never gets ready, and would hold up each request of a stream in turn.
func (l *Leader) awaitReady(ctx context.Context) bool {
	ctx, cancel := wait.Within(ctx, l.ctx, readyTimeout-time.Since(l.began))
	defer cancel()
	select {
	case <-l.ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// adopt takes up a membership that is entering the log, and returns it with its epoch.
func (l *Leader) adopt(members quorum.Membership) quorum.Membership {
	l.mu.Lock()
	defer l.mu.Unlock()
	members.Epoch = l.epoch
	l.members = members
	all := members.All()
	for member, f := range l.followers {
		if !slices.Contains(all, member) {
			f.cancel()
			delete(l.followers, member)
			l.hasRemoved = true
		}
	}
	for _, member := range all {
		if l.followers[member] == nil && member != l.self {
			l.followers[member] = l.newFollower(member)
			l.followers[member].twoSenders = l.hasRemoved
		}
	}
	return members
}

func (l *Leader) newFollower(member statemachine.Member) *follower {
	return newFollower(l.ctx, l.groupEnv, member, l.term, l.replica, l.acknowledged, &l.retryNow)
}

// acknowledged is called when a follower has accepted an append.
func (l *Leader) acknowledged() {
	l.answerCopyWaits()
	l.advanced.Broadcast()
}

func (l *Leader) membership() quorum.Membership {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.members
}

func (l *Leader) follower(member statemachine.Member) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.followers[member]
}

// probe sends an append at once to a member that has asked for one.
func (l *Leader) probe(member statemachine.Member) {
	if l.follower(member) == nil {
		return
	}
	// Waking replaces the followers.
	if _, err := l.node.hold(); err != nil {
		return
	}
	defer l.node.release()
	if f := l.follower(member); f != nil {
		f.becomeProbe()
		f.wake()
		l.retryNow.Broadcast()
	}
}

// inSync returns the in-sync replicas, the leader among them.
func (l *Leader) inSync(now time.Time) []statemachine.Member {
	commitIndex := l.replica.appliedIndex()
	l.mu.Lock()
	defer l.mu.Unlock()
	members := append(make([]statemachine.Member, 0, len(l.followers)+1), l.self)
	for member, f := range l.followers {
		if f.checkInSync(now, l.detector.Alive(member), commitIndex) {
			members = append(members, member)
		}
	}
	return members
}

// Copied returns how much of the log a node holds, from 0 to 1, counted in entries.
func (l *Leader) Copied(node int32) (share float64) {
	if node == l.self.Node {
		return 1
	}
	base, commitIndex := l.log.BasePosition().Index, l.replica.appliedIndex()
	l.mu.Lock()
	defer l.mu.Unlock()
	for member, f := range l.followers {
		if member.Node == node && l.detector.Alive(member) {
			share = float64(max(f.get().match+1, base)-base) / float64(max(commitIndex, base)+1-base)
		}
	}
	return min(share, 1)
}

// reasonToStepDown includes CheckQuorum (Ongaro's thesis, §6.2). It is empty if the leader should stay.
func (l *Leader) reasonToStepDown(now time.Time) string {
	if info, _ := l.leaders.lookup(l.id); info.Term > l.term {
		return "another broker leads a later term"
	}
	if l.heardTerm.Load() > l.term {
		return "another replica is in a later term"
	}
	members := l.membership()
	if l.isReady() && !members.IsVoter(l.self) {
		return "the voters have this replica's log, and it is not one of them"
	}
	if !quorum.HasMajority(members.Voters, l.detector.Alive) {
		return "a majority is unreachable"
	}
	if movedAt, waiting := l.pendingSince(); waiting && now.Sub(movedAt) > stallLimit {
		return reasonStalled
	}
	return ""
}

// review starts any change that is due, and returns what to publish.
func (l *Leader) review(now time.Time) LeaderInfo {
	info := LeaderInfo{Leader: l.self, Term: l.term}
	l.answerCopyWaits()
	if l.isReady() {
		members, inSync := l.membership(), l.inSync(now)
		for _, member := range inSync {
			info.InSync = append(info.InSync, member.Node)
		}
		slices.Sort(info.InSync)
		info.SettledEpoch = l.reconcileMembership(now, members, inSync)
	}
	return info
}
