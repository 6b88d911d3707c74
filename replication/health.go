package replication

import (
	"time"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// inSync is a member that is level with the leader.
type inSync struct {
	member statemachine.Member
	since  time.Duration
}

type health []inSync

func (h health) of(member statemachine.Member) (time.Duration, bool) {
	for _, s := range h {
		if s.member == member {
			return s.since, true
		}
	}
	return 0, false
}

func (h health) has(member statemachine.Member) bool {
	_, ok := h.of(member)
	return ok
}

// carries reports whether a majority of voters is in sync.
func (h health) carries(voters []statemachine.Member) bool {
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
