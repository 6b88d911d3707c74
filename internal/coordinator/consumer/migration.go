package consumer

import (
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// streamsProtocol is the assignor of Kafka Streams, whose members need more than partitions from it.
const streamsProtocol = "stream"

// Upgrade returns a group in which the members of a classic one keep their partitions, with their generation
// as their epoch. It refuses one whose assignor tells its members anything else. The view must be current.
func Upgrade(record *statepb.ClassicGroup, in Input) (*Group, error) {
	if record.GetProtocolType() != classic.ConsumerType {
		return nil, ErrOtherProtocol
	}
	g := Restore(nil, in.Now)
	g.epoch, g.stale = max(record.GetGeneration(), g.epoch), true
	claims := map[string]Partitions{}
	for _, old := range record.GetMembers() {
		profile, owned, ok := g.classicProfile(old, in.View)
		var assignment kmsg.ConsumerMemberAssignment
		if !ok || (len(old.GetAssignment()) > 0 && assignment.ReadFrom(old.GetAssignment()) != nil) || len(assignment.UserData) > 0 {
			return nil, ErrOtherProtocol
		}
		m := &member{
			id: old.GetId(), profile: profile, epoch: record.GetGeneration(), previousEpoch: record.GetGeneration(),
			assigned: Partitions{}, revoking: Partitions{}, target: Partitions{}, heardAt: in.Now,
		}
		g.add(m)
		given := Partitions{}
		for _, topic := range assignment.Topics {
			g.addNamed(given, topic.Topic, topic.Partitions, in.View)
		}
		g.claim(m, given)
		claims[m.id] = owned
	}
	// A cooperative member works on through a rebalance, so it may have what is in nobody's assignment (KIP-429).
	for _, m := range sortedValues(g.members) {
		g.claim(m, claims[m.id])
	}
	return g, nil
}

// claim makes a member the holder of those partitions that have none.
func (g *Group) claim(m *member, partitions Partitions) {
	for key := range partitions {
		if g.holders[key] == nil {
			m.assigned[key], m.target[key], g.holders[key] = m.epoch, 0, m
		}
	}
}

// classicProfile reads a classic member's subscription, which also says what it is still working on.
func (g *Group) classicProfile(m *statepb.ClassicMember, view *metadata.View) (_ *statepb.ConsumerProfile, owned Partitions, ok bool) {
	var subscription kmsg.ConsumerMemberMetadata
	protocols := m.GetProtocols()
	if len(protocols) == 0 || len(protocols) > classic.MaxProtocols || protocols[0].GetName() == streamsProtocol || subscription.ReadFrom(protocols[0].GetMetadata()) != nil {
		return nil, nil, false
	}
	profile := &statepb.ConsumerProfile{
		StaticId: m.GetStaticId(), ClientId: m.GetClientId(), ClientHost: m.GetClientHost(),
		SessionTimeoutMs: m.GetSessionTimeoutMs(), RebalanceTimeoutMs: m.GetRebalanceTimeoutMs(),
		// No topic has such a name, and the log could not hold it.
		Topics: slices.DeleteFunc(sortedSet(subscription.Topics), func(name string) bool { return !utf8.ValidString(name) }),
	}
	for _, p := range protocols {
		profile.Protocols = append(profile.Protocols, &statepb.ConsumerProtocol{Name: p.GetName(), Metadata: p.GetMetadata()})
	}
	owned = Partitions{}
	for _, topic := range subscription.OwnedPartitions {
		g.addNamed(owned, topic.Topic, topic.Partitions, view)
	}
	return profile, owned, true
}

// addNamed adds to a set those partitions of a topic that exist.
func (g *Group) addNamed(set Partitions, name string, partitions []int32, view *metadata.View) {
	id, count := g.topics[name].GetId(), g.topics[name].GetPartitions()
	if topic := view.Topic(name); id == "" && topic != nil {
		id, count = topic.GetId(), int32(len(topic.GetPartitions()))
	}
	for _, partition := range partitions {
		if partition >= 0 && partition < count {
			set[metadata.PartitionID{TopicID: id, Partition: partition}] = 0
		}
	}
}

// Downgrade returns the classic group that this one should become, or nil. That is once only classic members
// are left, and all are in one epoch: as the generation, it lets each commit before the rebalance that follows.
func (g *Group) Downgrade() *statepb.ClassicGroup {
	var last *member
	for _, m := range g.members {
		if !IsClassic(m.profile) || (last != nil && m.epoch != last.epoch) {
			return nil
		}
		last = m
	}
	if last == nil {
		return nil
	}
	record := &statepb.ClassicGroup{Phase: classic.Joining, Generation: last.epoch, ProtocolType: classic.ConsumerType}
	for _, m := range sortedValues(g.members) {
		old := &statepb.ClassicMember{
			Id: m.id, StaticId: m.profile.GetStaticId(), ClientId: m.profile.GetClientId(), ClientHost: m.profile.GetClientHost(),
			SessionTimeoutMs: m.profile.GetSessionTimeoutMs(), RebalanceTimeoutMs: m.profile.GetRebalanceTimeoutMs(), Assignment: g.classicAssignment(m),
		}
		for _, p := range m.profile.GetProtocols() {
			old.Protocols = append(old.Protocols, &statepb.ClassicProtocol{Name: p.GetName(), Metadata: p.GetMetadata()})
		}
		record.Members = append(record.Members, old)
	}
	return record
}
