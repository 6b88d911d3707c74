package replication

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/pb/peerpb"
	"github.com/millpond-log/millpond/internal/peer"
	"github.com/millpond-log/millpond/internal/wake"
)

const (
	// Leadership returns to the preferred replica once that has been in sync this long.
	balanceAfter    = 3 * time.Second
	transferTimeout = 2 * time.Second
	changeTimeout   = 10 * time.Second
)

// inSync is a member that is level with the leader.
type inSync struct {
	member Member
	since  time.Duration
}

type health []inSync

func (h health) of(member Member) (time.Duration, bool) {
	for _, s := range h {
		if s.member == member {
			return s.since, true
		}
	}
	return 0, false
}

func (h health) has(member Member) bool {
	_, ok := h.of(member)
	return ok
}

// carries reports whether a majority of voters is in sync.
func (h health) carries(voters []Member) bool {
	count := 0
	for _, voter := range voters {
		if h.has(voter) {
			count++
		}
	}
	return count > len(voters)/2
}

func (l *Leader) health(now time.Time) health {
	host, commit := l.group.host, l.in.replica.applied.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	result := append(make(health, 0, len(l.followers)+1), inSync{member: host.self})
	for member, f := range l.followers {
		if since, ok := f.inSyncFor(now, host.detector.alive(member), commit); ok {
			result = append(result, inSync{member, since})
		}
	}
	return result
}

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
	member Member
}

// nextChange returns one step from members towards the placement. A newcomer
// votes only once it has caught up, and a voter goes only once its replacement votes.
func nextChange(members membership, want *Placement, h health, self Member) change {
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
		rest := slices.DeleteFunc(slices.Clone(members.voters), func(m Member) bool { return m == voter })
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
	if len(want.Voters) == 0 || want.Epoch < committed.epoch || !members.is(committed.voters, committed.learners) {
		return 0
	}
	if !members.is(want.Voters, want.Learners) {
		switch step := nextChange(members, want, h, g.host.self); {
		case !idle:
		case step.member == g.host.self:
			l.startChange(func() {
				l.handOver(l.ctx)
				wake.Sleep(l.ctx, reviewInterval) // if that failed, before the next try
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
	if since, ok := h.of(preferred); ok && idle && since >= balanceAfter && g.host.transfers.TryAcquire(1) {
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

func (l *Leader) restartBalanceClock(member Member) {
	if f := l.follower(member); f != nil {
		f.inSyncFor(time.Now(), false, 0)
	}
}

func (l *Leader) changeMembership(step change, epoch uint64) {
	l.mu.Lock()
	l.epoch = epoch
	l.mu.Unlock()
	before := l.in.replica.committedMembers.Load()
	id := step.member.serverID()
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

// handOver gives leadership to the most preferred voter that will take it.
func (l *Leader) handOver(ctx context.Context) {
	members, h := l.membership(), l.health(time.Now())
	tried := []Member{l.group.host.self}
	for _, voter := range slices.Concat(l.group.placement.Load().Voters, members.voters) {
		if slices.Contains(tried, voter) || !members.votes(voter) || !h.has(voter) {
			continue
		}
		if tried = append(tried, voter); l.transfer(ctx, voter) == nil {
			return
		}
	}
}

// transfer refuses new proposals, lets the accepted ones finish, so that none
// has an unknown outcome, and then has the successor campaign.
func (l *Leader) transfer(parent context.Context, to Member) error {
	ctx, cancel := context.WithTimeout(parent, transferTimeout)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	successor := l.follower(to)
	if successor == nil {
		return errTermOver
	}
	// Asking first spares writers the pause when the successor would refuse.
	if !l.group.mayCampaign(ctx, to) || !l.setDraining(true) {
		return errors.New("the successor cannot lead now")
	}
	err := l.progress.Until(ctx, func() bool {
		return l.idle() && successor.holds(l.in.log.Last().Index)
	})
	if err == nil {
		_, err = l.group.call(ctx, to, peer.Control, &peerpb.Call{Body: &peerpb.Call_Campaign{Campaign: &peerpb.Campaign{Term: l.term}}})
	}
	if err == nil {
		wake.Wait(ctx, l.ctx.Done(), transferTimeout)
	}
	if l.ctx.Err() != nil {
		l.awaitSuccessor(parent)
		return nil
	}
	l.setDraining(false)
	return errors.Join(errors.New("the successor did not take over"), err)
}

// awaitSuccessor keeps a node that is stopping there for the successor, which may need its vote and its copy.
func (l *Leader) awaitSuccessor(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	host := l.group.host
	_ = host.board.merged.Until(ctx, func() bool { // if it fails, the others elect
		claim, _ := host.Claim(l.group.spec.ID)
		return claim.Term > l.term && len(claim.InSync) > 0
	})
}

// setDraining reports whether it changed anything.
func (l *Leader) setDraining(draining bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := l.draining != draining
	l.draining = draining
	return changed
}

// Copied returns how much of the log a node holds, from 0 to 1, counted in entries.
func (l *Leader) Copied(node int32) (share float64) {
	if node == l.group.host.self.Node {
		return 1
	}
	base, commit := l.in.log.BasePosition().Index, l.in.replica.applied.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	for member, f := range l.followers {
		if member.Node == node && l.group.host.detector.alive(member) {
			f.mu.Lock()
			share = float64(max(f.match+1, base)-base) / float64(max(commit, base)+1-base)
			f.mu.Unlock()
		}
	}
	return min(share, 1)
}
