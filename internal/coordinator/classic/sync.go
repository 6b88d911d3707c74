package classic

import (
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Sync asks for a member's assignment.
type Sync struct {
	Caller *statepb.ClassicCaller
	// These are checked if they are set.
	ProtocolType, Protocol *string
	// Assignments, by member id, count only from the leader. The group keeps them, and does not look inside.
	Assignments map[string][]byte
}

// Sync is answered once the generation's leader has made the assignments.
func (g *Group) Sync(ticket Ticket, s Sync, now time.Time) {
	m, err := g.hear(s.Caller, now)
	switch {
	case err != nil:
		g.refuse(ticket, err)
	case (s.ProtocolType != nil && *s.ProtocolType != g.protocolType) || (s.Protocol != nil && *s.Protocol != g.protocol):
		g.refuse(ticket, ErrInconsistentProtocol)
	case g.phase == Joining:
		g.refuse(ticket, ErrRebalancing)
	default:
		g.await(m, ticket, now)
		m.synced = true
		if g.phase == Stable {
			g.answerSync(m, now)
		} else if m.GetId() == g.leader {
			g.assign(m, s.Assignments, now)
		}
	}
}

func (g *Group) assign(leader *member, assignments map[string][]byte, now time.Time) {
	sharedBytes := 0
	for _, m := range g.members {
		sharedBytes += len(assignments[m.GetId()])
	}
	if sharedBytes > maxSharedBytes {
		g.answer(leader, Answer{Err: ErrFull}, now)
		g.rebalance(now)
		return
	}
	g.phase, g.unrecorded = Stable, true
	for _, m := range g.members {
		m.Assignment = assignments[m.GetId()]
		g.answerSync(m, now)
	}
}

func (g *Group) answerSync(m *member, now time.Time) {
	g.answer(m, Answer{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.GetAssignment()}, now)
}
