package coordstate

import (
	"maps"
	"math"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The leader compares subscriptions with the metadata, and the log holds only what it decided.
// Each plan is nil when there is nothing to change, as there nearly always is.

// PlanSubscribe is for a group that is about to read topics, or to store offsets in them.
func (m *Machine) PlanSubscribe(view *metadata.View, group string, topics []string) *statepb.Subscribe {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.groups.plan(view, group, topics)
}

// PlanResume is for a group whose offsets are about to be reported, in all the topics
// that it reads and in those asked for. Asking subscribes it to nothing.
func (m *Machine) PlanResume(view *metadata.View, group string, asked []string) *statepb.Subscribe {
	m.mu.RLock()
	defer m.mu.RUnlock()
	topics := slices.DeleteFunc(slices.Clone(asked), func(topic string) bool { return m.groups.subscribers.find(group, topic) == nil })
	if g := m.groups.byName[group]; g != nil {
		topics = append(topics, m.groups.topicsRead(view, g)...)
	}
	return m.groups.plan(view, group, topics)
}

// PlanSweep brings up to limit groups up to date in the topics that they read. A subscription with
// neither offsets nor members waits until it is asked for, so that a group that has gone stays gone.
func (m *Machine) PlanSweep(view *metadata.View, limit int) (plans []*statepb.Subscribe) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.sweptBy.Load() == view {
		return nil
	}
	for name, g := range m.groups.byName {
		if plan := m.groups.plan(view, name, m.groups.topicsRead(view, g)); plan != nil {
			plans = append(plans, plan)
		}
		if len(plans) == limit {
			break
		}
	}
	if len(plans) == 0 {
		m.sweptBy.Store(view)
	}
	return plans
}

// onlyMovesOffsets holds for nearly every commit. Such a one gives its group no new topic, and so a sweep no work.
func (gs groups) onlyMovesOffsets(c *statepb.CommitOffsets) bool {
	g := gs.byName[c.GetGroup()]
	return c != nil && g != nil && !slices.ContainsFunc(c.GetOffsets(), func(o *statepb.Offset) bool {
		_, stored := g.offsets[metadata.IDOf(o)]
		return !stored
	})
}

// topicsRead names the topics in which a group has offsets or shares out partitions.
func (gs groups) topicsRead(view *metadata.View, g *group) []string {
	ids := map[string]bool{}
	for key := range g.offsets {
		ids[key.TopicID] = true
	}
	for key := range g.partitions {
		ids[key.TopicID] = true
	}
	for _, topic := range g.consumers.GetTopics() {
		ids[topic.GetId()] = true
	}
	names := view.TopicNames(slices.Collect(maps.Keys(ids)))
	// Kafka's members subscribe as they join, unless that was before the cluster kept subscriptions.
	if gs.subscribers[g.name] == nil {
		for _, member := range g.classic.GetMembers() {
			topics, _ := classic.Topics(g.classic, member)
			names = append(names, topics...)
		}
	}
	return names
}

func (gs groups) plan(view *metadata.View, group string, topics []string) *statepb.Subscribe {
	if view.FeatureLevel() < metadata.LevelSubscriptions {
		return nil
	}
	var changes []*statepb.SubscriptionChange
	for _, name := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if change := gs.planTopic(view, group, name); change != nil {
			changes = append(changes, change)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return &statepb.Subscribe{Group: group, Changes: changes}
}

func (gs groups) planTopic(view *metadata.View, group, name string) *statepb.SubscriptionChange {
	before, topic := gs.subscribers.find(group, name), view.Topic(name)
	if topic == nil {
		if before != nil || metadata.CheckName(name) != nil {
			return nil
		}
		return &statepb.SubscriptionChange{After: &statepb.Subscription{Topic: name}}
	}
	count := int32(len(topic.GetPartitions()))
	var firstNew int32
	switch {
	case before == nil:
		firstNew = gs.byName[group].partitionsAtFirstOffset(topic)
	case before.GetTopicId() == topic.GetId():
		if before.GetPartitions() >= count {
			return nil
		}
		firstNew = before.GetPartitions()
	case before.GetTopicId() != "" && !view.Deleted(before.GetTopicId()):
		return nil // the view is older than the subscription
	case topic.GetRestoration() != nil:
		// Its records are not new, whatever became of the topic that had its name.
		firstNew = partitionsAt(topic, topic.GetRestoration().GetActiveMs())
	}
	return &statepb.SubscriptionChange{
		Before: before, After: &statepb.Subscription{Topic: name, TopicId: topic.GetId(), Partitions: count}, FirstNewPartition: firstNew,
	}
}

// partitionsAtFirstOffset returns how many partitions a topic had when the group got its first
// offset there, or all if it has none. That stands in for the subscription of a group that was
// restored, or is older than subscriptions. The group may be nil.
func (g *group) partitionsAtFirstOffset(topic *metadata.Topic) int32 {
	sinceMs := int64(math.MaxInt64)
	if g == nil {
		return partitionsAt(topic, sinceMs)
	}
	for i, partition := range topic.GetPartitions() {
		key := metadata.PartitionID{TopicID: topic.GetId(), Partition: int32(i)}
		if _, ok := g.offsets[key]; !ok {
			continue
		}
		// The times are two leaders', but no offset is older than its partition.
		firstMs := partition.GetCreatedMs()
		if p := g.rates[key]; p != nil {
			firstMs = max(firstMs, p.sinceMs)
		}
		sinceMs = min(sinceMs, firstMs)
	}
	return partitionsAt(topic, sinceMs)
}

func partitionsAt(topic *metadata.Topic, timeMs int64) (count int32) {
	for _, partition := range topic.GetPartitions() {
		if partition.GetCreatedMs() <= timeMs {
			count++
		}
	}
	return count
}
