package replication

import (
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// A reader that has been sent to a follower may wait for it long after it has died: franz-go does for half an hour,
// unless the leader epoch changes. So a leader that has sent readers to a follower hands over when that one dies.
// The next term has no referrals, so a death costs one election.

const (
	// The pause between tries leaves room for changes of membership.
	recallPause = time.Second
	// A leader that finds no successor for this long gives up, so that its group can sleep.
	recallFor = time.Minute
)

// referrals has the followers that readers have been sent to in a term.
type referrals struct {
	mu      sync.Mutex
	members []statemachine.Member
	// The times belong to the supervisor. lostAt is zero while all the members are alive.
	lostAt, retryAt time.Time
}

// Refer notes that a reader is sent to a follower, which only a new term may make it leave.
func (l *Leader) Refer(follower statemachine.Member) {
	r := &l.referrals
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.members, follower) {
		r.members = append(r.members, follower)
	}
}

// recallIsDue reports whether it is time for a try at handing over.
func (r *referrals) recallIsDue(now time.Time, alive func(statemachine.Member) bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	dead := func(m statemachine.Member) bool { return !alive(m) }
	if !r.lostAt.IsZero() && now.Sub(r.lostAt) > recallFor {
		r.members = slices.DeleteFunc(r.members, dead)
	}
	if !slices.ContainsFunc(r.members, dead) {
		r.lostAt = time.Time{}
		return false
	}
	if r.lostAt.IsZero() {
		r.lostAt = now
	}
	return now.After(r.retryAt)
}

// recallReaders starts a transfer if readers wait for a dead follower, and reports whether it did.
func (l *Leader) recallReaders(now time.Time) bool {
	if !l.referrals.recallIsDue(now, l.detector.Alive) || !l.transfers.TryAcquire(1) {
		return false
	}
	l.referrals.retryAt = now.Add(transferTimeout + recallPause)
	l.startChange(func() {
		defer l.transfers.Release(1)
		l.transferToFirst(l.ctx, slices.DeleteFunc(l.successors(), l.unsound))
	})
	return true
}
