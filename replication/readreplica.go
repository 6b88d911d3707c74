package replication

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// A follower can serve reads (KIP-392), since it applies only what is committed. What it cannot know by itself is
// whether it is current: one that is cut off, removed or stuck looks like a follower of an idle group.
//
// So it asks the leader to pass the read barrier for it, and waits until it has applied the leader's commit index
// (Ongaro's thesis, §6.4). It does so before it serves a reader, and again and again while it has any. The
// question also makes the leader send it each commit at once, for a while. A group without readers pays nothing.
//
// Invariants:
//
//   - When a ReadReplica is handed out, its machine holds every command that was acknowledged before it was asked for.
//   - It has ended, or holds every command that was acknowledged over confirmPause + 2*confirmTimeout ago.
//   - It ends with its instance, and so before the machine can be replaced or go back.
//   - Neither the question nor its answer wakes a Raft node.

const (
	confirmPause, confirmTimeout = time.Second, time.Second
	// promptFor is how long a question makes the leader hurry its commits. It outlasts the time to the next.
	promptFor = 5 * time.Second
)

// ReadReplica is a follower for as long as it is known to keep up with the leader of one term.
type ReadReplica struct {
	*groupEnv
	instance *instance
	term     uint64
	ctx      context.Context
	cancel   context.CancelFunc
	holds    atomic.Int32
	// opened says that it has been handed out since the last round of confirmations. The host's readReplicas guard it.
	opened bool
}

// Term returns the leader's term.
func (r *ReadReplica) Term() uint64 { return r.term }

// Done is closed when the follower must serve no more.
func (r *ReadReplica) Done() <-chan struct{} { return r.ctx.Done() }

// Hold keeps the follower confirmed until release, which may be repeated. One that nobody holds soon ends.
func (r *ReadReplica) Hold() (release func()) {
	r.holds.Add(1)
	return sync.OnceFunc(func() { r.holds.Add(-1) })
}

// AfterTerm is context.AfterFunc for Done. It holds the follower until stop.
func (r *ReadReplica) AfterTerm(f func()) (stop func() bool) {
	release, stopWaiting := r.Hold(), context.AfterFunc(r.ctx, f)
	return func() bool {
		release()
		return stopWaiting()
	}
}

// Machine returns the group's machine.
func (r *ReadReplica) Machine() statemachine.Machine { return r.spec.Machine }

// History returns the group's log.
func (r *ReadReplica) History() statemachine.History { return r.instance.replica }

// TopicCounters returns Spec.Counters.
func (r *ReadReplica) TopicCounters() *counters.Topic { return r.spec.Counters }

// Now is Leader.Now, by this node's clock.
func (r *ReadReplica) Now() time.Time {
	return r.detector.BoundedNow(r.instance.replica.appliedMembership().Voters)
}

// OpenReadReplicas is the read barrier for some of one Host's followers. It costs one message to each of their
// leaders' nodes. The result has nil for a group whose follower has not caught up with a leader in time.
func OpenReadReplicas(ctx context.Context, groups []*Group) []*ReadReplica {
	instances, opened := make([]*instance, len(groups)), make([]*ReadReplica, len(groups))
	if len(groups) == 0 {
		return opened
	}
	for i, g := range groups {
		instances[i] = g.running()
	}
	host := groups[0].hostEnv
	for i, term := range host.confirm(ctx, instances) {
		if term != noTerm {
			opened[i] = host.readReplicas.open(instances[i], term)
		}
	}
	return opened
}

// confirm returns the term of the leader that each instance has caught up with, or noTerm. An instance may be nil.
func (e *hostEnv) confirm(ctx context.Context, instances []*instance) []uint64 {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	places := map[statemachine.Member][]int{}
	for i, in := range instances {
		if in == nil {
			continue
		}
		if claim, led := e.leaders.lookup(in.id); led && claim.Leader != e.self {
			places[claim.Leader] = append(places[claim.Leader], i)
		}
	}
	terms := make([]uint64, len(instances))
	var calls sync.WaitGroup
	for leader, asked := range places {
		calls.Go(func() {
			question := new(peerpb.ReadIndexes)
			for _, i := range asked {
				question.Groups = append(question.Groups, instances[i].id)
			}
			// A call that fails, or that a leader of an older release refuses, confirms nothing.
			reply, _ := e.network.Call(ctx, leader.Node, peer.Forward, &peerpb.Call{Disk: leader.Disk, Body: &peerpb.Call_ReadIndexes{ReadIndexes: question}})
			answer := reply.GetCommitIndexes()
			if len(answer.GetTerms()) != len(asked) || len(answer.GetIndexes()) != len(asked) {
				return
			}
			for j, i := range asked {
				if instances[i].catchUp(ctx, answer.GetTerms()[j], answer.GetIndexes()[j]) {
					terms[i] = answer.GetTerms()[j]
				}
			}
		})
	}
	calls.Wait()
	return terms
}

