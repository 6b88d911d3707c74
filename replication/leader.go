package replication

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

var (
	errNotLeader      = errcode.New(errcode.NotLeader, "this broker is not the leader")
	errLeadershipLost = errcode.New(errcode.OutcomeUnknown, "leadership changed before the write was committed: its outcome is unknown")
)

// Leader is one term in which this node leads a group. Nothing proposed through
// it is written in another term.
type Leader struct {
	group  *Group
	in     *instance
	term   uint64
	began  time.Time
	ctx    context.Context
	cancel context.CancelFunc

	// ready is closed once an entry of this term is applied, and with it all earlier ones.
	ready    chan struct{}
	toSync   chan struct{}
	progress wait.Signal // an entry was applied, or a follower confirmed one
	nudged   wait.Signal
	// changing is set while a transfer or a change of membership is under way.
	changing atomic.Bool
	// makeWayAt is written by a change, and read only while none is under way.
	makeWayAt time.Time

	mu       sync.Mutex
	ended    bool
	draining bool
	// The callers bound both queues by bytes, and a stalled leader steps down.
	queued    []pending // each has sent Raft a ticket, or is about to
	written   []pending // in the log, by index
	reported  uint64    // Synced has been called up to here
	movedAt   time.Time // when the oldest proposal began to wait, or the last was resolved
	members   membership
	epoch     uint64 // for the next membership entry
	followers map[statemachine.Member]*follower
	round     *confirmation // the next one to be sent
	confirms  bool          // a goroutine is sending them
}

func newLeader(in *instance, term uint64) *Leader {
	l := &Leader{
		group: in.group, in: in, term: term, began: time.Now(),
		ready: make(chan struct{}), toSync: make(chan struct{}, 1), followers: map[statemachine.Member]*follower{},
	}
	l.ctx, l.cancel = context.WithCancel(in.ctx)
	l.adopt(in.members())
	return l
}

// Term returns the Raft term.
func (l *Leader) Term() uint64 { return l.term }

// Done is closed when the term is over.
func (l *Leader) Done() <-chan struct{} { return l.ctx.Done() }

// Machine returns the group's machine, which holds every acknowledged command.
func (l *Leader) Machine() statemachine.Machine { return l.group.spec.Machine }

// History returns the group's log.
func (l *Leader) History() statemachine.History { return l.in.replica }

// Counters returns the node's counts.
func (l *Leader) Counters() *counters.Broker { return l.group.host.counters }

// TopicCounters returns Spec.Counters.
func (l *Leader) TopicCounters() *counters.Topic { return l.group.spec.Counters }

// run syncs the leader's log while the followers sync theirs, until the term ends.
func (l *Leader) run() {
	defer l.end()
	l.Propose(Proposal{Done: func(_ proto.Message, err error) {
		if err == nil {
			close(l.ready)
		}
	}})
	l.group.host.wakeSupervisor()
	for {
		select {
		case <-l.toSync:
		case <-l.ctx.Done():
			return
		}
		last := l.in.log.Last().Index
		if l.in.check(l.in.log.SyncTo(last)) != nil {
			return
		}
		l.reportSynced(last)
	}
}

func (l *Leader) end() {
	l.mu.Lock()
	queued, written := l.queued, l.written
	l.ended, l.queued, l.written = true, nil, nil
	l.mu.Unlock()
	for _, p := range written {
		p.Done(nil, errLeadershipLost)
	}
	for _, p := range queued {
		p.Done(nil, errNotLeader)
	}
	l.group.host.wakeSupervisor()
}

// adopt takes up a membership that is entering the log, and returns it with its epoch.
func (l *Leader) adopt(members membership) membership {
	l.mu.Lock()
	defer l.mu.Unlock()
	members.epoch = l.epoch
	l.members = members
	all := members.all()
	for member, f := range l.followers {
		if !slices.Contains(all, member) {
			f.cancel()
			delete(l.followers, member)
		}
	}
	for _, member := range all {
		if l.followers[member] == nil && member != l.group.host.self {
			l.followers[member] = newFollower(l, member)
		}
	}
	return members
}

func (l *Leader) membership() membership {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.members
}

func (l *Leader) follower(member statemachine.Member) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.followers[member]
}

func (l *Leader) isReady() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

// Now returns the time to stamp on a command: this node's clock, but no more
// than maxClockLead ahead of what a majority of the voters' clocks say.
func (l *Leader) Now() time.Time {
	return l.group.host.detector.boundedNow(l.membership().voters)
}
