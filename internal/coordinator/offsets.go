package coordinator

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/pb/statepb"
)

type partitionKey struct {
	topicID   string
	partition int32
}

func (k partitionKey) compare(other partitionKey) int {
	return cmp.Or(cmp.Compare(k.topicID, other.topicID), cmp.Compare(k.partition, other.partition))
}

func refKey(ref *statepb.PartitionRef) partitionKey {
	return partitionKey{ref.GetTopicId(), ref.GetPartition()}
}

func (k partitionKey) ref() *statepb.PartitionRef {
	return &statepb.PartitionRef{TopicId: k.topicID, Partition: k.partition}
}

// offsets holds the next offset to read in each partition.
type offsets map[partitionKey]int64

func offsetKey(o *statepb.Offset) partitionKey { return partitionKey{o.GetTopicId(), o.GetPartition()} }

// advance never moves an offset back, so a commit that arrives late or twice does no harm.
func (o offsets) advance(committed []*statepb.Offset) {
	for _, c := range committed {
		o[offsetKey(c)] = max(o[offsetKey(c)], c.GetOffset())
	}
}

func (o offsets) set(values []*statepb.Offset) {
	for _, v := range values {
		o[offsetKey(v)] = v.GetOffset()
	}
}

func (o offsets) forget(topicIDs []string) {
	maps.DeleteFunc(o, func(key partitionKey, _ int64) bool { return slices.Contains(topicIDs, key.topicID) })
}

func (o offsets) toProto() []*statepb.Offset {
	list := make([]*statepb.Offset, 0, len(o))
	for _, key := range slices.SortedFunc(maps.Keys(o), partitionKey.compare) {
		list = append(list, &statepb.Offset{TopicId: key.topicID, Partition: key.partition, Offset: o[key]})
	}
	return list
}
