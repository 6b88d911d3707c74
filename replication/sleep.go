package replication

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

// A Raft node costs three goroutines and their channels, and a leader's five more. It holds nothing that
// the log, the hard state and the Leader do not, so a replica that has had no message for Spec.SleepAfter
// stops its node, and the next message starts another. Each replica decides alone, and tells nobody.
//
// The obvious way is to let the whole group stop, and elect again when it is needed. Then the first request
// waits for an election, and every client sees a new leader epoch. Here the Leader and its term go on. It stays
// in the directory, and serves reads without waking, since the read barrier does not pass through Raft.
//
// Invariants:
//
//   - A node sleeps only as a follower or a ready leader, and with its whole log applied.
//   - The log's end and the term change only through the node, so they stand still while it sleeps.
//   - A sleeping leader owes nothing to any follower that is alive. When one returns that
//     lacks something, the supervisor wakes the leader. One that has restarted asks for an append.

// recheckAfter is the least time for which a sleeping leader sends nothing. It then sends each follower
// an append, for one that has restarted and cannot call it. Up to as much again spreads the groups out.
const recheckAfter = 10 * time.Minute

// wake starts the instance's Raft node.
func (in *instance) wake() (node *raftnode.Node, err error) {
	in.config.Vote = in.hard.get().vote
	switch leader := in.leader.Load(); {
	case in.ctx.Err() != nil || (leader != nil && leader.ctx.Err() != nil):
		// A follower's node must not start while leader is set: Append would take its entries for tickets.
		return nil, raftnode.ErrStopped
	case leader == nil:
		node, err = raftnode.Start(in.ctx, in.config, in)
	case in.config.Vote.CurrentTerm != leader.term:
		err = fmt.Errorf("the leader of term %d wakes in term %d", leader.term, in.config.Vote.CurrentTerm)
	default:
		in.logger.Debug("the leader wakes")
		leader.renewFollowers()
		node, err = raftnode.Resume(in.ctx, in.config, in)
	}
	return node, in.check(err)
}

// atRest reports whether the node has nothing to do until its next message.
func (in *instance) atRest(node *raftnode.Node) bool {
	// The node cannot stop until its requests for votes return, and a proposal would wait for that.
	if in.replica.appliedIndex() != in.log.Last().Index || in.voteRequests.Load() > 0 {
		return false
	}
	if leader := in.leading(); leader != nil {
		_, waiting := leader.pendingSince()
		return leader.isReady() && !waiting && !leader.changing.Load() && leader.owesNothing()
	}
	return node.IsFollower()
}

// sleep stops the node if it is at rest. If one wrote something as it stopped, the instance cannot go on, and sleep reports that.
func (in *instance) sleep() (usable bool) {
	usable = true
	in.node.sleep(func(node *raftnode.Node) bool {
		if !in.atRest(node) {
			return false
		}
		if leader := in.leading(); leader != nil {
			in.logger.Debug("the leader sleeps")
			leader.cancelFollowers()
		} else {
			in.logger.Debug("the follower sleeps")
		}
		node.Stop()
		in.config.Applied, in.config.Members, in.config.Unapplied = in.log.Last(), *in.replica.appliedMembership(), nil
		if in.config.Applied.Index != in.replica.appliedIndex() {
			usable = false
			in.node.Halt()
		}
		return true
	})
	return usable
}

// reviewSleep is the supervisor's. It starts to put the node to sleep or to wake it, if that is due, and reports whether it sleeps on.
func (g *Group) reviewSleep(now time.Time, in *instance) (asleep bool) {
	if node := in.node.awake.Load(); node != nil {
		if g.spec.SleepAfter > 0 && now.Sub(in.node.lastHeld()) >= g.spec.SleepAfter && in.atRest(node) {
			in.recheckAt = now.Add(recheckAfter + rand.N(recheckAfter))
			g.start(func() {
				if !in.sleep() {
					g.stepDown(in, "")
				}
			})
		}
		return false
	}
	leader := in.leading()
	if leader == nil || (!now.After(in.recheckAt) && leader.owesNothing()) {
		return true
	}
	followers := quorum.Without(leader.membership().All(), g.self)
	if len(followers) == 0 {
		return true
	}
	g.start(func() {
		for _, member := range followers {
			leader.probe(member)
		}
	})
	return false
}

// owesNothing reports whether each follower that is alive has the whole log, and knows it to be committed.
func (l *Leader) owesNothing() bool {
	last := l.log.Last().Index
	l.mu.Lock()
	defer l.mu.Unlock()
	for member, f := range l.followers {
		if pr := f.get(); (!pr.holds(last) || pr.sentCommit < last) && l.detector.Alive(member) {
			return false
		}
	}
	return true
}

// cancelFollowers ends the calls that Raft has parked. The followers stay, for their progress.
func (l *Leader) cancelFollowers() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		f.cancel()
	}
}

// renewFollowers replaces the cancelled followers. One that lacks a part of the log starts as in a new term.
func (l *Leader) renewFollowers() {
	now, last := time.Now(), l.log.Last().Index
	l.mu.Lock()
	defer l.mu.Unlock()
	for member, old := range l.followers {
		f := l.newFollower(member)
		f.promptUntil.Store(old.promptUntil.Load())
		if old.get().holds(last) {
			old.checkInSync(now, l.detector.Alive(member), last) // Nobody has looked while it slept.
			f.pr = old.get()
		}
		l.followers[member] = f
	}
}

// settled reports whether time alone cannot give a sleeping leader's review anything to do.
func (l *Leader) settled(info LeaderInfo) bool {
	if info.SettledEpoch == 0 || l.changing.Load() || !l.outlinkedSince.IsZero() || !l.referrals.lostAt.IsZero() {
		return false
	}
	voters := l.placement.Load().Voters
	return len(voters) > 0 && (voters[0] == l.self || !l.detector.Alive(voters[0])) && !slices.ContainsFunc(voters, l.DiskFull)
}
