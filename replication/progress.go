package replication

import (
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// A follower that had the commit index this recently is in sync, like Kafka's replica.lag.time.max.ms.
const inSyncWindow = 5 * time.Second

type progressState int

const (
	// stateProbe: the follower has not answered yet, a call to it failed, or it asked for an append.
	stateProbe progressState = iota
	// stateBacktrack: it rejected an append, and Raft moves next back until the logs match.
	stateBacktrack
	// stateReplicate: it accepted the last append. With nothing new, the sender parks.
	stateReplicate
)

// progress is what a leader knows of a follower's log.
type progress struct {
	state progressState
	// match is the last index that the follower acknowledged, and so has synced. Raft chooses next.
	// Invariant: next == match+1 in stateReplicate, and next > match in stateProbe. So match goes
	// back within a term only after a rejection, when the follower has lost its tail.
	match, next uint64
	// sentCommit is the commit index that the follower knows. Invariant: sentCommit <= match.
	sentCommit uint64
	// caughtUpAt is when it last had the commit index. It is zero outside stateReplicate.
	caughtUpAt time.Time
	// inSyncSince is zero while it is out of sync.
	inSyncSince time.Time
	// seenAt is when it was last found alive, and lastCaughtUpAt the latest caughtUpAt by then. They are only reported.
	seenAt, lastCaughtUpAt time.Time
}

// tracker holds a progress, for the follower's sender and the leader to share.
type tracker struct {
	mu sync.Mutex
	pr progress
	// twoSenders is set for a member that may have been removed and added again. Raft's goroutine for
	// its earlier membership makes some last calls, from a next of its own, at a time that nobody is told.
	twoSenders bool
}

func (t *tracker) get() progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pr
}

func (t *tracker) setNext(next uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	astray := (t.pr.state == stateReplicate && next != t.pr.match+1) || (t.pr.state == stateProbe && next <= t.pr.match)
	if astray && t.twoSenders {
		t.pr.state, t.pr.caughtUpAt = stateBacktrack, time.Time{} // so that it does not park on the other's position
	} else if invariants.Enabled && astray {
		invariants.Violated("Raft sends from %d to a follower with progress %+v", next, t.pr)
	}
	t.pr.next = next
}

// becomeReplicate records an accepted append, and reports whether it brings the follower into sync.
func (t *tracker) becomeReplicate(match, commitIndex, sentCommit uint64) (joins bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pr.state, t.pr.match, t.pr.sentCommit = stateReplicate, match, min(sentCommit, match)
	if match >= commitIndex {
		t.pr.caughtUpAt = time.Now()
	}
	return match >= commitIndex && t.pr.inSyncSince.IsZero()
}

// becomeProbe does not end stateBacktrack, which only an accepted append does.
func (t *tracker) becomeProbe() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pr.state == stateReplicate {
		t.pr.state, t.pr.caughtUpAt = stateProbe, time.Time{}
	}
}

func (t *tracker) becomeBacktrack() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pr.state, t.pr.caughtUpAt = stateBacktrack, time.Time{}
}

func (pr progress) holds(index uint64) bool { return pr.state == stateReplicate && pr.match >= index }

// checkInSync brings the follower's times up to now, and reports whether it is in sync.
func (t *tracker) checkInSync(now time.Time, alive bool, commitIndex uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if alive && t.pr.holds(commitIndex) {
		t.pr.caughtUpAt = now
	}
	if alive {
		t.pr.seenAt = now
	}
	if !t.pr.caughtUpAt.IsZero() {
		t.pr.lastCaughtUpAt = t.pr.caughtUpAt
	}
	if !alive || now.Sub(t.pr.caughtUpAt) >= inSyncWindow {
		t.pr.inSyncSince = time.Time{}
	} else if t.pr.inSyncSince.IsZero() {
		t.pr.inSyncSince = now
	}
	return !t.pr.inSyncSince.IsZero()
}

// MemberProgress is how far one member of a group has got, as the leader sees it.
type MemberProgress struct {
	statemachine.Member
	Voter, Leads bool
	// Match is the last index that it is known to hold.
	Match uint64
	// SeenAt is when it was last alive, and CaughtUpAt when it last had the commit
	// index, both by Leader.Now. They and Match are zero until that happens in this term.
	SeenAt, CaughtUpAt time.Time
}

// Progress returns the commit index, and how far each member has got.
func (l *Leader) Progress() (commitIndex uint64, members []MemberProgress) {
	now, clock, membership := time.Now(), l.Now(), l.membership()
	byClock := func(t time.Time) time.Time {
		if t.IsZero() {
			return t
		}
		return clock.Add(min(t.Sub(now), 0))
	}
	commitIndex = l.replica.appliedIndex()
	l.inSync(now) // brings the followers' times up to now
	for _, member := range membership.All() {
		var pr progress
		if member == l.self {
			pr = progress{match: l.log.Last().Index, seenAt: now, lastCaughtUpAt: now}
		} else if f := l.follower(member); f != nil {
			pr = f.get()
		}
		members = append(members, MemberProgress{
			Member: member, Voter: membership.IsVoter(member), Leads: member == l.self,
			Match: pr.match, SeenAt: byClock(pr.seenAt), CaughtUpAt: byClock(pr.lastCaughtUpAt),
		})
	}
	return commitIndex, members
}
