package balance

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

// Range gives each reader of a topic a run of its partitions, so that topics with the same size and readers
// are shared out alike, as a join needs. Static members are ranked by static id, and so keep their runs
// when they restart. The partitions are all those of their topics.
func Range(members []Member, partitions []metadata.PartitionID, _ Targets) Targets {
	readers, sizes := map[string][]string{}, map[string]int{}
	for _, member := range slices.SortedFunc(slices.Values(members), compareRanks) {
		for _, topic := range member.TopicIDs {
			readers[topic] = append(readers[topic], member.ID)
		}
	}
	for _, key := range partitions {
		sizes[key.TopicID]++
	}
	targets := make(Targets, len(partitions))
	for topic, ids := range readers {
		next := metadata.PartitionID{TopicID: topic}
		for i, id := range ids {
			// What is left over goes to the first, one each.
			for range (sizes[topic] + len(ids) - 1 - i) / len(ids) {
				targets[next] = id
				next.Partition++
			}
		}
	}
	return targets
}

func compareRanks(a, b Member) int {
	if (a.StaticID == "") != (b.StaticID == "") {
		return cmp.Compare(b.StaticID, a.StaticID) // the static one first
	}
	return cmp.Or(cmp.Compare(a.StaticID, b.StaticID), cmp.Compare(a.ID, b.ID))
}
