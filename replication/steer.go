package replication

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// Leadership returns to the preferred replica once that has been in sync this long, unless its disk is full.
	balanceAfter  = 3 * time.Second
	changeTimeout = 10 * time.Second
)

type changeKind int

const (
	noChange changeKind = iota
	addLearner
	promote
	demote
	remove
)

type change struct {
	kind   changeKind
	member statemachine.Member
}

// nextChange returns one step from members towards the placement. A newcomer
// votes only once it has caught up, and a voter goes only once its replacement votes.
func nextChange(members membership, want *statemachine.Placement, h health, self statemachine.Member) change {
	wanted := slices.Concat(want.Voters, want.Learners)
	for _, learner := range members.learners {
		if !slices.Contains(wanted, learner) {
			return change{remove, learner}
		}
		if slices.Contains(want.Voters, learner) && h.has(learner) && h.carries(append(slices.Clone(members.voters), learner)) {
			return change{promote, learner}
		}
	}
	for _, member := range wanted {
		if !slices.Contains(members.all(), member) {
			return change{addLearner, member}
		}
	}
	// A voter that is out of sync goes first, this node last.
	best, bestRank := change{}, 0
	for _, voter := range members.voters {
		rest := slices.DeleteFunc(slices.Clone(members.voters), func(m statemachine.Member) bool { return m == voter })
		if slices.Contains(want.Voters, voter) || len(rest) < len(want.Voters) || !h.carries(rest) {
			continue
		}
		rank := 2
		if voter == self {
			rank = 1
		} else if !h.has(voter) {
			rank = 3
		}
		if rank > bestRank {
			best, bestRank = change{remove, voter}, rank
			if slices.Contains(want.Learners, voter) {
				best.kind = demote
			}
		}
	}
	return best
}

// steer moves membership and leadership towards the placement. It returns the
// placement's epoch if the committed membership is the one asked for.
func (l *Leader) steer(members membership, h health) (settledEpoch uint64) {
	g, want := l.group, l.group.placement.Load()
	idle, committed := !l.changing.Load(), l.in.replica.committedMembers.Load()
	if idle && g.host.diskFull() && time.Now().After(l.makeWayAt) && l.room() == Elsewhere && g.host.transfers.TryAcquire(1) {
		idle = false
		l.startChange(func() {
			defer g.host.transfers.Release(1)
			l.makeWay()
		})
	}
	if len(want.Voters) == 0 || want.Epoch < committed.epoch || !members.is(committed.voters, committed.learners) {
		return 0
	}
	if !members.is(want.Voters, want.Learners) {
		switch step := nextChange(members, want, h, g.host.self); {
		case !idle:
		case step.member == g.host.self:
			l.startChange(func() {
				l.handOver(l.ctx)
				wait.Sleep(l.ctx, reviewInterval) // if that failed, before the next try
			})
		case step.kind != noChange:
			l.startChange(func() { l.changeMembership(step, want.Epoch) })
		}
		return 0
	}
	// A move that was undone before its first step has left no epoch in the log to fence the older placement.
	if committed.epoch < want.MovedAt {
		if idle {
			l.startChange(func() { l.changeMembership(change{promote, g.host.self}, want.Epoch) })
		}
		return 0
	}
	preferred := want.Voters[0]
	if since, ok := h.of(preferred); ok && idle && since >= balanceAfter && !g.host.isFull(preferred) && g.host.transfers.TryAcquire(1) {
		l.startChange(func() {
			defer g.host.transfers.Release(1)
			if err := l.transfer(l.ctx, preferred); err != nil {
				l.restartBalanceClock(preferred)
			}
		})
	}
	return want.Epoch
}

func (l *Leader) startChange(task func()) {
	l.changing.Store(true)
	l.group.host.spawn(func() {
		task()
		l.changing.Store(false)
		l.group.host.wakeSupervisor()
	})
}

func (l *Leader) restartBalanceClock(member statemachine.Member) {
	if f := l.follower(member); f != nil {
		f.inSyncFor(time.Now(), false, 0)
	}
}

func (l *Leader) changeMembership(step change, epoch uint64) {
	l.mu.Lock()
	l.epoch = epoch
	l.mu.Unlock()
	before := l.in.replica.committedMembers.Load()
	id := serverID(step.member)
	// The futures are dropped, as in Propose. The change shows in the applied membership.
	switch step.kind {
	case addLearner:
		l.in.raft.AddNonvoter(id, raft.ServerAddress(id), 0, changeTimeout)
	case promote:
		l.in.raft.AddVoter(id, raft.ServerAddress(id), 0, changeTimeout)
		// Raft forgets an acknowledgement that comes before it has made the learner a voter. This entry earns another.
		l.in.raft.Barrier(changeTimeout)
	case demote:
		l.in.raft.DemoteVoter(id, 0, changeTimeout)
	case remove:
		l.in.raft.RemoveServer(id, 0, changeTimeout)
	case noChange:
	}
	ctx, cancel := context.WithTimeout(l.ctx, changeTimeout)
	defer cancel()
	_ = l.progress.Until(ctx, func() bool { return l.in.replica.committedMembers.Load() != before }) // reviewed again either way
}
