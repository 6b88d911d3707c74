package metadata

import (
	"cmp"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A view's indexes are those of the view before it, amended by what the command changed. No other
// topic is visited: that would make creating many quadratic.
// The result must equal a view that is built from a checkpoint, since replicas have either.

// indexes is the topics of a view, and what is derived from them. A copy shares its trees with the original.
type indexes struct {
	byName, byID sortedMap[string, *Topic]
	// byRevision has each topic once, at its last change. The revision counts changes of topics since the checkpoint.
	byRevision sortedMap[uint64, *Topic]
	revision   uint64
	// staged has the topics of unfinished restores, oldest first. They are not in byName.
	staged []*Topic
	// moving has, by id, the topics of which a partition is moving.
	moving sortedMap[string, *Topic]
	// protecting has, for each group that is named in protect.groups, the topics that name it, by name.
	protecting sortedMap[string, sortedMap[string, *Topic]]
	deleted    sortedMap[string, bool]
	// totals leaves out the coordinators.
	totals totals
}

// newView takes the state of a checkpoint, and keeps it.
func newView(state *statepb.MetadataState) *View {
	e := &edit{before: new(View), defaults: defaultsOf(state.GetConfigs()), MetadataState: state}
	for _, topic := range state.GetTopics() {
		e.put(topic.GetId(), topic)
	}
	state.Topics = nil
	v := e.view()
	v.checkpoint = state
	return v
}

// view returns the result of the edit, which must not be used again.
func (e *edit) view() *View {
	v := &View{state: e.MetadataState, checkpoint: e.before.checkpoint, indexes: e.before.indexes, defaults: e.defaults}
	v.totals = e.totals()
	// Every old topic goes first, since a new one may take its name.
	for _, id := range e.touched {
		if old := e.before.TopicByID(id); old != nil {
			v.remove(old)
		}
	}
	for _, topic := range parseTopics(e.edited(), v.Holds(), v.defaults.topics) {
		v.insert(topic, e.before.TopicByID(topic.GetId()))
	}
	v.indexStaged(e)
	v.policy = e.policy()
	v.topics = sync.OnceValue(func() []*Topic { return slices.Clip(v.byName.valuesFrom("")) })

	known := e.before.Deletions()
	for _, d := range known[:min(e.forgottenDeletions, len(known))] {
		v.deleted.delete(d.GetTopicId())
	}
	for _, d := range v.Deletions()[max(len(known)-e.forgottenDeletions, 0):] {
		v.deleted.set(d.GetTopicId(), true)
	}

	for i, broker := range v.Brokers() {
		if i == 0 || broker.GetFeatureLevel() < v.featureLevel {
			v.featureLevel = broker.GetFeatureLevel()
		}
	}
	v.abandoned = slices.Clone(e.Abandoned)
	for _, removed := range e.Removed {
		if v.Broker(removed.GetNode()) == nil {
			v.abandoned = append(v.abandoned, removed.GetNode())
		}
	}
	return v
}

func (x *indexes) remove(topic *Topic) {
	x.byID.delete(topic.GetId())
	x.byRevision.delete(topic.revision)
	x.moving.delete(topic.GetId())
	if topic.Staged() {
		return
	}
	x.byName.delete(topic.GetName())
	for _, group := range topic.Protected {
		topics := x.protecting.get(group)
		topics.delete(topic.GetName())
		if topics.isEmpty() {
			x.protecting.delete(group)
		} else {
			x.protecting.set(group, topics)
		}
	}
}

// insert takes the topic's earlier version, or nil.
func (x *indexes) insert(topic, old *Topic) {
	x.revision++
	topic.revision, topic.firstRevision = x.revision, x.revision
	if old != nil {
		topic.firstRevision = old.firstRevision
	}
	x.byID.set(topic.GetId(), topic)
	x.byRevision.set(topic.revision, topic)
	if slices.ContainsFunc(topic.GetPartitions(), (*statepb.Placement).GetMoving) {
		x.moving.set(topic.GetId(), topic)
	}
	if topic.Staged() {
		return
	}
	x.byName.set(topic.GetName(), topic)
	for _, group := range topic.Protected {
		topics := x.protecting.get(group)
		topics.set(topic.GetName(), topic)
		x.protecting.set(group, topics)
	}
}

func (v *View) indexStaged(e *edit) {
	wasOrIsStaged := func(id string) bool {
		old := e.before.TopicByID(id)
		return staged(e.topics[id]) || old != nil && old.Staged()
	}
	if !slices.ContainsFunc(e.touched, wasOrIsStaged) {
		return
	}
	topics := slices.DeleteFunc(slices.Clone(v.staged), func(t *Topic) bool { return v.TopicByID(t.GetId()) != t })
	for _, id := range e.touched {
		if staged(e.topics[id]) {
			topics = append(topics, v.TopicByID(id))
		}
	}
	v.staged = oldestFirst(topics)
}

// oldestFirst sorts topics as a checkpoint has them.
func oldestFirst(topics []*Topic) []*Topic {
	slices.SortFunc(topics, func(a, b *Topic) int { return cmp.Compare(a.firstRevision, b.firstRevision) })
	return topics
}

// parseTopics need only be given the topics that changed, since a change of holds sets its topic's holds_index,
// and a change of the defaults touches every topic.
func parseTopics(stored []*statepb.Topic, holds []*api.Hold, defaults map[string]string) []*Topic {
	if len(stored) == 0 {
		return nil
	}
	topics, byID := make([]*Topic, len(stored)), make(map[string]*Topic, len(stored))
	for i, s := range stored {
		inherited := topicconfig.Inherited(defaults, s.GetKept())
		settings, _ := topicconfig.Resolve(s.GetConfig(), inherited) // checked before it was proposed
		topics[i] = &Topic{Topic: s, Settings: settings, Inherited: inherited, Protected: settings.ProtectedGroups()}
		byID[s.GetId()] = topics[i]
	}
	for _, h := range holds {
		if topic := byID[h.GetTopicId()]; topic != nil && h.GetReleasedMs() == 0 {
			topic.holds = append(topic.holds, h)
		}
	}
	return topics
}
