package replication

import "github.com/millpond-log/millpond/internal/segment"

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

// HasRoom reports whether this node and a majority of the voters have disk to spare.
func (l *Leader) HasRoom() bool {
	host, members := l.group.host, l.membership()
	if host.diskFull() {
		return false
	}
	return len(members.voters)-host.detector.countFull(members.voters) >= members.quorum()
}

// MakesWay reports whether this node's disk is full while a majority of the voters
// are alive and have room. It then hands over, so that one full disk stops no writes.
func (l *Leader) MakesWay() bool {
	host := l.group.host
	if !host.diskFull() {
		return false
	}
	members, roomy := l.membership(), 0
	for _, voter := range members.voters {
		if host.detector.alive(voter) && !host.isFull(voter) {
			roomy++
		}
	}
	return roomy >= members.quorum()
}

func (h *Host) isFull(member Member) bool {
	if member == h.self {
		return h.diskFull()
	}
	return h.detector.countFull([]Member{member}) > 0
}
