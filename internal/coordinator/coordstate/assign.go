package coordstate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/balance"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// An assignor sets the target of each partition to a member that reads its topic, if there is one.
type assignor func(members map[string]*statepb.GroupMember, partitions map[metadata.PartitionID]*ownership)

// assignLevel1 is balance.Uniform, and like it a stored format. To assign differently,
// write another assignor and pass it in Machine.PlanAssign.
func assignLevel1(members map[string]*statepb.GroupMember, partitions map[metadata.PartitionID]*ownership) {
	var readers []balance.Member
	for _, member := range sortedValues(members) {
		readers = append(readers, balance.Member{ID: member.GetId(), TopicIDs: member.GetTopicIds()})
	}
	before := make(balance.Targets, len(partitions))
	for key, o := range partitions {
		before[key] = o.target
	}
	// What a member is already working on comes first, and so is taken from it last.
	keys := slices.SortedFunc(maps.Keys(partitions), func(x, y metadata.PartitionID) int {
		return cmp.Or(cmp.Compare(partitions[x].moveRank(), partitions[y].moveRank()), x.Compare(y))
	})
	targets := balance.Uniform(readers, keys, before)
	for key, o := range partitions {
		o.target = targets[key]
	}
}

func (o *ownership) moveRank() int {
	if o.owner == o.target && o.revokedMs == 0 {
		return 0
	}
	return 1
}
