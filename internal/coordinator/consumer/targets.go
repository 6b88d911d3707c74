package consumer

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/balance"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

const defaultAssignor = "uniform"

// assignors are those that a member can ask for, by Kafka's names.
var assignors = map[string]func([]balance.Member, []metadata.PartitionID, balance.Targets) balance.Targets{
	defaultAssignor: balance.Uniform,
	"range":         balance.Range,
}

// electAssignor returns the one that most members ask for. A tie goes to the default.
func (g *Group) electAssignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.profile.GetAssignor()]++
	}
	elected := defaultAssignor
	for _, name := range slices.Sorted(maps.Keys(assignors)) {
		if votes[name] > votes[elected] {
			elected = name
		}
	}
	return elected
}

// retarget begins a new epoch if the members, their subscriptions or their topics have changed.
func (g *Group) retarget(view *metadata.View) {
	if !g.stale && g.topicsAt == view.Index() {
		return
	}
	topics := g.topicsIn(view)
	g.topicsAt, g.metadataIndex = view.Index(), max(g.metadataIndex, view.Index())
	if !g.stale && maps.EqualFunc(topics, g.topics, func(a, b *statepb.ConsumerTopic) bool { return proto.Equal(a, b) }) {
		return
	}
	g.epoch++
	g.topics, g.assignor, g.stale = topics, g.electAssignor(), false

	targets := map[string]Partitions{}
	for id := range g.members {
		targets[id] = Partitions{}
	}
	for key, id := range assignors[g.assignor](g.problem()) {
		targets[id][key] = 0
	}
	for id, m := range g.members {
		if !maps.Equal(m.target, targets[id]) {
			m.target, g.unrecorded[id] = targets[id], true
		}
	}
}

// topicsIn returns the topics that the members subscribe to. An old view is
// ignored until it has caught up: it would undo what a later one has brought.
func (g *Group) topicsIn(view *metadata.View) map[string]*statepb.ConsumerTopic {
	topics, old := map[string]*statepb.ConsumerTopic{}, view.Index() < g.metadataIndex
	for _, m := range g.members {
		for _, name := range slices.Concat(m.profile.GetTopics(), m.profile.GetMatched()) {
			if topics[name] != nil {
				continue
			}
			if known := g.topics[name]; old && known != nil {
				topics[name] = known
			} else if topic := view.Topic(name); !old && topic != nil {
				topics[name] = &statepb.ConsumerTopic{Name: name, Id: topic.GetId(), Partitions: int32(len(topic.GetPartitions()))}
			}
		}
	}
	return topics
}

// problem returns an assignor's arguments.
func (g *Group) problem() (members []balance.Member, partitions []metadata.PartitionID, before balance.Targets) {
	before = balance.Targets{}
	for _, m := range sortedValues(g.members) {
		reader := balance.Member{ID: m.id, StaticID: m.profile.GetStaticId()}
		for _, name := range Topics(m.profile) {
			if topic := g.topics[name]; topic != nil {
				reader.TopicIDs = append(reader.TopicIDs, topic.GetId())
			}
		}
		members = append(members, reader)
		for key := range m.target {
			before[key] = m.id
		}
	}
	// What a member is already working on comes first, and so is taken from it last.
	var moving []metadata.PartitionID
	for _, topic := range sortedValues(g.topics) {
		for partition := range topic.GetPartitions() {
			key := metadata.PartitionID{TopicID: topic.GetId(), Partition: partition}
			if m := g.members[before[key]]; m != nil && m.assigned.has(key) {
				partitions = append(partitions, key)
			} else {
				moving = append(moving, key)
			}
		}
	}
	return members, append(partitions, moving...), before
}
