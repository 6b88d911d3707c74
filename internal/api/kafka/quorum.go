package kafka

import (
	"cmp"
	"context"
	"encoding/hex"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// metadataTopic is Kafka's name for the metadata's log, whose only partition is 0.
	metadataTopic = "__cluster_metadata"
	// quorumListener is Kafka's usual name for the port on which the voters talk. Here that is the gRPC port.
	quorumListener = "CONTROLLER"
	// notKnown stands for an offset or a time of which the leader has not heard.
	notKnown = -1
)

// describeQuorum reports Raft's indexes as offsets. They count from 1, so the last index is the end offset.
func describeQuorum(ctx context.Context, c *call, request *kmsg.DescribeQuorumRequest, response *kmsg.DescribeQuorumResponse) {
	if err := c.checkCluster(access.Describe); err != nil {
		response.ErrorCode, response.ErrorMessage = c.adminError(err)
		return
	}
	if t := request.Topics; len(t) != 1 || t[0].Topic != metadataTopic || len(t[0].Partitions) != 1 || t[0].Partitions[0].Partition != 0 {
		refuseQuorum(request, response)
		return
	}
	quorum, err := c.service.Leaders.DescribeQuorum(ctx, new(api.DescribeQuorumRequest))
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.adminError(err)
		return
	}
	answer := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: quorum.GetLeader(), LeaderEpoch: leaderEpoch(quorum.GetTerm()), HighWatermark: int64(quorum.GetCommitIndex())}
	for _, m := range quorum.GetMembers() {
		if !m.GetVoter() {
			answer.Observers = append(answer.Observers, replicaStateOf(m))
			continue
		}
		answer.CurrentVoters = append(answer.CurrentVoters, replicaStateOf(m))
		// A broker that has a new directory votes twice for a moment, and Java's client fails on a repeated node.
		repeated := len(response.Nodes) > 0 && response.Nodes[len(response.Nodes)-1].NodeID == m.GetBroker()
		if host, port, ok := splitAddress(m.GetAddress()); ok && !repeated {
			listener := kmsg.DescribeQuorumResponseNodeListener{Name: quorumListener, Host: host, Port: uint16(port)}
			response.Nodes = append(response.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: m.GetBroker(), Listeners: []kmsg.DescribeQuorumResponseNodeListener{listener}})
		}
	}
	response.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{answer}}}
}

func refuseQuorum(request *kmsg.DescribeQuorumRequest, response *kmsg.DescribeQuorumResponse) {
	message := "ask for partition 0 of " + metadataTopic + ", and no other"
	for _, t := range request.Topics {
		topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code, ErrorMessage: &message})
		}
		response.Topics = append(response.Topics, topic)
	}
}

func replicaStateOf(m *api.QuorumMember) kmsg.DescribeQuorumResponseTopicPartitionReplicaState {
	state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
		ReplicaID: m.GetBroker(), LogEndOffset: cmp.Or(int64(m.GetLastIndex()), notKnown),
		LastFetchTimestamp: cmp.Or(m.GetSeenMs(), notKnown), LastCaughtUpTimestamp: cmp.Or(m.GetCaughtUpMs(), notKnown),
	}
	disk, _ := hex.DecodeString(m.GetDisk()) // A directory id of zeros is one that is not known.
	copy(state.ReplicaDirectoryID[:], disk)
	return state
}
