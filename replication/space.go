package replication

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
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

// SetSpace records how full the disk is.
func (h *Host) SetSpace(space Space) { h.space.Store(int32(space)) }

func (h *Host) diskFull() bool { return Space(h.space.Load()) != Ample }

// refusesData keeps the last of the disk for votes and small commands, such as those that free space.
func (h *Host) refusesData(entries []segment.Entry) bool {
	if Space(h.space.Load()) != Exhausted {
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
	// Elsewhere means that the leader's disk is full, and that it is handing over to a majority with room.
	Elsewhere
	// OutOfReach means that a majority with room needs a voter that is down or behind.
	OutOfReach
	// NoRoom means that too many disks are full for any majority to have room.
	NoRoom
)

// A term is this old before a follower that has yet to answer counts as down.
const firstAnswerWait = 500 * time.Millisecond

// Room reports whether the group can take new data through this leader. It waits
// up to patience for a voter that is needed to get in sync.
func (l *Leader) Room(ctx context.Context, patience time.Duration) Room {
	room := l.room()
	if room != OutOfReach {
		return room
	}
	ctx, cancel := context.WithTimeout(ctx, max(patience, firstAnswerWait-time.Since(l.began)))
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	_ = l.progress.Until(ctx, func() bool { // if it fails, the room is still out of reach
		room = l.room()
		return room != OutOfReach
	})
	return room
}

func (l *Leader) room() Room {
	host, members := l.group.host, l.membership()
	if !slices.ContainsFunc(members.voters, host.isFull) {
		return Enough
	}
	roomy := slices.DeleteFunc(slices.Clone(members.voters), host.isFull)
	if len(roomy) < members.quorum() {
		return NoRoom
	}
	h := l.health(time.Now())
	if len(slices.DeleteFunc(roomy, func(voter statemachine.Member) bool { return !h.has(voter) })) < members.quorum() {
		return OutOfReach
	}
	if host.diskFull() {
		return Elsewhere
	}
	return Enough
}

// DiskFull reports whether a live member has less free space than its reserve.
func (h *Host) DiskFull(member statemachine.Member) bool { return h.isFull(member) }

func (h *Host) isFull(member statemachine.Member) bool {
	if member == h.self {
		return h.diskFull()
	}
	return h.detector.isFull(member)
}
