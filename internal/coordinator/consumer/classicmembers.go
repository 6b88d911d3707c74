package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// While a group is being upgraded or rolled back, some members speak the classic protocol. For them a join does a
// heartbeat's work, the generation is the member's epoch, and a sync fetches the assignment. None of them
// leads. They are told that the group is rebalancing whenever a heartbeat would have had news.

// Join answers a classic member's join at once.
func (g *Group) Join(j classic.Join, in Input) classic.Answer {
	id, staticID := j.Member.GetId(), j.Member.GetStaticId()
	var m *member
	var err error
	if _, offered := g.offered[id]; id == "" {
		m = g.static(staticID)
	} else if !offered || staticID != "" {
		// Kafka takes a removed member for a new one. A cooperative client then keeps
		// its positions, and repeats what the partitions' holders have done meanwhile.
		m, err = g.identify(id, staticID)
	}
	if err = cmp.Or(j.CheckSession(), err); err != nil {
		return classic.Answer{Err: err}
	}
	profile, owned, ok := g.classicProfile(j.Member, in.View)
	if !ok || j.ProtocolType != classic.ConsumerType || !g.sharesProtocol(profile, m) {
		return classic.Answer{Err: classic.ErrInconsistentProtocol}
	}
	if id == "" && staticID == "" && j.TakesID {
		if len(g.members)+len(g.offered) >= maxMembers {
			return classic.Answer{Err: ErrFull}
		}
		g.offered[j.SpareID] = in.Now.Add(millis(profile.GetSessionTimeoutMs()))
		return classic.Answer{Err: classic.ErrMemberIDRequired, MemberID: j.SpareID}
	}
	if m, err = g.enrol(m, cmp.Or(id, j.SpareID), profile, in); err != nil {
		return classic.Answer{Err: err}
	}
	delete(g.offered, id)
	g.retarget(in.View)
	g.reconcile(m, owned, in.Now)
	m.owingSince = in.Now
	return classic.Answer{MemberID: m.id, Generation: m.epoch, ProtocolType: classic.ConsumerType, Protocol: profile.GetProtocols()[0].GetName()}
}

// sharesProtocol reports whether the classic members would still have one in common, which a rollback needs.
func (g *Group) sharesProtocol(profile *statepb.ConsumerProfile, except *member) bool {
	common := slices.Clone(profile.GetProtocols())
	for _, m := range g.members {
		if m != except && IsClassic(m.profile) {
			common = slices.DeleteFunc(common, func(p *statepb.ConsumerProtocol) bool {
				return !slices.ContainsFunc(m.profile.GetProtocols(), func(q *statepb.ConsumerProtocol) bool { return p.GetName() == q.GetName() })
			})
		}
	}
	return len(common) > 0
}

// Sync answers a classic member's sync at once.
func (g *Group) Sync(s classic.Sync, now time.Time) classic.Answer {
	m, err := g.hear(s.Caller, now)
	if err != nil {
		return classic.Answer{Err: err}
	}
	protocol := m.profile.GetProtocols()[0].GetName()
	switch {
	case (s.ProtocolType != nil && *s.ProtocolType != classic.ConsumerType) || (s.Protocol != nil && *s.Protocol != protocol):
		return classic.Answer{Err: classic.ErrInconsistentProtocol}
	case m.epoch < g.epoch && len(m.revoking) == 0: // one that is revoking learns here what to keep
		return classic.Answer{Err: classic.ErrRebalancing}
	}
	m.owingSince = time.Time{}
	return classic.Answer{ProtocolType: classic.ConsumerType, Protocol: protocol, Assignment: g.classicAssignment(m)}
}

func (g *Group) classicAssignment(m *member) []byte {
	byID, byName := map[string][]int32{}, map[string][]int32{}
	for _, share := range m.assigned.shares(false) {
		byID[share.GetTopicId()] = share.GetPartitions()
	}
	for name, topic := range g.topics {
		byName[name] = byID[topic.GetId()]
	}
	_, assignment := classic.AsConsumer(slices.Sorted(maps.Keys(byName)), byName)
	return assignment
}

// ClassicHeartbeat renews a classic member's session, and says whether it must join again.
func (g *Group) ClassicHeartbeat(caller *statepb.ClassicCaller, in Input) error {
	m, err := g.hear(caller, in.Now)
	if err != nil {
		return err
	}
	g.retarget(in.View)
	news := m.epoch < g.epoch || len(m.revoking) > 0
	for key := range m.target {
		news = news || g.holders[key] == nil
	}
	if !news {
		return nil
	}
	if m.owingSince.IsZero() {
		m.owingSince = in.Now
	}
	return classic.ErrRebalancing
}

func (g *Group) hear(caller *statepb.ClassicCaller, now time.Time) (*member, error) {
	m, err := g.identify(caller.GetMemberId(), caller.GetStaticId())
	switch {
	case err != nil:
		return nil, err
	case !IsClassic(m.profile):
		return nil, classic.ErrUnknownMember
	case caller.GetGeneration() != m.epoch:
		return nil, classic.ErrStaleGeneration
	}
	m.heardAt = now
	return m, nil
}

// Leave removes members of either protocol, and returns an error for each. A static id alone names one too.
func (g *Group) Leave(leavers []*statepb.ClassicCaller, in Input) []error {
	errs := make([]error, len(leavers))
	for i, leaver := range leavers {
		id := leaver.GetMemberId()
		if m := g.static(leaver.GetStaticId()); m != nil && id == "" {
			id = m.id
		}
		var m *member
		m, errs[i] = g.identify(id, leaver.GetStaticId())
		if m != nil {
			g.remove(m)
		}
	}
	g.retarget(in.View)
	return errs
}