// catchUp waits until an index is applied. Only an accepted append shows that the entries up to there are that leader's: see conflict.go.
func (in *instance) catchUp(ctx context.Context, term, index uint64) bool {
	err := in.advanced.Until(ctx, func() bool { return in.replica.appliedIndex() >= index })
	return err == nil && in.followedTerm.Load() == term && in.ctx.Err() == nil
}

// readReplicaSet has a node's read replicas. One goroutine confirms them, while there are any.
type readReplicaSet struct {
	mu         sync.Mutex
	all        map[*ReadReplica]struct{}
	confirming bool
}

// open returns the instance's ReadReplica for a term that has just been confirmed.
func (s *readReplicaSet) open(in *instance, term uint64) *ReadReplica {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := in.readReplica.Load()
	if r == nil || r.term != term || r.ctx.Err() != nil {
		r = &ReadReplica{groupEnv: in.groupEnv, instance: in, term: term}
		r.ctx, r.cancel = context.WithCancel(in.ctx)
		in.readReplica.Store(r)
		if s.all == nil {
			s.all = map[*ReadReplica]struct{}{}
		}
		s.all[r] = struct{}{}
	}
	r.opened = true
	if !s.confirming {
		s.confirming = true
		in.background.Go(in.keepConfirming)
	}
	return r
}

// inUse ends the read replicas that have no readers, and returns the others. After none, the next open starts another goroutine.
func (s *readReplicaSet) inUse() []*ReadReplica {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.all {
		if r.ctx.Err() != nil || (!r.opened && r.holds.Load() == 0) {
			r.cancel()
			r.instance.readReplica.CompareAndSwap(r, nil)
			delete(s.all, r)
		}
		r.opened = false
	}
	s.confirming = len(s.all) > 0
	return slices.Collect(maps.Keys(s.all))
}

func (e *hostEnv) keepConfirming(ctx context.Context) {
	for wait.Sleep(ctx, confirmPause) {
		replicas := e.readReplicas.inUse()
		if len(replicas) == 0 {
			return
		}
		instances := make([]*instance, len(replicas))
		for i, r := range replicas {
			instances[i] = r.instance
		}
		for i, term := range e.confirm(ctx, instances) {
			if term != replicas[i].term {
				replicas[i].cancel()
			}
		}
	}
}

// handleReadIndexes answers another node's confirm.
func (h *Host) handleReadIndexes(ctx context.Context, from statemachine.Member, groups []string) *peerpb.Reply {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	var leaders []*Leader
	var places []int
	for i, id := range groups {
		if g := h.Group(id); g != nil {
			if leader := g.Leading(); leader != nil && leader.hurryCommits(from) {
				leaders, places = append(leaders, leader), append(places, i)
			}
		}
	}
	answer := &peerpb.CommitIndexes{Terms: make([]uint64, len(groups)), Indexes: make([]uint64, len(groups))}
	for j, err := range ReadIndexes(ctx, leaders) {
		if err == nil {
			answer.Terms[places[j]], answer.Indexes[places[j]] = leaders[j].term, leaders[j].replica.appliedIndex()
		}
	}
	return &peerpb.Reply{Body: &peerpb.Reply_CommitIndexes{CommitIndexes: answer}}
}

// hurryCommits has a member told of each commit at once for a while, and reports whether it is a follower.
func (l *Leader) hurryCommits(member statemachine.Member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.followers[member]
	if f == nil {
		return false
	}
	f.promptUntil.Store(new(time.Now().Add(promptFor)))
	l.hurries.Store(true)
	f.wake()
	return true
}

// announceCommit follows the applying of entries, and wakes the senders of the followers that have readers.
func (l *Leader) announceCommit() {
	if !l.hurries.Load() {
		return
	}
	now, hurries := time.Now(), false
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		if f.isPrompt(now) {
			hurries = true
			f.wake()
		}
	}
	l.hurries.Store(hurries)
}

func (f *follower) isPrompt(now time.Time) bool {
	until := f.promptUntil.Load()
	return until != nil && now.Before(*until)
}
