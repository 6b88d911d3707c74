package replication

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// Leadership returns to the preferred replica once that has been in sync this long, unless it is impaired.
	balanceAfter  = 3 * time.Second
	changeTimeout = 10 * time.Second
	// A leader that failed to leave its full disk gives other changes this long before it tries again.
	leaveFullDiskPause = time.Second
	// Nodes notice a death or a return at different times, so another voter must have more links for this long.
	outlinkedAfter = time.Second
)

// reconcileMembership moves membership and leadership towards the placement, one change at
// a time. It returns the placement's epoch if the committed membership is the one asked for.
func (l *Leader) reconcileMembership(now time.Time, members quorum.Membership, inSync []statemachine.Member) (settledEpoch uint64) {
	want, epoch := l.wantedPlacement()
	idle, committed := !l.changing.Load(), l.replica.appliedMembership()
	if idle && l.DiskFull(l.self) && now.After(l.leaveFullDiskAt) && l.room() == Elsewhere && l.transfers.TryAcquire(1) {
		idle = false
		l.startChange(func() {
			defer l.transfers.Release(1)
			l.transferToFirst(l.ctx, slices.DeleteFunc(l.successors(), l.DiskFull)) // one with a full disk would only hand back
			l.leaveFullDiskAt = time.Now().Add(leaveFullDiskPause)
		})
	}
	if idle && (l.followLinks(now) || l.recallReaders(now)) {
		idle = false
	}
	if len(want.Voters) == 0 || epoch < committed.Epoch || !members.Is(committed.Voters, committed.Learners) {
		return 0
	}
	if !members.Is(want.Voters, want.Learners) {
		switch change := members.NextChange(want, inSync, l.self); {
		case !idle:
		case change.Member == l.self:
			l.startChange(func() {
				l.transferLeadership(l.ctx)
				wait.Sleep(l.ctx, reviewInterval) // if that failed, before the next try
			})
		case change.Kind != quorum.NoChange:
			l.startChange(func() { l.changeMembership(change, epoch) })
		}
		return 0
	}
	// A move that was undone before its first step has left no epoch in the log to fence the older
	// placement. Promoting the leader, a voter already, writes one and changes nothing else.
	if committed.Epoch < want.MovedAt {
		if idle {
			l.startChange(func() { l.changeMembership(quorum.Change{Kind: quorum.Promote, Member: l.self}, epoch) })
		}
		return 0
	}
	if idle {
		l.preferLeader(now, want.Voters[0])
	}
	return want.Epoch
}

// wantedPlacement also returns the latest epoch at which the placement is known to be right.
func (l *Leader) wantedPlacement() (_ *statemachine.Placement, epoch uint64) {
	want := l.placement.Load()
	if want.Confirmed == nil {
		return want, want.Epoch
	}
	confirmed := want.Confirmed.Load()
	if l.placement.Load() != want {
		return want, want.Epoch // The confirmation may be of its successor.
	}
	return want, max(want.Epoch, confirmed)
}

// followLinks starts a transfer to a sound voter that is linked to more nodes than this leader, and reports
// whether it did. A majority is enough to commit, but any node may have to reach the leader: to
// forward a request, to write a transaction's marker, or to copy the metadata.
func (l *Leader) followLinks(now time.Time) bool {
	var better []statemachine.Member
	if own, _ := l.detector.MissingLinks(l.self); own > 0 {
		better = slices.DeleteFunc(l.successors(), func(m statemachine.Member) bool {
			missing, known := l.detector.MissingLinks(m)
			return !known || missing >= own || l.unsound(m)
		})
	}
	switch {
	case len(better) == 0:
		l.outlinkedSince = time.Time{}
	case l.outlinkedSince.IsZero():
		l.outlinkedSince = now
	case now.Sub(l.outlinkedSince) >= outlinkedAfter && l.transfers.TryAcquire(1):
		l.outlinkedSince = time.Time{}
		l.startChange(func() {
			defer l.transfers.Release(1)
			l.transferToFirst(l.ctx, better)
		})
		return true
	}
	return false
}

// preferLeader is Kafka's preferred leader election.
func (l *Leader) preferLeader(now time.Time, preferred statemachine.Member) {
	f := l.follower(preferred)
	if f == nil {
		return
	}
	if since := f.get().inSyncSince; !since.IsZero() && now.Sub(since) >= balanceAfter && !l.unsound(preferred) && l.transfers.TryAcquire(1) {
		l.startChange(func() {
			defer l.transfers.Release(1)
			if !l.asWellPlaced(preferred) || !l.transferTo(l.ctx, preferred) {
				f.checkInSync(time.Now(), false, 0) // so that the next try waits for balanceAfter again
			}
		})
	}
}

// asWellPlaced reports whether a voter is not impaired, has as many links as this leader, and can count on the same voters.
func (l *Leader) asWellPlaced(voter statemachine.Member) bool {
	own, _ := l.detector.MissingLinks(l.self)
	if missing, known := l.detector.MissingLinks(voter); known && missing > own {
		return false
	}
	ctx, cancel := context.WithTimeout(l.ctx, preVoteTimeout)
	defer cancel()
	reply, err := l.requestPreVote(ctx, voter)
	return err == nil && !slices.ContainsFunc(preVoteFromProto(reply, nil).Impaired, func(m statemachine.Member) bool { return !l.unsound(m) })
}

func (l *Leader) startChange(task func()) {
	l.changing.Store(true)
	l.spawn(func() {
		task()
		l.changing.Store(false)
		l.wakeSupervisor()
	})
}

func (l *Leader) changeMembership(change quorum.Change, epoch uint64) {
	l.mu.Lock()
	l.epoch = epoch
	l.mu.Unlock()
	before := l.replica.appliedMembership()
	l.node.ProposeChange(change, changeTimeout)
	ctx, cancel := context.WithTimeout(l.ctx, changeTimeout)
	defer cancel()
	_ = l.advanced.Until(ctx, func() bool { return l.replica.appliedMembership() != before }) // reviewed again either way
}
