package classic

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// MaxProtocols bounds those that one member offers.
const MaxProtocols = 32

// Join asks for a place in the next generation.
type Join struct {
	// Member has no id the first time. The group keeps it.
	Member       *statepb.ClassicMember
	ProtocolType string
	// MinSessionMs and MaxSessionMs are the cluster's bounds on its session timeout.
	MinSessionMs, MaxSessionMs int64
	// SpareID is a random id, for a member that turns out to need one.
	SpareID string
	// TakesID says that the client understands ErrMemberIDRequired (KIP-394), and CanSkip that it understands SkipAssignment (KIP-814).
	TakesID, CanSkip bool
}

// CheckSession refuses a session timeout that is out of bounds.
func (j Join) CheckSession() error {
	if ms := int64(j.Member.GetSessionTimeoutMs()); ms < j.MinSessionMs || ms > j.MaxSessionMs {
		return ErrSessionTimeout
	}
	return nil
}

// Join is answered once a generation has formed, or at once if the current one will do.
func (g *Group) Join(ticket Ticket, j Join, now time.Time) {
	m, err := g.admit(j)
	switch {
	case err != nil:
		g.refuse(ticket, err)
	case m != nil && j.Member.GetId() == "":
		g.replace(ticket, m, j, now)
	case m != nil:
		// The leader joins again when it has seen a reason to assign anew, such as more partitions.
		same := slices.EqualFunc(m.GetProtocols(), j.Member.GetProtocols(), func(a, b *statepb.ClassicProtocol) bool { return proto.Equal(a, b) })
		if same && (g.phase == Syncing || (g.phase == Stable && m.GetId() != g.leader)) {
			a := g.joined(m)
			a.To, m.heardAt = ticket, now
			g.answers = append(g.answers, a)
			return
		}
		j.Member.StaticId, m.ClassicMember = m.GetStaticId(), j.Member
		g.enter(ticket, m, now)
	case j.Member.GetId() == "" && j.Member.GetStaticId() == "" && j.TakesID:
		// A client that never hears this answer leaves no member behind for the others to wait for.
		g.offered[j.SpareID] = now.Add(millis(j.Member.GetSessionTimeoutMs()))
		g.answers = append(g.answers, Answer{To: ticket, Err: ErrMemberIDRequired, MemberID: j.SpareID})
	default:
		delete(g.offered, j.Member.GetId())
		if j.Member.GetId() == "" {
			j.Member.Id = j.SpareID
		}
		m = &member{ClassicMember: j.Member}
		g.members, g.protocolType = append(g.members, m), j.ProtocolType
		g.enter(ticket, m, now)
	}
}

// admit checks a join, and returns the member that it comes from or replaces, if there is one.
func (g *Group) admit(j Join) (m *member, err error) {
	id, staticID := j.Member.GetId(), j.Member.GetStaticId()
	if err := j.CheckSession(); err != nil {
		return nil, err
	}
	if _, offered := g.offered[id]; id == "" {
		if m = g.static(staticID); m == nil && len(g.members)+len(g.offered) >= maxMembers {
			return nil, ErrFull
		}
	} else if !offered || staticID != "" {
		if m, err = identify(g.members, id, staticID); err != nil {
			return nil, err
		}
	}
	if j.ProtocolType == "" || (len(g.members) > 0 && j.ProtocolType != g.protocolType) || len(j.Member.GetProtocols()) > MaxProtocols ||
		!slices.ContainsFunc(j.Member.GetProtocols(), func(p *statepb.ClassicProtocol) bool { return g.allSpeak(p.GetName(), m) }) {
		return nil, ErrInconsistentProtocol
	}
	sharedBytes := subscriptionBytes(j.Member)
	for _, other := range g.members {
		if other != m {
			sharedBytes += subscriptionBytes(other.ClassicMember)
		}
	}
	if sharedBytes > maxSharedBytes {
		return nil, ErrFull
	}
	return m, nil
}

func subscriptionBytes(m *statepb.ClassicMember) (n int) {
	for _, p := range m.GetProtocols() {
		n += len(p.GetName()) + len(p.GetMetadata())
	}
	return n
}

