package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

// A refusal from a broker that does not lead a partition names the one that does, which saves the client a Metadata request (KIP-951).
const (
	firstHintedProduceVersion = 10
	firstHintedFetchVersion   = 16
)

// leaderHints gathers the addresses of the leaders that one response names.
type leaderHints struct {
	brokers []kmsg.ProduceResponseBroker
}

// find returns the leader to name beside an error code. Clients retry at once where they are given
// one, so a leader names itself only to a client whose epoch is old. topic may be nil.
func (h *leaderHints) find(c *call, topic *metadata.Topic, partition int32, code int16) (_ kmsg.ProduceResponseTopicPartitionCurrentLeader, found bool) {
	leader := kmsg.NewProduceResponseTopicPartitionCurrentLeader()
	if topic == nil || (code != kerr.NotLeaderForPartition.Code && code != kerr.FencedLeaderEpoch.Code) {
		return leader, false
	}
	node := c.service.Metadata
	info, led := node.Host.LeaderOf(topic.GroupID(partition))
	broker := node.View().Broker(info.Leader.Node)
	host, port, listens := splitAddress(broker.GetKafkaAddress())
	if !led || !listens || (info.Leader == node.Self && code != kerr.FencedLeaderEpoch.Code) {
		return leader, false
	}
	if !slices.ContainsFunc(h.brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == broker.GetId() }) {
		h.brokers = append(h.brokers, kmsg.ProduceResponseBroker{NodeID: broker.GetId(), Host: host, Port: port, Rack: orNull(broker.GetRack())})
	}
	leader.LeaderID, leader.LeaderEpoch = broker.GetId(), leaderEpoch(topic.LeaderEpoch(info.Term))
	return leader, true
}

// hintLeaders completes a Produce response, whose partitions are those of writes.
func hintLeaders(c *call, response *kmsg.ProduceResponse, writes []write) {
	if response.Version < firstHintedProduceVersion {
		return
	}
	var hints leaderHints
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			answer.CurrentLeader, _ = hints.find(c, writes[0].topic, answer.Partition, answer.ErrorCode)
			writes = writes[1:]
		}
	}
	response.Brokers = hints.brokers
}
