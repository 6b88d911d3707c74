package replication

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Space is how full a node's disk is.
type Space int32

// The levels of Space.
const (
	Ample Space = iota
	// Low stops groups that depend on this node from taking new data.
	Low
	// Exhausted also stops this node from copying data that others have taken.
	Exhausted
)

// refuses keeps the last of the disk for votes and small commands, such as those that free space.
func (s Space) refuses(entries []segment.Entry) bool {
	if s != Exhausted {
		return false
	}
	bytes := 0
	for _, entry := range entries {
		bytes += len(entry.Body)
	}
	return bytes > smallAppendBytes
}

// Room is what the voters' disks allow a leader to do with new data.
type Room int

// The kinds of Room. A leader takes data only with Enough: an entry that no majority
// will copy blocks the log, and with it the reads and trims that could go on.
const (
	// Enough means that no full disk stands in the way.
	Enough Room = iota
	// Elsewhere means that the leader's disk is full, and that it is transferring leadership to a majority with room.
	Elsewhere
	// OutOfReach means that a majority with room needs a voter that is down or behind.
	OutOfReach
	// NoRoom means that too many disks are full for any majority to have room.
	NoRoom
)

// A term is this old before a follower that has yet to answer counts as down.
const firstAnswerWait = 500 * time.Millisecond

// Room reports whether the group can take new data through this leader. It waits
// up to timeout for a voter that is needed to get in sync.
func (l *Leader) Room(ctx context.Context, timeout time.Duration) Room {
	room := l.room()
	if room != OutOfReach {
		return room
	}
	ctx, cancel := wait.Within(ctx, l.ctx, max(timeout, firstAnswerWait-time.Since(l.began)))
	defer cancel()
	_ = l.advanced.Until(ctx, func() bool { // if it fails, the room is still out of reach
		room = l.room()
		return room != OutOfReach
	})
	return room
}

func (l *Leader) room() Room {
	voters := l.membership().Voters
	if !slices.ContainsFunc(voters, l.DiskFull) {
		return Enough
	}
	if !quorum.HasMajority(voters, func(m statemachine.Member) bool { return !l.DiskFull(m) }) {
		return NoRoom
	}
	inSync := l.inSync(time.Now())
	if !quorum.HasMajority(voters, func(m statemachine.Member) bool { return !l.DiskFull(m) && slices.Contains(inSync, m) }) {
		return OutOfReach
	}
	if l.DiskFull(l.self) {
		return Elsewhere
	}
	return Enough
}
