package replication

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// The supervisor looks at every group this often, and at once when something happens.
	reviewInterval = 250 * time.Millisecond
	// When nothing has happened for calmAfter, a node with many groups looks less often.
	calmAfter    = 4 * time.Second
	calmInterval = time.Second
	// reviewGap lets a burst of events share one pass over the groups.
	reviewGap     = 5 * time.Millisecond
	nudgeInterval = 500 * time.Millisecond
	// A leader that commits nothing for this long fails its proposals and steps down.
	stallLimit = 15 * time.Second
	stalled    = "nothing is being committed"
)

// supervise does for all groups what Raft's timers would do for each.
func (h *Host) supervise() {
	var published map[string]LeaderInfo
	stirredAt := time.Now()
	for h.ctx.Err() == nil {
		h.detector.track(h.ctx, h.spawn)
		now := time.Now()
		claims := make(map[string]LeaderInfo, len(published))
		for _, g := range h.allGroups() {
			if claim, leads := g.review(now); leads {
				claims[g.spec.ID] = claim
			}
		}
		if !maps.EqualFunc(claims, published, LeaderInfo.equal) {
			h.publish(claims)
			published = claims
		}
		took, interval := time.Since(now), reviewInterval
		if now.Sub(stirredAt) >= calmAfter {
			interval = min(max(interval, 500*took), calmInterval)
		}
		wait.Sleep(h.ctx, max(reviewGap, 4*took))
		select {
		case <-h.review:
			stirredAt = time.Now()
		case <-time.After(interval):
		case <-h.ctx.Done():
		}
	}
}

// start runs a task for the group, unless one is running.
func (g *Group) start(task func()) {
	if g.busy.CompareAndSwap(false, true) {
		g.host.spawn(func() {
			defer g.busy.Store(false)
			task()
		})
	}
}

// review starts whatever the group needs, and returns its claim if it leads. It never blocks.
func (g *Group) review(now time.Time) (claim LeaderInfo, leads bool) {
	in := g.running()
	if leader := in.leading(); leader != nil {
		return leader.review(now)
	}
	claim, claimed := g.host.LeaderOf(g.spec.ID)
	if claimed && claim.Leader != g.host.self && (in == nil || in.followedTerm.Load() < claim.Term) {
		g.nudge(now, claim.Leader)
	}
	switch {
	case in == nil:
		if g.retryDue(now) {
			g.start(g.revive)
		}
	case !g.busy.Load() && !in.seesLeader():
		g.start(g.elect)
	case in.raft.State() == raft.Candidate && g.ledElsewhere():
		// A candidate that lost stays one, and would ignore the next handover.
		g.start(func() { g.stepDown(in, "") })
	}
	return LeaderInfo{}, false
}

func (g *Group) retryDue(now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failure != nil && !now.Before(g.retryAt)
}

func (g *Group) revive() {
	if g.running() == nil {
		g.reopen()
	}
}

// nudge tells a leader, whose appends may be parked, that this replica has restarted or stopped.
func (g *Group) nudge(now time.Time, leader statemachine.Member) {
	g.mu.Lock()
	due := now.Sub(g.nudgedAt) >= nudgeInterval && now.Sub(g.contactAt) >= nudgeInterval
	if due {
		g.nudgedAt = now
	}
	g.mu.Unlock()
	if !due {
		return
	}
	g.host.spawn(func() {
		ctx, cancel := context.WithTimeout(g.ctx, nudgeInterval)
		defer cancel()
		_, _ = g.call(ctx, leader, peer.Control, &peerpb.Call{Body: &peerpb.Call_Nudge{Nudge: &peerpb.Nudge{}}}) // repeated until it works
	})
}

func (g *Group) stepDown(in *instance, reason string) {
	g.life.Lock()
	defer g.life.Unlock()
	if g.running() != in {
		return
	}
	if reason == stalled { // the other reasons follow from a broker's absence, which has a line of its own
		g.logger.Warn("stepping down", "reason", reason)
	} else if reason != "" {
		g.logger.Debug("stepping down", "reason", reason)
	}
	_ = g.renew(nil) // a failure is recorded in the group
}

func (l *Leader) review(now time.Time) (claim LeaderInfo, leads bool) {
	g, members := l.group, l.membership()
	if reason := l.unfit(now, members); reason != "" {
		g.start(func() { g.stepDown(l.in, reason) })
		return LeaderInfo{}, false
	}
	claim = LeaderInfo{Leader: g.host.self, Term: l.term}
	if !l.isReady() {
		return claim, true
	}
	health := l.health(now)
	for _, h := range health {
		claim.InSync = append(claim.InSync, h.member.Node)
	}
	slices.Sort(claim.InSync)
	claim.SettledEpoch = l.steer(members, health)
	return claim, true
}

// unfit returns why the leader should step down, if it should.
func (l *Leader) unfit(now time.Time, members membership) string {
	host := l.group.host
	if claim, _ := host.LeaderOf(l.group.spec.ID); claim.Term > l.term {
		return "another broker leads a later term"
	}
	if host.detector.countAlive(members.voters) < members.quorum() {
		return "a majority is unreachable"
	}
	if l.stalledFor(now) > stallLimit {
		return stalled
	}
	return ""
}