// replace gives a static member's place to a process that has just started, and fences the one before (KIP-345).
func (g *Group) replace(ticket Ticket, m *member, j Join, now time.Time) {
	g.answer(m, Answer{Err: ErrFenced}, now)
	leaderBefore := g.leader
	if m.GetId() == g.leader {
		g.leader = j.SpareID
	}
	j.Member.Id, j.Member.Assignment = j.SpareID, m.GetAssignment()
	m.ClassicMember, g.unrecorded = j.Member, true
	// While the group is Syncing, the leader is assigning to the old id.
	if g.phase != Stable || g.vote() != g.protocol {
		g.enter(ticket, m, now)
		return
	}
	a := g.joined(m)
	a.SkipAssignment = j.CanSkip && m.GetId() == g.leader
	if !a.SkipAssignment {
		a.Leader, a.Members = leaderBefore, nil // so that it does not assign
	}
	m.waiting = ticket
	g.answer(m, a, now)
}

// enter makes a member wait for the next generation.
func (g *Group) enter(ticket Ticket, m *member, now time.Time) {
	g.rebalance(now)
	g.await(m, ticket, now)
	g.formIfJoined(now)
}

func (g *Group) rebalance(now time.Time) {
	if g.phase == Joining {
		return
	}
	for _, m := range g.members {
		g.answer(m, Answer{Err: ErrRebalancing}, now)
	}
	g.phase, g.unrecorded = Joining, true
	g.resetDeadline(now)
}

func (g *Group) formIfJoined(now time.Time) {
	if !slices.ContainsFunc(g.members, func(m *member) bool { return m.waiting == 0 }) {
		g.formGeneration(now)
	}
}

// formGeneration ends the Joining phase, unless there are members and none has joined that could lead.
func (g *Group) formGeneration(now time.Time) {
	if len(g.members) == 0 {
		g.generation++
		g.phase, g.protocol, g.leader, g.unrecorded = Empty, "", "", true
		return
	}
	g.resetDeadline(now)
	leader := slices.IndexFunc(g.members, func(m *member) bool { return m.waiting != 0 && m.GetId() == g.leader })
	if leader < 0 {
		if leader = slices.IndexFunc(g.members, func(m *member) bool { return m.waiting != 0 }); leader < 0 {
			return
		}
	}
	g.generation++
	g.phase, g.protocol, g.leader, g.unrecorded = Syncing, g.vote(), g.members[leader].GetId(), true
	for _, m := range g.members {
		m.Assignment, m.synced = nil, false
		g.answer(m, g.joined(m), now)
	}
}

func (g *Group) joined(m *member) Answer {
	a := Answer{MemberID: m.GetId(), Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader}
	if m.GetId() == g.leader {
		for _, each := range g.members {
			a.Members = append(a.Members, Subscription{each.GetId(), each.GetStaticId(), Metadata(each.ClassicMember, g.protocol)})
		}
	}
	return a
}

func (g *Group) allSpeak(protocol string, except *member) bool {
	return !slices.ContainsFunc(g.members, func(m *member) bool { return m != except && find(m.ClassicMember, protocol) == nil })
}

// vote returns the protocol that most members put first, of those that all speak.
// A tie goes by the oldest member's order. admit sees to it that there is one.
func (g *Group) vote() string {
	var common []string
	for _, p := range g.members[0].GetProtocols() {
		if g.allSpeak(p.GetName(), nil) {
			common = append(common, p.GetName())
		}
	}
	votes := map[string]int{}
	for _, m := range g.members {
		first := slices.IndexFunc(m.GetProtocols(), func(p *statepb.ClassicProtocol) bool { return slices.Contains(common, p.GetName()) })
		votes[m.GetProtocols()[first].GetName()]++
	}
	return slices.MaxFunc(common, func(a, b string) int { return votes[a] - votes[b] })
}

func find(m *statepb.ClassicMember, protocol string) *statepb.ClassicProtocol {
	for _, p := range m.GetProtocols() {
		if p.GetName() == protocol {
			return p
		}
	}
	return nil
}

// Metadata returns what a member said for a protocol.
func Metadata(m *statepb.ClassicMember, protocol string) []byte {
	return find(m, protocol).GetMetadata()
}
