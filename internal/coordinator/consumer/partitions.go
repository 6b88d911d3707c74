package consumer

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Partitions is a set. For those that a member holds, the value is the epoch in which it was given each.
type Partitions map[metadata.PartitionID]int32

func partitionsOf(shares []*statepb.ConsumerShare) Partitions {
	set := Partitions{}
	for _, share := range shares {
		for i, partition := range share.GetPartitions() {
			var epoch int32
			if i < len(share.GetEpochs()) {
				epoch = share.GetEpochs()[i]
			}
			set[metadata.PartitionID{TopicID: share.GetTopicId(), Partition: partition}] = epoch
		}
	}
	return set
}

// shares is never nil.
func (set Partitions) shares(withEpochs bool) []*statepb.ConsumerShare {
	shares := []*statepb.ConsumerShare{}
	for _, key := range slices.SortedFunc(maps.Keys(set), metadata.PartitionID.Compare) {
		if len(shares) == 0 || shares[len(shares)-1].GetTopicId() != key.TopicID {
			shares = append(shares, &statepb.ConsumerShare{TopicId: key.TopicID})
		}
		last := shares[len(shares)-1]
		last.Partitions = append(last.Partitions, key.Partition)
		if withEpochs {
			last.Epochs = append(last.Epochs, set[key])
		}
	}
	return shares
}

func (set Partitions) has(key metadata.PartitionID) bool {
	_, ok := set[key]
	return ok
}

func (set Partitions) within(other Partitions) bool {
	for key := range set {
		if !other.has(key) {
			return false
		}
	}
	return true
}

func (set Partitions) overlaps(other Partitions) bool {
	for key := range set {
		if other.has(key) {
			return true
		}
	}
	return false
}
