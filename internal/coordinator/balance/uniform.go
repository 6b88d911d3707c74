// Package balance has the assignors, which choose the member of a group that each partition should go to.
package balance

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

// Member is one that reads some topics.
type Member struct {
	ID, StaticID string
	TopicIDs     []string
}

// Targets has the id of the member that each partition is meant for.
type Targets map[metadata.PartitionID]string

// share is the partitions that one member is to have.
type share struct {
	member  string
	byTopic map[string][]metadata.PartitionID
	total   int
}

// assignment is the targets being worked out.
type assignment struct {
	targets Targets
	// readers has the shares of each topic's subscribers, by member id.
	readers map[string][]*share
	shares  []*share
}

// Uniform is sticky: a target changes only if its member has gone, or has at least two partitions more than
// another that could take this one. The members are in the order of their ids. A member keeps its earlier
// partitions longest. A partition that nobody reads gets no target.
//
// Entries of feature level 1 are assigned again by every replay. So its choices, down to the last
// tie-break, are a stored format, which test/replay pins. To assign differently, write another assignor.
func Uniform(members []Member, partitions []metadata.PartitionID, before Targets) Targets {
	a := assignment{targets: make(Targets, len(partitions)), readers: map[string][]*share{}}
	byMember := map[string]*share{}
	for _, member := range members {
		s := &share{member: member.ID, byTopic: map[string][]metadata.PartitionID{}}
		byMember[s.member], a.shares = s, append(a.shares, s)
		for _, topic := range member.TopicIDs {
			a.readers[topic], s.byTopic[topic] = append(a.readers[topic], s), nil
		}
	}
	var orphans []metadata.PartitionID
	for _, key := range partitions {
		if s := byMember[before[key]]; s != nil && s.reads(key.TopicID) {
			a.give(key, s)
		} else {
			orphans = append(orphans, key)
		}
	}
	// The topics with the fewest readers leave the least choice.
	slices.SortStableFunc(orphans, func(x, y metadata.PartitionID) int { return len(a.readers[x.TopicID]) - len(a.readers[y.TopicID]) })
	for _, key := range orphans {
		if s := a.lightest(key.TopicID); s != nil {
			a.give(key, s)
		}
	}
	for a.moveOne() {
	}
	return a.targets
}

func (s *share) reads(topic string) bool {
	_, ok := s.byTopic[topic]
	return ok
}

func (a assignment) give(key metadata.PartitionID, s *share) {
	a.targets[key] = s.member
	s.byTopic[key.TopicID] = append(s.byTopic[key.TopicID], key)
	s.total++
}

// lightest returns the reader of a topic with the fewest partitions, in all and then of that topic.
func (a assignment) lightest(topic string) *share {
	if len(a.readers[topic]) == 0 {
		return nil
	}
	return slices.MinFunc(a.readers[topic], func(x, y *share) int {
		return cmp.Or(x.total-y.total, len(x.byTopic[topic])-len(y.byTopic[topic]))
	})
}

// moveOne moves a partition from the heaviest member that can shed one. Each
// move lowers the sum of the squares of the loads, so the moves come to an end.
func (a assignment) moveOne() bool {
	takers := map[string]*share{}
	for topic := range a.readers {
		takers[topic] = a.lightest(topic)
	}
	var from *share
	var topic string
	var best []int
	for _, s := range a.shares {
		for candidate, held := range s.byTopic {
			to := takers[candidate]
			if len(held) == 0 || s.total < to.total+2 {
				continue
			}
			rank := []int{s.total, -to.total, len(held) - len(to.byTopic[candidate])}
			if order := slices.Compare(rank, best); order > 0 || (order == 0 && s == from && candidate < topic) {
				from, topic, best = s, candidate, rank
			}
		}
	}
	if from == nil {
		return false
	}
	held := from.byTopic[topic]
	from.byTopic[topic] = held[:len(held)-1]
	from.total--
	a.give(held[len(held)-1], takers[topic])
	return true
}
