package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// brokerDefault stands for a count of partitions or replicas that the client leaves to the broker (KIP-464).
const brokerDefault = -1

var errAssignment = refuse(kerr.InvalidReplicaAssignment, "Millpond places replicas itself: give only their number")

func createTopics(ctx context.Context, c *call, request *kmsg.CreateTopicsRequest, response *kmsg.CreateTopicsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	names := findRepeats(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range request.Topics {
		var topic *api.Topic
		create, err := creationOf(t)
		if err = cmp.Or(c.checkConfigure(t.Topic, create.GetConfig()), names.check(t.Topic), err); err == nil {
			topic, err = createTopic(ctx, c, create, request.ValidateOnly)
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic = t.Topic
		answer.ErrorCode, answer.ErrorMessage = adminError(err)
		if err == nil {
			partitions := topic.GetPartitions()
			answer.NumPartitions, answer.ReplicationFactor = int32(len(partitions)), int16(len(partitions[0].GetReplicas()))
			if !request.ValidateOnly {
				answer.TopicID = topicUUID(topic.GetId())
			}
			for _, entry := range topicconfig.Describe(topic.GetConfig()) {
				answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: entry.Key, Value: &entry.Value, Source: int8(sourceOf(entry))})
			}
		}
		response.Topics = append(response.Topics, answer)
	}
}

func creationOf(t kmsg.CreateTopicsRequestTopic) (*api.CreateTopicRequest, error) {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return nil, errAssignment
	case t.NumPartitions < 1 && t.NumPartitions != brokerDefault:
		return nil, refuse(kerr.InvalidPartitions, "a topic has at least one partition, not %d", t.NumPartitions)
	case t.ReplicationFactor < 1 && t.ReplicationFactor != brokerDefault:
		return nil, refuse(kerr.InvalidReplicationFactor, "a partition has at least one replica, not %d", t.ReplicationFactor)
	}
	create := &api.CreateTopicRequest{
		Name: t.Topic, Partitions: max(t.NumPartitions, 0), ReplicationFactor: int32(max(t.ReplicationFactor, 0)), Config: map[string]string{},
	}
	for _, config := range t.Configs {
		if config.Value == nil {
			return nil, errNoValue(config.Name)
		}
		create.Config[config.Name] = *config.Value
	}
	return create, checkTopicName(t.Topic)
}

func createTopic(ctx context.Context, c *call, create *api.CreateTopicRequest, validateOnly bool) (topic *api.Topic, err error) {
	if validateOnly {
		topic, err = c.service.Topics.PreviewTopic(ctx, create)
	} else {
		var created *api.CreateTopicResponse
		created, err = c.service.Topics.CreateTopic(ctx, create)
		topic = created.GetTopic()
	}
	// The name has been checked, and everything else has a code of its own.
	return topic, recode(err, kerr.InvalidPartitions, errcode.Invalid)
}
