package replication

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/segment"
	"github.com/millpond-log/millpond/internal/tally"
	"github.com/millpond-log/millpond/internal/wake"
)

var (
	errNotLeader      = fault.New(fault.NotLeader, "this broker is not the leader")
	errLeadershipLost = fault.New(fault.OutcomeUnknown, "leadership changed before the write was committed: its outcome is unknown")
)

// Proposal is a command on its way into the log.
type Proposal struct {
	// Head must not be empty. Neither slice may be changed afterwards.
	Head, Body []byte
	// Synced, if set, is called once the entry is on the leader's own disk. It
	// may be skipped, or called after Done. It must not block.
	Synced func()
	// Done is called exactly once, and must not block. fault.NotLeader means that
	// the command is not in the log and never will be.
	Done func(result proto.Message, err error)
}

type pending struct {
	Proposal
	index uint64
}

// Leader is one term in which this node leads a group. Nothing proposed through
// it is written in another term.
type Leader struct {
	group  *Group
	in     *instance
	term   uint64
	ctx    context.Context
	cancel context.CancelFunc

	// ready is closed once an entry of this term is applied, and with it all earlier ones.
	ready    chan struct{}
	toSync   chan struct{}
	progress wake.Signal // an entry was applied, or a follower confirmed one
	nudged   wake.Signal
	// changing is set while a transfer or a change of membership is under way.
	changing atomic.Bool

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
	followers map[Member]*follower
	round     *confirmation // the next one to be sent
	confirms  bool          // a goroutine is sending them
}

func newLeader(in *instance, term uint64) *Leader {
	l := &Leader{
		group: in.group, in: in, term: term,
		ready: make(chan struct{}), toSync: make(chan struct{}, 1), followers: map[Member]*follower{},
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
func (l *Leader) Machine() Machine { return l.group.spec.Machine }

// History returns the group's log.
func (l *Leader) History() History { return l.in.replica }

// Tally returns the node's counts.
func (l *Leader) Tally() *tally.Broker { return &l.group.host.tally }

// TopicTally returns Spec.Tally.
func (l *Leader) TopicTally() *tally.Topic { return l.group.spec.Tally }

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

// Propose appends a command. Commands are written in the order of the calls. It
// blocks only while Raft is busy writing earlier ones.
func (l *Leader) Propose(p Proposal) {
	if bytes := len(p.Head) + len(p.Body); bytes > segment.MaxEntryBytes {
		p.Done(nil, fault.New(fault.TooLarge, "the request takes %d bytes in the log, and the limit is %d", bytes, segment.MaxEntryBytes))
		return
	}
	l.mu.Lock()
	if l.ended || l.draining {
		l.mu.Unlock()
		p.Done(nil, errNotLeader)
		return
	}
	if len(l.queued)+len(l.written) == 0 {
		l.movedAt = time.Now()
	}
	l.queued = append(l.queued, pending{Proposal: p})
	l.mu.Unlock()
	// Raft gets an empty ticket, and StoreLogs exchanges it for the head of the
	// queue. Its future is not needed, and could be stranded by a shutdown: Raft
	// refuses a ticket only when the term is over.
	l.in.raft.Apply(nil, 0)
}

// Commit proposes a command and waits for its result.
func Commit[Result proto.Message](ctx context.Context, l *Leader, command proto.Message, body []byte) (Result, error) {
	var none Result
	head, err := proto.Marshal(command)
	if err != nil {
		return none, fault.New(fault.Invalid, "encode the command: %v", err)
	}
	done := make(chan outcome, 1)
	l.Propose(Proposal{Head: head, Body: body, Done: func(result proto.Message, err error) { done <- outcome{result, err} }})
	select {
	case out := <-done:
		result, _ := out.result.(Result)
		return result, out.refusal
	case <-ctx.Done():
		return none, fmt.Errorf("the write was not committed in time, so its outcome is unknown: %w", ctx.Err())
	}
}

// take gives a ticket its command. A ticket left over from an earlier term gets none.
func (l *Leader) take(index uint64) (head, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queued) == 0 {
		return nil, nil
	}
	p := l.queued[0]
	l.queued[0] = pending{}
	l.queued = l.queued[1:]
	head, body = p.Head, p.Body
	p.index, p.Head, p.Body = index, nil, nil
	l.written = append(l.written, p)
	return head, body
}

func (l *Leader) appended() {
	wake.Poke(l.toSync)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		wake.Poke(f.news)
	}
}

func (l *Leader) reportSynced(through uint64) {
	l.mu.Lock()
	// After the term, through may be the index of another leader's entry.
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return
	}
	var callbacks []func()
	for i := len(l.written) - 1; i >= 0 && l.written[i].index > l.reported; i-- {
		if p := l.written[i]; p.index <= through && p.Synced != nil {
			callbacks = append(callbacks, p.Synced)
		}
	}
	l.reported = through
	l.mu.Unlock()
	for _, synced := range slices.Backward(callbacks) {
		synced()
	}
}

// resolve reports an applied entry. The leader was loaded after the entry was
// applied, so the entry at that index is still this term's.
func (l *Leader) resolve(index uint64, out outcome) {
	l.mu.Lock()
	var done func(proto.Message, error)
	if len(l.written) > 0 && l.written[0].index == index {
		done = l.written[0].Done
		l.written[0] = pending{}
		l.written = l.written[1:]
		l.movedAt = time.Now()
	}
	l.mu.Unlock()
	if done != nil {
		done(out.result, out.refusal)
	}
	l.progress.Broadcast()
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

func (l *Leader) follower(member Member) *follower {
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

func (l *Leader) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queued)+len(l.written) == 0
}

// stalledFor returns how long proposals have waited with none resolved.
func (l *Leader) stalledFor(now time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queued)+len(l.written) == 0 {
		return 0
	}
	return now.Sub(l.movedAt)
}

// Now returns the time to stamp on a command: this node's clock, but no more
// than MaxClockLead ahead of what a majority of the voters' clocks say.
func (l *Leader) Now() time.Time {
	return l.group.host.detector.boundedNow(l.membership().voters)
}

// HasRoom reports whether this node and a majority of the voters have disk to spare.
func (l *Leader) HasRoom() bool {
	host, members := l.group.host, l.membership()
	if host.diskFull() {
		return false
	}
	return len(members.voters)-host.detector.countFull(members.voters) >= members.quorum()
}
