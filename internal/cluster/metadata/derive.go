package metadata

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A view's indexes are those of the view before it, amended by what the command changed. Of the
// other topics it only copies and compares pointers: to visit each would make creating many quadratic.
// The result must equal a view that is built from a checkpoint, since replicas have either.

func newView(state *statepb.MetadataState) *View { return newViewAfter(new(View), state) }

func newViewAfter(before *View, state *statepb.MetadataState) *View {
	v := &View{state: state}
	v.indexTopics(before)
	v.deleted = before.deleted.fork()
	forgotten, recorded := diff(before.Deletions(), state.GetDeletions(), (*api.Deletion).GetTopicId)
	for _, d := range forgotten {
		v.deleted.delete(d.GetTopicId())
	}
	for _, d := range recorded {
		v.deleted.set(d.GetTopicId(), true)
	}
	for i, broker := range state.GetBrokers() {
		if i == 0 || broker.GetFeatureLevel() < v.featureLevel {
			v.featureLevel = broker.GetFeatureLevel()
		}
	}
	v.abandoned = slices.Clone(state.GetAbandoned())
	for _, removed := range state.GetRemoved() {
		if v.Broker(removed.GetNode()) == nil {
			v.abandoned = append(v.abandoned, removed.GetNode())
		}
	}
	return v
}

// diff returns what only one of two lists has, so an element that was replaced is in both results. It
// relies on how an edit changes a list: it removes elements, replaces them in place, and appends.
func diff[T any](before, after []*T, id func(*T) string) (removed, added []*T) {
	next := 0
	for _, old := range before {
		switch {
		case next < len(after) && after[next] == old:
			next++
		case next < len(after) && id(after[next]) == id(old):
			removed, added = append(removed, old), append(added, after[next])
			next++
		default:
			removed = append(removed, old)
		}
	}
	return removed, append(added, after[next:]...)
}

// diffTopics compares the topics of a later state with the view's.
func (v *View) diffTopics(after []*statepb.Topic) (removed, added []*statepb.Topic) {
	return diff(v.state.GetTopics(), after, (*statepb.Topic).GetId)
}

// topicChange is what leaves and what enters a list of topics.
type topicChange struct{ removed, added []*Topic }

func (v *View) indexTopics(before *View) {
	removed, added := before.diffTopics(v.state.GetTopics())
	v.totals = before.totals.after(removed, added)
	v.byID, v.byName, v.protecting = before.byID.fork(), before.byName.fork(), before.protecting.fork()
	var named topicChange
	protecting := map[string]topicChange{}
	for _, stored := range removed {
		topic := before.TopicByID(stored.GetId())
		v.byID.delete(topic.GetId())
		if topic.Staged() {
			continue
		}
		v.byName.delete(topic.GetName())
		named.removed = append(named.removed, topic)
		for _, group := range topic.Protected {
			protecting[group] = topicChange{removed: append(protecting[group].removed, topic)}
		}
	}
	for _, topic := range parseTopics(added, v.Holds()) {
		v.byID.set(topic.GetId(), topic)
		if topic.Staged() {
			continue
		}
		v.byName.set(topic.GetName(), topic)
		named.added = append(named.added, topic)
		for _, group := range topic.Protected {
			protecting[group] = topicChange{protecting[group].removed, append(protecting[group].added, topic)}
		}
	}
	v.topics = named.applyTo(before.topics)
	for group, change := range protecting {
		if topics := change.applyTo(before.Protecting(group)); len(topics) > 0 {
			v.protecting.set(group, topics)
		} else {
			v.protecting.delete(group)
		}
	}
	if !slices.ContainsFunc(removed, staged) && !slices.ContainsFunc(added, staged) {
		v.staged = before.staged
		return
	}
	for _, stored := range v.state.GetTopics() {
		if staged(stored) {
			v.staged = append(v.staged, v.TopicByID(stored.GetId()))
		}
	}
}

// parseTopics need only be given the topics that changed, since a change of holds sets its topic's holds_index.
func parseTopics(stored []*statepb.Topic, holds []*api.Hold) []*Topic {
	if len(stored) == 0 {
		return nil
	}
	topics, byID := make([]*Topic, len(stored)), make(map[string]*Topic, len(stored))
	for i, s := range stored {
		settings, _ := topicconfig.Parse(s.GetConfig()) // checked before it was proposed
		topics[i] = &Topic{Topic: s, Settings: settings, Protected: settings.ProtectedGroups()}
		byID[s.GetId()] = topics[i]
	}
	for _, h := range holds {
		if topic := byID[h.GetTopicId()]; topic != nil && h.GetReleasedMs() == 0 {
			topic.holds = append(topic.holds, h)
		}
	}
	return topics
}

func compareNames(a, b *Topic) int { return cmp.Compare(a.GetName(), b.GetName()) }

// applyTo takes topics in order of name, which it does not change, and returns them in that order.
func (c topicChange) applyTo(topics []*Topic) []*Topic {
	if len(c.removed)+len(c.added) == 0 {
		return topics
	}
	slices.SortFunc(c.removed, compareNames)
	slices.SortFunc(c.added, compareNames)
	result := make([]*Topic, 0, len(topics)+len(c.added))
	for len(c.removed)+len(c.added) > 0 {
		if len(c.removed) > 0 && (len(c.added) == 0 || compareNames(c.removed[0], c.added[0]) <= 0) {
			i, _ := slices.BinarySearchFunc(topics, c.removed[0], compareNames)
			result, topics, c.removed = append(result, topics[:i]...), topics[i+1:], c.removed[1:]
		} else {
			i, _ := slices.BinarySearchFunc(topics, c.added[0], compareNames)
			result, topics, c.added = append(append(result, topics[:i]...), c.added[0]), topics[i:], c.added[1:]
		}
	}
	return slices.Clip(append(result, topics...))
}
