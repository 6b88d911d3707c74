package coordstate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A client applies its start, such as "latest", wherever its group has no offset. In a
// partition that was added after the group began to read the topic, that would skip records
// that the group is owed. So the coordinator remembers how many partitions a group has seen
// of each topic, and gives it offset 0 in those that come later. That is an ordinary offset:
// clients of both protocols, lag, backups and reports of lost records need no other rule.
//
// Subscriptions are kept apart from the groups because they outlive them: a consumer that
// has committed nothing leaves no group behind, and neither does a deleted topic.

const (
	// Subscriptions are kept for this long after their group is gone, which is how long Kafka keeps offsets.
	subscriberLifeMs = int64(7 * 24 * time.Hour / time.Millisecond)
	// Beyond maxSubscribers, the displacedSubscribers that have been without a group for longest go
	// sooner. They go together, since finding them takes a look at all.
	maxSubscribers       = maxGroups + 20_000
	displacedSubscribers = 1000
	// maxAbsentTopics bounds a group's subscriptions to topics that do not exist. The oldest go first.
	maxAbsentTopics = 1000
)

// ErrSubscriptionChanged refuses a Subscribe that was planned before another change. Plan it again.
var ErrSubscriptionChanged = errcode.New(errcode.Unavailable, "the group's subscriptions have just changed")

type subscriber struct {
	// topics are by name, and never changed once stored.
	topics map[string]*statepb.Subscription
	// activeMs is when the group last subscribed, or lost a member or a topic.
	activeMs int64
}

// subscribers are by group name.
type subscribers map[string]*subscriber

func loadSubscribers(states []*statepb.Subscriber) subscribers {
	all := subscribers{}
	for _, state := range states {
		s := &subscriber{topics: map[string]*statepb.Subscription{}, activeMs: state.GetActiveMs()}
		for _, subscription := range state.GetSubscriptions() {
			s.topics[subscription.GetTopic()] = subscription
		}
		all[state.GetGroup()] = s
	}
	return all
}

func (all subscribers) toProto() (states []*statepb.Subscriber) {
	for _, group := range slices.Sorted(maps.Keys(all)) {
		states = append(states, &statepb.Subscriber{Group: group, Subscriptions: sortedValues(all[group].topics), ActiveMs: all[group].activeMs})
	}
	return states
}

// find returns a group's subscription to a topic, or nil.
func (all subscribers) find(group, topic string) *statepb.Subscription {
	if s := all[group]; s != nil {
		return s.topics[topic]
	}
	return nil
}

func (all subscribers) touch(at step, group string) {
	if s := all[group]; s != nil {
		s.activeMs = at.timeMs
	}
}

func (gs groups) subscribe(at step, c *statepb.Subscribe) error {
	g, err := gs.open(c.GetGroup())
	if err != nil {
		return err
	}
	for _, change := range c.GetChanges() {
		if !proto.Equal(change.GetBefore(), gs.subscribers.find(g.name, change.GetAfter().GetTopic())) {
			return ErrSubscriptionChanged
		}
	}
	s := gs.subscribers[g.name]
	if s == nil {
		gs.makeRoomForSubscriber()
		s = &subscriber{topics: map[string]*statepb.Subscription{}}
		gs.subscribers[g.name] = s
	}
	had := len(s.topics)
	for _, change := range c.GetChanges() {
		after := change.GetAfter()
		if after.GetTopicId() == "" {
			after = absent(at, after.GetTopic())
		}
		s.record(g, after, change.GetFirstNewPartition())
	}
	s.activeMs = at.timeMs
	s.boundAbsent()
	gs.usage.subscriptions += len(s.topics) - had
	// Added partitions are no activity of a group's, and must not put off its expiry.
	g.activeMs = cmp.Or(g.activeMs, at.timeMs)
	gs.keep(g)
	return nil
}

// record stores a subscription, and gives the group offset 0 in each new partition where it has none.
func (s *subscriber) record(g *group, subscription *statepb.Subscription, firstNew int32) {
	s.topics[subscription.GetTopic()] = subscription
	for partition := firstNew; partition < subscription.GetPartitions(); partition++ {
		g.advance(&statepb.Offset{TopicId: subscription.GetTopicId(), Partition: partition})
	}
}

// topicGrew belongs to the entry that shares out added partitions. The leader's Subscribe
// may come later or be refused, and a member must not get one of them without its offset.
func (all subscribers) topicGrew(g *group, size *statepb.TopicSize) {
	s := all[g.name]
	if s == nil {
		return
	}
	for name, before := range s.topics {
		if before.GetTopicId() == size.GetTopicId() && before.GetPartitions() < size.GetPartitions() {
			s.record(g, &statepb.Subscription{Topic: name, TopicId: size.GetTopicId(), Partitions: size.GetPartitions()}, before.GetPartitions())
		}
	}
}

func absent(at step, topic string) *statepb.Subscription {
	return &statepb.Subscription{Topic: topic, AbsentSinceMs: at.timeMs}
}

// topicsDeleted keeps the names, so that a topic which takes one is read from its start.
func (gs groups) topicsDeleted(at step, ids map[string]bool) {
	for _, s := range gs.subscribers {
		had := len(s.topics)
		for name, subscription := range s.topics {
			if ids[subscription.GetTopicId()] {
				s.topics[name], s.activeMs = absent(at, name), at.timeMs
			}
		}
		s.boundAbsent()
		gs.usage.subscriptions += len(s.topics) - had
	}
}

func (s *subscriber) boundAbsent() {
	if len(s.topics) <= maxAbsentTopics {
		return
	}
	waiting := slices.DeleteFunc(sortedValues(s.topics), func(t *statepb.Subscription) bool { return t.GetTopicId() != "" })
	slices.SortStableFunc(waiting, func(a, b *statepb.Subscription) int { return cmp.Compare(a.GetAbsentSinceMs(), b.GetAbsentSinceMs()) })
	for _, oldest := range waiting[:max(0, len(waiting)-maxAbsentTopics)] {
		delete(s.topics, oldest.GetTopic())
	}
}

// unsubscribe follows the deletion of some offsets. A group that has none left in a topic is done with it.
func (gs groups) unsubscribe(g *group, deleted []*statepb.PartitionRef) {
	s := gs.subscribers[g.name]
	if s == nil {
		return
	}
	done := map[string]bool{}
	for _, ref := range deleted {
		done[ref.GetTopicId()] = true
	}
	for key := range g.offsets {
		delete(done, key.TopicID)
	}
	had := len(s.topics)
	maps.DeleteFunc(s.topics, func(_ string, subscription *statepb.Subscription) bool { return done[subscription.GetTopicId()] })
	gs.usage.subscriptions += len(s.topics) - had
}

func (gs groups) dropSubscriber(name string) {
	if s := gs.subscribers[name]; s != nil {
		gs.usage.subscriptions -= len(s.topics)
		delete(gs.subscribers, name)
	}
}

// makeRoomForSubscriber always finds enough without a group, since there are fewer groups than subscribers.
func (gs groups) makeRoomForSubscriber() {
	if len(gs.subscribers) < maxSubscribers {
		return
	}
	type candidate struct {
		activeMs int64
		name     string
	}
	var vacant []candidate
	for name, s := range gs.subscribers {
		if gs.byName[name] == nil {
			vacant = append(vacant, candidate{s.activeMs, name})
		}
	}
	slices.SortFunc(vacant, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.activeMs, b.activeMs), cmp.Compare(a.name, b.name))
	})
	for _, oldest := range vacant[:displacedSubscribers] {
		gs.dropSubscriber(oldest.name)
	}
}
