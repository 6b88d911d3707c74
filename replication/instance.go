package replication

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const voteTimeout = 10 * time.Second

var errTermOver = errors.New("the term or the follower's membership has ended")

// instance is one life of a Raft node over a replica, its sleeps included. Its exported methods are those of raftnode.Driver.
type instance struct {
	*groupEnv
	replica *replica
	log     Log
	hard    *hardStateStore
	node    *lazyNode
	onFail  func(error)
	// config is what the node wakes from. It is guarded by node.switching.
	config raftnode.Config
	// recheckAt is when a leader's sleep ends. It belongs to the supervisor.
	recheckAt time.Time

	// ctx ends when the instance fails or is stopped. From then on it answers nothing.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// leader is set on Raft's main goroutine before it writes anything in a term
	// that it leads, and cleared there before it writes anything for another leader.
	leader      atomic.Pointer[Leader]
	roleChanged wait.Signal
	// followedTerm is the last term in which an append from the leader was accepted.
	followedTerm atomic.Uint64
	// advanced tells of applied entries. readReplica is set while the instance has readers as a follower.
	advanced    wait.Signal
	readReplica atomic.Pointer[ReadReplica]
	// campaignTerm is that of the last campaign. Raft is a candidate for a moment before it enters the term.
	campaignTerm atomic.Uint64
	// voteRequests counts the calls of RequestVote that are under way. One may outlast its election.
	voteRequests atomic.Int32
	// change is the latest membership entry, or nil if that is known to be committed.
	change atomic.Pointer[membershipChange]
}

type membershipChange struct {
	at             segment.Position
	previousVoters []statemachine.Member
}

func newInstance(ctx context.Context, env *groupEnv, r *replica, hard *hardStateStore, onFail func(error)) (*instance, error) {
	in := &instance{groupEnv: env, replica: r, log: r.log, hard: hard, onFail: onFail}
	in.ctx, in.cancel = context.WithCancel(ctx)
	config := raftnode.Config{Self: in.self, Log: in.log, Unapplied: map[uint64]quorum.Membership{}}
	config.Applied, config.Members = r.position()
	latest := config.Members
	err := eachEntry(r.reader(in.ctx), config.Applied.Index+1, in.log.Last().Index, func(entry segment.Entry) (err error) {
		if entry.Kind == statemachine.KindMembership {
			latest, err = in.noteChange(latest, entry)
			config.Unapplied[entry.Index] = latest
		}
		return err
	})
	if err != nil {
		in.cancel()
		return nil, err
	}
	in.config, in.node = config, newLazyNode(latest, in.wake, in.wakeSupervisor)
	return in, nil
}

// noteChange takes a membership entry and the membership before it, and returns the one after.
func (in *instance) noteChange(previous quorum.Membership, entry segment.Entry) (quorum.Membership, error) {
	in.change.Store(&membershipChange{entry.Position(), previous.Voters})
	return quorum.DecodeMembership(entry.Head)
}

func (in *instance) stop() {
	in.cancel()
	in.node.Stop()
	in.tasks.Wait()
}

// check stops the replica if err, from its disk or its machine, is not nil.
func (in *instance) check(err error) error {
	if err != nil && in.ctx.Err() == nil {
		in.onFail(err)
		in.cancel()
		in.wakeSupervisor()
	}
	return err
}

// syncReply takes the error of a message to Raft, and returns nil once the term and vote in Raft's reply are on disk.
func (in *instance) syncReply(err error) error {
	if err == nil && (in.check(in.hard.sync()) != nil || in.ctx.Err() != nil) {
		return raftnode.ErrStopped
	}
	return err
}

// leading returns the current term of leadership, if there is one. The instance may be nil.
func (in *instance) leading() *Leader {
	if in != nil {
		if leader := in.leader.Load(); leader != nil && leader.ctx.Err() == nil {
			return leader
		}
	}
	return nil
}

func (in *instance) hasLostTail() bool {
	last := in.log.Last()
	return !in.hard.lostTail().CoveredBy(last)
}

func (in *instance) BecameLeader(term uint64) {
	if invariants.Enabled && in.hasLostTail() {
		invariants.Violated("%s leads term %d with a log that ends before its lost tail %v", in.id, term, in.hard.lostTail())
	}
	leader := newLeader(in.ctx, in.groupEnv, term, in.node, in.replica, &in.tasks)
	last := in.log.Last()
	in.hard.update(func(h *hardState) { h.ledTerm, h.terms = term, h.terms.Begin(term, last) })
	if len(leader.membership().Voters) > 1 {
		in.ledger.TookPart()
	}
	in.leader.Store(leader)
	in.tasks.Go(func() { leader.run(in.check) })
	in.roleChanged.Broadcast()
}

