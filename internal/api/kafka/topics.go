package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// brokerDefault stands for a count of partitions or replicas that the client leaves to the broker (KIP-464).
const brokerDefault = -1

func createTopics(ctx context.Context, c *call, request *kmsg.CreateTopicsRequest, response *kmsg.CreateTopicsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	names := findRepeats(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range request.Topics {
		var topic *api.Topic
		create, err := creationOf(t)
		if err = cmp.Or(c.checkCreate(t.Topic, create.GetConfig()), names.check(t.Topic), err); err == nil {
			topic, err = createTopic(ctx, c, create, request.ValidateOnly)
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic = t.Topic
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
		if err == nil {
			partitions := topic.GetPartitions()
			answer.NumPartitions, answer.ReplicationFactor = int32(len(partitions)), int16(len(partitions[0].GetReplicas()))
			if !request.ValidateOnly {
				answer.TopicID = topicUUID(topic.GetId())
			}
			describeCreated(c, topic, &answer)
		}
		response.Topics = append(response.Topics, answer)
	}
}

func creationOf(t kmsg.CreateTopicsRequestTopic) (*api.CreateTopicRequest, error) {
	assignments, err := assignmentsOf(t)
	switch {
	case err != nil:
		return nil, err
	case t.NumPartitions < 1 && t.NumPartitions != brokerDefault:
		return nil, refuse(kerr.InvalidPartitions, "a topic has at least one partition, not %d", t.NumPartitions)
	case t.ReplicationFactor < 1 && t.ReplicationFactor != brokerDefault:
		return nil, refuse(kerr.InvalidReplicationFactor, "a partition has at least one replica, not %d", t.ReplicationFactor)
	}
	create := &api.CreateTopicRequest{
		Name: t.Topic, Partitions: max(t.NumPartitions, 0), ReplicationFactor: int32(max(t.ReplicationFactor, 0)), Config: map[string]string{},
		Assignments: assignments,
	}
	for _, config := range t.Configs {
		if config.Value == nil {
			return nil, refuse(kerr.InvalidConfig, "config %.100q has no value", config.Name)
		}
		value, err := storedValue(topicconfig.Keys[config.Name].Type, config.Name, *config.Value)
		if err != nil {
			return nil, err
		}
		create.Config[config.Name] = value
	}
	settings, _ := topicconfig.Parse(create.GetConfig()) // the service refuses a bad value
	return create, cmp.Or(checkTopicName(t.Topic), settings.CheckLags())
}

func createTopic(ctx context.Context, c *call, create *api.CreateTopicRequest, validateOnly bool) (topic *api.Topic, err error) {
	if validateOnly {
		topic, err = c.service.Topics.PreviewTopic(ctx, create)
	} else {
		var created *api.CreateTopicResponse
		created, err = c.service.Topics.CreateTopic(ctx, create)
		topic = created.GetTopic()
	}
	return topic, shapeError(err, create.GetAssignments())
}

func createPartitions(ctx context.Context, c *call, request *kmsg.CreatePartitionsRequest, response *kmsg.CreatePartitionsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	names := findRepeats(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range request.Topics {
		err := cmp.Or(c.checkTopic(access.Alter, t.Topic), names.check(t.Topic))
		if err == nil {
			err = addPartitions(ctx, c, t, request.ValidateOnly)
		}
		answer := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
		response.Topics = append(response.Topics, answer)
	}
}

func addPartitions(ctx context.Context, c *call, t kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	topic, err := c.recentTopic(ctx, t.Topic)
	if err != nil {
		return err
	}
	if had := len(topic.GetPartitions()); int(t.Count) <= had {
		return refuse(kerr.InvalidPartitions, "topic %q has %d partitions, so %d would not be more", t.Topic, had, t.Count)
	}
	if t.Assignment != nil && len(t.Assignment) == 0 {
		return refuse(kerr.InvalidReplicaAssignment, "the assignment of replicas is empty: give one for each new partition, or null")
	}
	alter := &api.AlterTopicRequest{Name: t.Topic, Partitions: t.Count, DryRun: validateOnly}
	for _, a := range t.Assignment {
		alter.Assignments = append(alter.Assignments, &api.ReplicaAssignment{Replicas: a.Replicas})
	}
	_, err = c.service.Topics.AlterTopic(ctx, alter)
	return shapeError(err, alter.GetAssignments())
}

func deleteTopics(ctx context.Context, c *call, request *kmsg.DeleteTopicsRequest, response *kmsg.DeleteTopicsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	catalog := c.service.Metadata.Catalog()
	for _, t := range request.Topics {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		var err error
		switch byID := t.TopicID != [16]byte{}; {
		case byID == (t.Topic != nil):
			err = refuse(kerr.InvalidRequest, "give a topic's name or its id, and not both")
		case byID:
			answer.Topic, err = deleteTopicByID(ctx, c, catalog, t.TopicID)
		default:
			err = deleteTopicByName(ctx, c, *t.Topic)
		}
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
		response.Topics = append(response.Topics, answer)
	}
}

// deleteTopicByID returns the topic's name, unless it is refused to a caller who may not see it.
func deleteTopicByID(ctx context.Context, c *call, catalog *cluster.Catalog, id uuid.UUID) (*string, error) {
	topic, err := topicWithID(ctx, c, catalog, id)
	if err != nil {
		return nil, err
	}
	name := topic.GetName()
	err = denial(c.CheckDelete(name), kerr.TopicAuthorizationFailed)
	if err == nil {
		_, err = c.service.Topics.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: name, Id: topic.GetId()})
	} else if c.HidesTopic(name) {
		return nil, withoutName(err, id)
	}
	return &name, err
}

// deleteTopicByName is, as in Kafka, only for one who may see the topic, who is told first if it does not exist.
func deleteTopicByName(ctx context.Context, c *call, name string) error {
	if !c.Caller.Allows(access.Delete, access.Cluster) {
		if err := c.checkTopic(access.Describe, name); err != nil {
			return err
		}
	}
	if err := denial(c.CheckDelete(name), kerr.TopicAuthorizationFailed); err != nil {
		if _, absent := c.recentTopic(ctx, name); errcode.CodeOf(absent) == errcode.UnknownTopic {
			return absent
		}
		return err
	}
	_, err := c.service.Topics.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: name})
	return err
}

