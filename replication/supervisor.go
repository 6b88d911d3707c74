package replication

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// The supervisor does for all groups what Raft's timers would do for each, and publishes which this node leads.
// Its work follows what happens, and not the number of groups. It reviews:
//
//   - a group that has asked for it (groupEnv.wakeSupervisor), or whose entry in the directory has changed, at once;
//   - every group at once, when a node comes, goes, or says something new of its disk or its links;
//   - the active groups at each tick. A group is idle, and not active, while it sleeps and time alone can change nothing for it.

const (
	// reviewInterval is the tick. It grows to maxReviewInterval where a pass would take over 1/reviewShare of the time.
	reviewInterval    = 250 * time.Millisecond
	maxReviewInterval = time.Second
	reviewShare       = 50
	// reviewGap lets a burst of events share one pass.
	reviewGap = 5 * time.Millisecond
	// Even idle groups are reviewed this often, for recheckAfter.
	sweepInterval = time.Minute
)

// groupSet is the ids of the groups that wait for some work. The zero value is empty.
type groupSet struct {
	mu  sync.Mutex
	ids map[string]struct{}
}

func (s *groupSet) add(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[string]struct{}{}
	}
	s.ids[id] = struct{}{}
}

// take empties the set, and returns what it held.
func (s *groupSet) take() map[string]struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := s.ids
	s.ids = nil
	return ids
}

// supervisor is the state of the goroutine that runs Host.supervise.
type supervisor struct {
	*Host
	active map[string]*Group
	// published is what the directory has been told, and changes what it has yet to be. The zero LeaderInfo is no claim.
	published, changes map[string]LeaderInfo
}

func (h *Host) supervise(ctx context.Context) {
	s := supervisor{Host: h, active: map[string]*Group{}, published: map[string]LeaderInfo{}}
	var tickAt, sweepAt time.Time
	for ctx.Err() == nil {
		h.detector.Track(ctx, h.spawn)
		now := time.Now()
		all := h.allDue.Swap(false) || !now.Before(sweepAt)
		if all {
			sweepAt = now.Add(sweepInterval)
		}
		tick := all || !now.Before(tickAt)
		s.pass(now, tick, all)
		took := time.Since(now)
		if tick {
			tickAt = now.Add(min(max(reviewInterval, reviewShare*took), maxReviewInterval))
		}
		wait.Sleep(ctx, reviewGap)
		wait.For(ctx, h.wakeups, time.Until(tickAt))
	}
}

// pass reviews the groups that are due, the active ones too at a tick, and if asked all.
func (s *supervisor) pass(now time.Time, tick, all bool) {
	s.changes = map[string]LeaderInfo{}
	for id := range s.due.take() {
		if g := s.Group(id); g == nil {
			delete(s.active, id)
			s.claim(id, LeaderInfo{})
		} else if tick {
			s.active[id] = g
		} else {
			s.review(now, g)
		}
	}
	if all {
		for _, g := range s.allGroups() {
			s.active[g.id] = g
		}
	}
	if tick {
		for g := range maps.Values(s.active) {
			s.review(now, g)
		}
	}
	s.leaders.publish(s.changes)
}

func (s *supervisor) review(now time.Time, g *Group) {
	info, idle := g.review(now)
	s.claim(g.id, info)
	if idle {
		delete(s.active, g.id)
	} else {
		s.active[g.id] = g
	}
	if g.idle.Swap(idle) && !idle {
		s.unstamped.add(g.id)
	}
}

func (s *supervisor) claim(group string, info LeaderInfo) {
	if info.equal(s.published[group]) {
		return
	}
	s.changes[group] = info
	if info.Term == 0 {
		delete(s.published, group)
	} else {
		s.published[group] = info
	}
}
