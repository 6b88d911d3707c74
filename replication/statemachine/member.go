package statemachine

import (
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Member is a node with one particular disk. A node that loses its votes gets a
// new disk id, and so is a stranger to every group it was in.
type Member struct {
	Node int32
	Disk string
}

// MemberFrom converts a stored member.
func MemberFrom(m *statepb.Member) Member { return Member{m.GetNode(), m.GetDisk()} }

// Placement is where a group should run.
type Placement struct {
	// Voters are in order of preference for leadership.
	Voters   []Member
	Learners []Member
	// Abandoned are dead nodes that an operator has given up. Nobody waits to hear what they held.
	Abandoned []int32
	// Epoch orders placements, so that a node with an old one never undoes a newer.
	Epoch uint64
	// Confirmed, if set, holds the latest epoch at which the node has found that its groups' placements are
	// still right. It rises only after those that were not have been replaced. So a new epoch costs the others nothing.
	Confirmed *atomic.Uint64
	// MovedAt is the epoch at which an unfinished move began, or 0.
	MovedAt uint64
}
