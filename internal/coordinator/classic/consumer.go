package classic

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// ConsumerType is the protocol type whose subscriptions and assignments begin in a
// known way. No rebalance of a classic group depends on them.
const ConsumerType = "consumer"

// Topics returns the topics that a member subscribes to, if that can be told.
func Topics(record *statepb.ClassicGroup, m *statepb.ClassicMember) (topics []string, known bool) {
	if record.GetProtocolType() != ConsumerType || len(m.GetProtocols()) == 0 {
		return nil, false
	}
	var subscription kmsg.ConsumerMemberMetadata
	if subscription.ReadFrom(m.GetProtocols()[0].GetMetadata()) != nil {
		return nil, false
	}
	return subscription.Topics, true
}

// Owned returns a member's partitions by topic, or nothing if that cannot be told.
func Owned(record *statepb.ClassicGroup, m *statepb.ClassicMember) map[string][]int32 {
	var assignment kmsg.ConsumerMemberAssignment
	if record.GetProtocolType() != ConsumerType || assignment.ReadFrom(m.GetAssignment()) != nil {
		return nil
	}
	owned := map[string][]int32{}
	for _, topic := range assignment.Topics {
		owned[topic.Topic] = append(owned[topic.Topic], topic.Partitions...)
	}
	return owned
}

// AsConsumer returns the subscription and assignment that a Kafka consumer with these topics and partitions would have.
func AsConsumer(topics []string, owned map[string][]int32) (metadata, assignment []byte) {
	var assigned kmsg.ConsumerMemberAssignment
	for _, topic := range topics {
		if partitions := owned[topic]; len(partitions) > 0 {
			assigned.Topics = append(assigned.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: partitions})
		}
	}
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil), assigned.AppendTo(nil)
}
