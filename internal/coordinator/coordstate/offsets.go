package coordstate

import (
	"cmp"

	"github.com/millpond-log/millpond/internal/format/statepb"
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

func (o offsets) set(values []*statepb.Offset) {
	for _, v := range values {
		o[offsetKey(v)] = v.GetOffset()
	}
}