func (in *instance) BecameNonLeader() {
	if leader := in.leader.Swap(nil); leader != nil {
		leader.cancel()
	}
	in.roleChanged.Broadcast()
}

func (in *instance) SetVote(vote raftnode.Vote) { in.hard.update(func(h *hardState) { h.vote = vote }) }

// Append does not sync, except for a change of membership: Raft acts on one of those without asking.
func (in *instance) Append(entries []segment.Entry, proposed quorum.Membership) error {
	if err := in.check(in.hard.sync()); err != nil {
		return err
	}
	leader := in.leader.Load()
	if leader != nil {
		if err := in.check(leader.fill(entries, proposed)); err != nil {
			return err
		}
	}
	if err := in.check(in.log.Append(entries)); err != nil {
		return err
	}
	if leader != nil {
		leader.appended()
	}
	if !slices.ContainsFunc(entries, func(e segment.Entry) bool { return e.Kind == statemachine.KindMembership }) {
		return nil
	}
	members, err := in.node.Members(), in.log.SyncTo(entries[len(entries)-1].Index)
	for _, entry := range entries {
		if entry.Kind == statemachine.KindMembership && err == nil {
			members, err = in.noteChange(members, entry)
		}
	}
	return in.check(err)
}

func (in *instance) TruncateFrom(index uint64) error {
	if index <= in.replica.committedIndex() {
		return in.check(in.replica.conflictAfter(index - 1))
	}
	if invariants.Enabled && index <= in.node.CommitIndex() {
		invariants.Violated("%s truncates from %d, and the commit index is %d", in.id, index, in.node.CommitIndex())
	}
	// The term that allows the cut must not be forgotten in a crash after it.
	if err := in.check(in.hard.sync()); err != nil {
		return err
	}
	// A leader proposes a change only once the one before is committed.
	if change := in.change.Load(); change != nil && change.at.Index >= index {
		in.change.Store(nil)
	}
	return in.check(in.log.TruncateFrom(index))
}

func (in *instance) Commit(commitIndex uint64) {
	if in.ctx.Err() != nil {
		return
	}
	_ = in.check(in.replica.applyThrough(in.ctx, commitIndex, func(index uint64, out outcome) {
		if leader := in.leader.Load(); leader != nil {
			leader.resolve(index, out)
		} else if in.readReplica.Load() == nil {
			in.log.Uncache(index)
		}
	}))
	if leader := in.leader.Load(); leader != nil {
		leader.announceCommit()
	} else {
		in.advanced.Broadcast()
	}
}

func (in *instance) Replicate(to statemachine.Member, term, next uint64) (raftnode.AppendResponse, error) {
	if leader := in.leading(); leader != nil && leader.Term() == term {
		if f := leader.follower(to); f != nil {
			return f.replicate(next)
		}
	}
	return raftnode.AppendResponse{}, errTermOver
}

func (in *instance) RequestVote(to statemachine.Member, term uint64, last segment.Position) (raftnode.VoteResponse, error) {
	in.voteRequests.Add(1)
	defer in.voteRequests.Add(-1)
	// The term must be durable, so that a restart cannot campaign in it with another log.
	// The candidate's vote for itself is synced before it writes as leader.
	if err := in.check(in.hard.sync()); err != nil {
		return raftnode.VoteResponse{}, err
	}
	ctx, cancel := context.WithTimeout(in.ctx, voteTimeout)
	defer cancel()
	// Raft asks each voter once. One that is replacing its instance cannot answer for a moment, and
	// that is just what a leader does when it hears of its successor's term before it is asked.
	backoff := wait.Backoff{First: 2 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		reply, err := in.call(ctx, to, peer.Control, &peerpb.Call{Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{Term: term, Last: positionToProto(last)}}})
		refused := reply != nil && errcode.CodeOf(err) == errcode.Unavailable
		if !refused || !backoff.Sleep(ctx) || !in.node.IsCandidate() || in.hard.term() != term {
			return raftnode.VoteResponse{Term: reply.GetTerm(), Granted: reply.GetGranted()}, err
		}
	}
}
