package coordstate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// share is the partitions that one member is to have.
type share struct {
	member  string
	byTopic map[string][]metadata.PartitionID
	total   int
}

// assignment is the targets being worked out.
type assignment struct {
	partitions map[metadata.PartitionID]*ownership
	// readers has the shares of each topic's subscribers, by member id.
	readers map[string][]*share
	shares  []*share
}

// An assignor sets the target of each partition to a member that reads its topic, if there is one.
type assignor func(members map[string]*statepb.GroupMember, partitions map[metadata.PartitionID]*ownership)

// assignLevel1 is a sticky assignor: a target changes only if its member has gone, or has at
// least two partitions more than another that could take this one.
//
// Entries of feature level 1 are assigned again by every replay. So its choices, down to the last
// tie-break, are a stored format, which test/replay pins. To assign differently, write another
// assignor and pass it in Machine.PlanAssign.
func assignLevel1(members map[string]*statepb.GroupMember, partitions map[metadata.PartitionID]*ownership) {
	a := assignment{partitions: partitions, readers: map[string][]*share{}}
	byMember := map[string]*share{}
	for _, member := range sortedValues(members) {
		s := &share{member: member.GetId(), byTopic: map[string][]metadata.PartitionID{}}
		byMember[s.member], a.shares = s, append(a.shares, s)
		for _, topic := range member.GetTopicIds() {
			a.readers[topic], s.byTopic[topic] = append(a.readers[topic], s), nil
		}
	}
	// What a member is already working on comes first, and so is taken from it last.
	var orphans []metadata.PartitionID
	for _, key := range slices.SortedFunc(maps.Keys(partitions), func(x, y metadata.PartitionID) int {
		return cmp.Or(cmp.Compare(partitions[x].moveRank(), partitions[y].moveRank()), x.Compare(y))
	}) {
		if s := byMember[partitions[key].target]; s != nil && s.reads(key.TopicID) {
			a.give(key, s)
		} else {
			partitions[key].target, orphans = "", append(orphans, key)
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
}

func (o *ownership) moveRank() int {
	if o.owner == o.target && o.revokedMs == 0 {
		return 0
	}
	return 1
}

func (s *share) reads(topic string) bool {
	_, ok := s.byTopic[topic]
	return ok
}

func (a assignment) give(key metadata.PartitionID, s *share) {
	a.partitions[key].target = s.member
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