// highWatermark is the offset that asks for every record to be deleted.
const highWatermark = -1

func deleteRecords(ctx context.Context, c *call, request *kmsg.DeleteRecordsRequest, response *kmsg.DeleteRecordsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	var logs logSet
	// Of a partition that is named twice, the last entry counts, and it is answered once, as in Kafka.
	before := map[metadata.TopicPartition]int64{}
	for i := range request.Topics {
		t := &request.Topics[i]
		refusal := c.checkTopic(access.Delete, t.Topic)
		t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) bool {
			name := metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			_, repeated := before[name]
			before[name] = p.Offset
			if !repeated {
				logs.add(t.Topic, p.Partition, noEpoch, refusal)
			}
			return repeated
		})
	}
	logs.open(ctx, c)
	for _, t := range request.Topics {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			l := logs.next()
			start, err := deleteRecordsBefore(ctx, c, l, before[l.name()])
			if err != nil {
				start = -1
			}
			topic.Partitions = append(topic.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: errorCode(err)})
		}
		if topic.Partitions != nil {
			response.Topics = append(response.Topics, topic)
		}
	}
}

func deleteRecordsBefore(ctx context.Context, c *call, l *partitionLog, before int64) (start int64, err error) {
	if l.Err != nil {
		return 0, l.Err
	}
	offsets, err := l.Offsets()
	if before == highWatermark {
		before = offsets.HighWatermark
	}
	switch {
	case err != nil:
		return 0, err
	case !l.Topic.Settings.Delete:
		return 0, refuse(kerr.PolicyViolation, "the topic's cleanup.policy does not include delete")
	case before < 0:
		return 0, refuse(kerr.OffsetOutOfRange, "offset %d is negative", before)
	case before <= offsets.LogStart:
		return offsets.LogStart, nil
	}
	trimmed, err := c.service.Retention.TrimPartition(ctx,
		&api.TrimPartitionRequest{Topic: l.TopicName, TopicId: l.Topic.GetId(), Partition: l.Partition, BeforeOffset: before})
	return trimmed.GetStartOffset(), err
}
