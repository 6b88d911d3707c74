package replication

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Raft replaces a leader that falls silent, and no other. One whose disk hangs, or that reaches only
// followers that cannot help it, goes on answering, and so keeps a sound majority from electing another.
//
// Stepping down at every stall fails where the trouble is everywhere: each successor stalls too, and
// slow service becomes none. So a leader in trouble asks the voters first, and gives way only if they
// can serve without it. It then counts as impaired, which puts it last in elections and bars a transfer back.

const (
	// A leader is in trouble once no proposal has been resolved for stallPatience, or for slowDiskPatience if
	// its disk takes tooSlowToLead. That is twice what makes a successor unsound, so like disks never trade places.
	stallPatience    = 3 * time.Second
	slowDiskPatience = 500 * time.Millisecond
	tooSlowToLead    = 2 * liveness.SlowWrite
	giveWayInterval  = time.Second
	// A replica is impaired for this long after it gave way for a cause that it cannot watch, or after a failure's pause.
	impairedAfterStall   = time.Minute
	impairedAfterFailure = 2 * time.Second

	reasonGivingWay = "writes are held up here, and the other replicas can take them"
	// probeKey names no group.
	probeKey = "/probe"
)

// timedLog tells the node's DiskTimer of the calls that a commit waits for.
type timedLog struct {
	Log
	disk *liveness.DiskTimer
}

func (l timedLog) Append(entries []segment.Entry) error {
	return l.disk.Time(func() error { return l.Log.Append(entries) })
}

func (l timedLog) SyncTo(index uint64) error {
	return l.disk.Time(func() error { return l.Log.SyncTo(index) })
}

// probeSlowDisk keeps a slow disk at work, so that it does not pass for a sound one by being idle.
func (h *Host) probeSlowDisk(ctx context.Context) {
	for wait.Sleep(ctx, liveness.SlowWrite) {
		if h.disk.Slow() {
			_ = h.disk.Time(func() error { return h.config.Votes.Delete(probeKey) }) // only its duration matters
		}
	}
}

// unsound reports whether a member is out of reach, or has a slow or full disk.
func (e *hostEnv) unsound(member statemachine.Member) bool {
	if member == e.self {
		return e.DiskFull(member) || e.disk.Slow()
	}
	return !e.detector.Alive(member) || e.DiskFull(member) || e.detector.DiskSlow(member)
}

// impaired returns PreVoteResponse.Impaired.
func (g *Group) impaired(voters []statemachine.Member) []statemachine.Member {
	g.mu.Lock()
	lately := time.Now().Before(g.impairedUntil)
	g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(voters), func(m statemachine.Member) bool { return !g.unsound(m) && (m != g.self || !lately) })
}

func (l *Leader) inTrouble(now time.Time) bool {
	if movedAt, waiting := l.pendingSince(); waiting {
		waited := now.Sub(movedAt)
		return waited >= stallPatience || (waited >= slowDiskPatience && l.disk.Delay() >= tooSlowToLead)
	}
	// It takes no data while the voters with room are out of its reach, though they may reach each other.
	voters := l.membership().Voters
	return slices.ContainsFunc(voters, l.DiskFull) &&
		quorum.HasMajority(voters, func(m statemachine.Member) bool { return !l.DiskFull(m) }) &&
		!quorum.HasMajority(voters, func(m statemachine.Member) bool { return !l.DiskFull(m) && l.detector.Alive(m) })
}

// reviewTrouble is the supervisor's, and never blocks.
func (g *Group) reviewTrouble(now time.Time, in *instance, leader *Leader) {
	if now.Before(leader.giveWayAt) || !leader.inTrouble(now) {
		return
	}
	leader.giveWayAt = now.Add(giveWayInterval)
	g.start(func() {
		if !g.preVote(in, leader.membership().Voters).OthersCanServe() || !leader.inTrouble(time.Now()) {
			return
		}
		if !g.unsound(g.self) {
			g.mu.Lock()
			g.impairedUntil = time.Now().Add(impairedAfterStall)
			g.mu.Unlock()
		}
		// A transfer would wait for the very writes that are held up.
		g.stepDown(in, reasonGivingWay)
	})
}
