package replication

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const transferTimeout = 2 * time.Second

// transferLeadership hands over to the most preferred voter that will take it, and to an unsound one last.
func (l *Leader) transferLeadership(ctx context.Context) {
	l.transferToFirst(ctx, slices.Concat(slices.DeleteFunc(l.successors(), l.unsound), l.successors()))
}

// TransferTo hands the group to a voter, unless that is behind or would soon hand it on. It fails with
// errcode.NotLeader if it is worth asking again, of this leader or the next.
func (l *Leader) TransferTo(ctx context.Context, to statemachine.Member) error {
	switch {
	case to == l.self:
		return nil
	case !l.membership().IsVoter(to) || !slices.Contains(l.inSync(time.Now()), to):
		return errcode.New(errcode.Unavailable, "broker %d is not in sync", to.Node)
	case l.unsound(to) || !l.asWellPlaced(to):
		return errcode.New(errcode.Unavailable, "broker %d is impaired, or reaches fewer brokers than the leader", to.Node)
	case l.transfers.Acquire(ctx, 1) != nil:
		return errcode.New(errcode.Unavailable, "broker %d is still handing over other partitions", l.self.Node)
	}
	defer l.transfers.Release(1)
	if !l.transferTo(ctx, to) {
		return errcode.New(errcode.NotLeader, "broker %d did not take over", to.Node)
	}
	return nil
}

// successors lists the voters by preference, some of them twice.
func (l *Leader) successors() []statemachine.Member {
	return slices.Concat(l.placement.Load().Voters, l.membership().Voters)
}

// transferToFirst tries each candidate that is an in-sync voter once, until one takes over.
func (l *Leader) transferToFirst(ctx context.Context, candidates []statemachine.Member) {
	members, untried := l.membership(), quorum.Without(l.inSync(time.Now()), l.self)
	for _, candidate := range candidates {
		if members.IsVoter(candidate) && slices.Contains(untried, candidate) && l.transferTo(ctx, candidate) {
			return
		}
		untried = quorum.Without(untried, candidate)
	}
}

// transferTo is Raft's leadership transfer (Ongaro's thesis, §3.10), and reports whether the term is
// over. It refuses new proposals and lets the accepted ones finish, so that none has an unknown outcome.
func (l *Leader) transferTo(parent context.Context, to statemachine.Member) bool {
	ctx, cancel := wait.Within(parent, l.ctx, transferTimeout)
	defer cancel()
	// A sleep would replace the follower that this waits for.
	if _, err := l.node.hold(); err != nil {
		return false
	}
	defer l.node.release()
	successor := l.follower(to)
	// Asking first spares writers the pause when the successor would refuse.
	if successor == nil || !l.mayCampaign(ctx, to) || !l.setDraining(true) {
		return false
	}
	err := l.advanced.Until(ctx, func() bool {
		_, waiting := l.pendingSince()
		return !waiting && !l.copyWaits.nonEmpty.Load() && successor.get().holds(l.log.Last().Index)
	})
	if err == nil {
		_, err = l.call(ctx, to, peer.Control, &peerpb.Call{Body: &peerpb.Call_TimeoutNow{TimeoutNow: &peerpb.Campaign{Term: l.term}}})
	}
	if err == nil {
		<-ctx.Done()
	}
	if l.ctx.Err() == nil {
		l.setDraining(false)
		return false
	}
	// A node that is stopping stays for the successor, which may need its vote and its copy.
	ctx, cancel = context.WithTimeout(parent, transferTimeout)
	defer cancel()
	l.leaders.awaitLeader(ctx, l.id, l.term)
	return true
}

// setDraining reports whether it changed anything.
func (l *Leader) setDraining(draining bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := l.draining != draining
	l.draining = draining
	return changed
}
