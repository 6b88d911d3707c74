package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// As in KIP-848, a change of members or topics raises the group epoch, and the leader then replicates
// the targets that it has chosen for that epoch. One Assign serves all the changes before it, so a crowd
// of joins costs a few. One that further changes have overtaken still counts as far as it fits them, and
// another is then due: to refuse it would starve a group whose members never stop coming.

// ErrStaleAssignment refuses an Assign that was planned on other targets than the group has. Plan it again.
var ErrStaleAssignment = errcode.New(errcode.Unavailable, "the group's assignment has just changed")

func (g *group) assignmentDue() bool { return g.assignmentEpoch < g.groupEpoch }

func (g *group) reads(member, topicID string) bool {
	return slices.Contains(g.members[member].GetTopicIds(), topicID)
}

// rebalance follows a change of members or topics.
func (g *group) rebalance(at step) {
	if !at.deferAssignment || len(g.members) == 0 {
		// The entry is of feature level 1, or there is no member to choose.
		assignLevel1(g.members, g.partitions)
		g.assignmentEpoch = g.groupEpoch
		g.settle(at)
		g.touch(at)
		return
	}
	// Commits and releases go on before the Assign, so what the subscriptions rule out goes at once.
	read := map[string]bool{}
	for _, member := range g.members {
		for _, id := range member.GetTopicIds() {
			read[id] = true
		}
	}
	for key, o := range g.partitions {
		if !read[key.TopicID] {
			delete(g.partitions, key)
		} else if !g.reads(o.target, key.TopicID) {
			o.target = ""
		}
	}
	g.groupEpoch, g.version, g.activeMs = at.index, at.index, at.timeMs // the Assign wakes the members
}

func (gs groups) adopt(at step, a *statepb.Assign) error {
	g := gs.byName[a.GetGroup()]
	if g == nil || g.assignmentEpoch != a.GetAssignmentEpoch() || a.GetGroupEpoch() <= g.assignmentEpoch || a.GetGroupEpoch() > g.groupEpoch {
		return ErrStaleAssignment
	}
	for _, member := range a.GetMembers() {
		for _, topic := range member.GetTopics() {
			if !g.reads(member.GetMemberId(), topic.GetTopicId()) {
				continue
			}
			for _, partition := range topic.GetPartitions() {
				if o := g.partitions[metadata.PartitionID{TopicID: topic.GetTopicId(), Partition: partition}]; o != nil {
					o.target = member.GetMemberId()
				}
			}
		}
	}
	g.assignmentEpoch = a.GetGroupEpoch()
	g.settle(at)
	g.touch(at)
	return nil
}

// Epochs returns a group's epoch, and the one for which its targets were chosen.
func (m *Machine) Epochs(name string) (groupEpoch, assignmentEpoch uint64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if g := m.groups.byName[name]; g != nil {
		return g.groupEpoch, g.assignmentEpoch
	}
	return 0, 0
}

// AssignmentsDue returns the groups that wait for an Assign, in no order.
func (m *Machine) AssignmentsDue() (names []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, g := range m.groups.joined {
		if g.assignmentDue() {
			names = append(names, name)
		}
	}
	return names
}

// PlanAssign returns the Assign that is due for a group, or nil. It names a partition at most
// once, so the limits on members and on the cluster's partitions keep it under 6 MB.
func (m *Machine) PlanAssign(name string) *statepb.Assign { return m.planAssign(name, assignLevel1) }

func (m *Machine) planAssign(name string, assign assignor) *statepb.Assign {
	m.mu.RLock()
	g := m.groups.byName[name]
	if g == nil || !g.assignmentDue() {
		m.mu.RUnlock()
		return nil
	}
	// The assignor works on a copy, so that entries do not wait for it.
	plan := &statepb.Assign{Group: name, GroupEpoch: g.groupEpoch, AssignmentEpoch: g.assignmentEpoch}
	members, partitions, before := maps.Clone(g.members), map[metadata.PartitionID]*ownership{}, map[metadata.PartitionID]string{}
	for key, o := range g.partitions {
		partitions[key], before[key] = new(*o), o.target
	}
	m.mu.RUnlock()

	assign(members, partitions)
	gained := map[string][]*statepb.TopicPartitions{}
	for _, key := range slices.SortedFunc(maps.Keys(partitions), metadata.PartitionID.Compare) {
		target := partitions[key].target
		if target == before[key] {
			continue
		}
		topics := gained[target]
		if len(topics) == 0 || topics[len(topics)-1].GetTopicId() != key.TopicID {
			topics = append(topics, &statepb.TopicPartitions{TopicId: key.TopicID})
		}
		last := topics[len(topics)-1]
		last.Partitions, gained[target] = append(last.Partitions, key.Partition), topics
	}
	for member, topics := range gained {
		plan.Members = append(plan.Members, &statepb.MemberTargets{MemberId: member, Topics: topics})
	}
	return plan
}
