package kafka

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

// unchangedTimeout is the rebalance timeout of a heartbeat that does not give one.
const unchangedTimeout = -1

func consumerGroupHeartbeat(ctx context.Context, c *call, request *kmsg.ConsumerGroupHeartbeatRequest, response *kmsg.ConsumerGroupHeartbeatResponse) {
	var reply consumer.Reply
	beat, err := c.heartbeatOf(request)
	if err == nil {
		reply, err = c.service.Groups.HeartbeatConsumer(ctx, request.Group, beat)
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = groupCode(err), errorMessage(err)
		return
	}
	response.MemberID, response.MemberEpoch = &beat.MemberID, reply.Epoch
	if reply.Epoch >= consumer.JoinEpoch {
		response.HeartbeatIntervalMillis = int32(c.service.Metadata.View().GroupSettings(request.Group).HeartbeatMs)
	}
	if reply.Assigned != nil {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
	}
	for _, share := range reply.Assigned {
		response.Assignment.Topics = append(response.Assignment.Topics,
			kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topicUUID(share.GetTopicId()), Partitions: share.GetPartitions()})
	}
}

// heartbeatOf checks a request, and the caller's permissions for it.
func (c *call) heartbeatOf(request *kmsg.ConsumerGroupHeartbeatRequest) (consumer.Heartbeat, error) {
	err := c.checkGroup(access.Read, request.Group)
	for i := 0; err == nil && i < len(request.SubscribedTopicNames); i++ {
		err = c.checkTopic(access.Describe, request.SubscribedTopicNames[i])
		if err == nil && !c.joinsAsInKafka(request.Group) {
			err = c.checkTopic(access.Read, request.SubscribedTopicNames[i])
		}
	}
	if err == nil {
		err = checkHeartbeat(request)
	}
	if err != nil {
		return consumer.Heartbeat{}, err
	}
	beat := consumer.Heartbeat{
		MemberID: request.MemberID, Epoch: request.MemberEpoch, StaticID: orEmpty(request.InstanceID), Rack: orEmpty(request.RackID),
		Assignor: orEmpty(request.ServerAssignor), ClientID: c.ClientID, ClientHost: c.Host(),
		Topics: request.SubscribedTopicNames, Pattern: request.SubscribedTopicRegex, Sees: func(topic string) bool { return !c.HidesTopic(topic) },
	}
	if beat.MemberID == "" { // before KIP-1082, a client did not choose its own
		beat.MemberID = rand.Text()
	}
	if request.RebalanceTimeoutMillis != unchangedTimeout {
		beat.RebalanceTimeoutMs = &request.RebalanceTimeoutMillis
	}
	if request.Topics != nil {
		beat.Owned = consumer.Partitions{}
	}
	for _, topic := range request.Topics {
		id := uuid.UUID(topic.TopicID).String()
		for _, partition := range topic.Partitions {
			beat.Owned[metadata.PartitionID{TopicID: id, Partition: partition}] = 0
		}
	}
	return beat, nil
}

func checkHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) error {
	invalid := func(reason string) error { return refuse(kerr.InvalidRequest, "%s", reason) }
	given := func(text *string) bool { return text == nil || *text != "" }
	joins := request.MemberEpoch == consumer.JoinEpoch
	switch {
	case request.Group == "" || !given(request.InstanceID) || !given(request.RackID):
		return invalid("the group id, the instance id and the rack id cannot be empty")
	case request.MemberID == "" && (request.Version >= 1 || !joins):
		return invalid("the member id cannot be empty")
	case request.MemberEpoch < consumer.AwayEpoch:
		return invalid("a member epoch is at least -2")
	case request.MemberEpoch == consumer.AwayEpoch && request.InstanceID == nil:
		return invalid("a member that leaves with epoch -2 must give its instance id")
	case joins && request.RebalanceTimeoutMillis == unchangedTimeout:
		return invalid("a member that joins must give its rebalance timeout")
	case joins && (request.Topics == nil || len(request.Topics) > 0):
		return invalid("a member that joins must say that it owns no partitions")
	case joins && request.SubscribedTopicNames == nil && request.SubscribedTopicRegex == nil:
		return invalid("a member that joins must give its topics or a regular expression")
	}
	return nil
}

// consumerGroupState is never Kafka's Assigning: the targets are replicated with the change that calls for them.
func consumerGroupState(record *statepb.ConsumerGroup) string {
	switch {
	case len(record.GetMembers()) == 0:
		return "Empty"
	case consumer.Settled(record):
		return "Stable"
	}
	return "Reconciling"
}

func consumerGroupDescribe(ctx context.Context, c *call, request *kmsg.ConsumerGroupDescribeRequest, response *kmsg.ConsumerGroupDescribeResponse) {
	for _, name := range distinct(request.Groups, func(name string) string { return name }) {
		group, err := c.describeConsumers(ctx, name)
		group.Group, group.ErrorCode, group.ErrorMessage = name, groupCode(err), errorMessage(err)
		group.AuthorizedOperations = c.authorizedOperations(request.IncludeAuthorizedOperations && err == nil, access.Group(name))
		response.Groups = append(response.Groups, group)
	}
}

func (c *call) describeConsumers(ctx context.Context, name string) (group kmsg.ConsumerGroupDescribeResponseGroup, _ error) {
	if err := c.checkGroup(access.Describe, name); err != nil {
		return group, err
	}
	record, err := c.service.Groups.DescribeConsumers(ctx, name)
	if err != nil {
		return group, err
	}
	names := map[string]string{}
	for _, topic := range record.GetTopics() {
		if c.HidesTopic(topic.GetName()) {
			return group, refuse(kerr.TopicAuthorizationFailed, "the group reads a topic that this user may not see")
		}
		names[topic.GetId()] = topic.GetName()
	}
	group.State, group.Epoch, group.AssignmentEpoch, group.AssignorName = consumerGroupState(record), record.GetEpoch(), record.GetEpoch(), record.GetAssignor()
	for _, m := range record.GetMembers() {
		profile := m.GetProfile()
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.GetId(), InstanceID: orNull(profile.GetStaticId()), RackID: orNull(profile.GetRack()), MemberEpoch: m.GetEpoch(),
			ClientID: profile.GetClientId(), ClientHost: "/" + profile.GetClientHost(), // as Java prints an address
			SubscribedTopics: slices.DeleteFunc(slices.Clone(profile.GetTopics()), c.HidesTopic), SubscribedTopicRegex: new(profile.GetPattern()),
			Assignment: namedShares(m.GetAssigned(), names), TargetAssignment: namedShares(m.GetTarget(), names),
		}
		if !consumer.IsClassic(profile) {
			member.MemberType = 1 // KIP-1099
		}
		group.Members = append(group.Members, member)
	}
	return group, nil
}

// namedShares leaves out the topics that the group no longer reads.
func namedShares(shares []*statepb.ConsumerShare, names map[string]string) (assignment kmsg.Assignment) {
	for _, share := range shares {
		if name, ok := names[share.GetTopicId()]; ok {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: topicUUID(share.GetTopicId()), Topic: name, Partitions: share.GetPartitions()})
		}
	}
	return assignment
}
