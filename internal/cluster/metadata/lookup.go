package metadata

import (
	"cmp"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// TopicPartition is a partition as a client names it. The name may be unknown, or pass to another topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// PartitionID names a partition for good. A coordinator is a partition of CoordinatorsID.
type PartitionID struct {
	TopicID   string
	Partition int32
}

// IDOf returns the partition that a message is about.
func IDOf(m interface {
	GetTopicId() string
	GetPartition() int32
},
) PartitionID {
	return PartitionID{m.GetTopicId(), m.GetPartition()}
}

// Compare orders partitions by topic id, and then by number.
func (p PartitionID) Compare(other PartitionID) int {
	return cmp.Or(cmp.Compare(p.TopicID, other.TopicID), cmp.Compare(p.Partition, other.Partition))
}

// RaftGroup returns the id of the partition's Raft group.
func (p PartitionID) RaftGroup() string { return PartitionGroup(p.TopicID, p.Partition) }

// Ref returns the id as it is stored.
func (p PartitionID) Ref() *statepb.PartitionRef {
	return &statepb.PartitionRef{TopicId: p.TopicID, Partition: p.Partition}
}

// PartitionsOf returns every partition of the topics.
func PartitionsOf(topics ...*Topic) (all []PartitionID) {
	for _, topic := range topics {
		for i := range topic.GetPartitions() {
			all = append(all, PartitionID{topic.GetId(), int32(i)})
		}
	}
	return all
}

// Find returns the topic with a name, if it has the partition and, unless that is empty, the id.
func (v *View) Find(name, id string, partition int32) (*Topic, error) {
	topic := v.Topic(name)
	switch {
	case topic == nil:
		return nil, errcode.New(errcode.UnknownTopic, "there is no topic %.300q", name)
	case id != "" && id != topic.GetId():
		return nil, errcode.New(errcode.UnknownTopic, "topic %q with id %.40q has been deleted; the name now belongs to another topic", name, id)
	case partition < 0 || int(partition) >= len(topic.GetPartitions()):
		return nil, errcode.New(errcode.UnknownPartition, "topic %q has partitions 0 to %d, not %d", name, len(topic.GetPartitions())-1, partition)
	}
	return topic, nil
}

// NotReceived is the refusal of a broker whose view is still empty.
func NotReceived(broker int32) error {
	return errcode.New(errcode.Unavailable, "broker %d has not yet received the cluster's metadata", broker)
}

// MaxIDBytes bounds the names that clients choose for groups, members, transactions and holds.
const MaxIDBytes = 255

// CheckID checks the length of such a name.
func CheckID(what, id string) error {
	if id == "" || len(id) > MaxIDBytes {
		return errcode.New(errcode.Invalid, "a %s has 1 to %d bytes, not %d", what, MaxIDBytes, len(id))
	}
	return nil
}
