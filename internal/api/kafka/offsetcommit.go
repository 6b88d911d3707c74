package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

// The versions of both OffsetCommit and OffsetFetch that brought member epochs (KIP-848), and topic ids in place of names.
const (
	firstEpochVersion      = 9
	firstOffsetByIDVersion = 10
)

func offsetCommit(ctx context.Context, c *call, request *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse) {
	var offsets screened[coordinator.KafkaOffset]
	groupRefusal, code := c.checkGroup(access.Read, request.Group), epochCode
	if request.Version < firstEpochVersion {
		code = commitCode
		if groupRefusal == nil && c.service.Groups.HasEpoch(request.Group, request.MemberID) {
			groupRefusal = refuse(kerr.UnsupportedVersion, "a member with the consumer protocol commits with version %d or later", firstEpochVersion)
		}
	}
	catalog := c.service.Metadata.Catalog()
	for _, topic := range request.Topics {
		name, id, refusal := topic.Topic, "", groupRefusal
		if refusal == nil && request.Version >= firstOffsetByIDVersion {
			name, id, refusal = c.nameOfTopic(ctx, catalog, topic.TopicID)
		}
		if refusal == nil {
			refusal = c.checkTopic(access.Read, name)
		}
		for _, p := range topic.Partitions {
			offset := offsetToCommit(name, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
			offset.TopicID = id
			offsets.add(offset, refusal)
		}
	}
	errs := offsets.merge(c.service.Offsets.CommitKafkaOffsets(ctx, request.Group, memberOf(request.MemberID, request.InstanceID, request.Generation), nil, offsets.allowed))
	for _, topic := range request.Topics {
		answer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}

// nameOfTopic returns the name of the topic with an id, and the id as it is stored.
func (c *call) nameOfTopic(ctx context.Context, catalog *cluster.Catalog, id [16]byte) (name, storedID string, _ error) {
	topic, err := topicWithID(ctx, c, catalog, id)
	if err != nil {
		return "", "", err
	}
	return topic.GetName(), topic.GetId(), nil
}

func offsetToCommit(topic string, partition int32, offset int64, leaderEpoch int32, note *string) coordinator.KafkaOffset {
	return coordinator.KafkaOffset{
		TopicPartition: metadata.TopicPartition{Topic: topic, Partition: partition},
		Offset:         offset,
		Note:           &statepb.OffsetNote{Metadata: []byte(orEmpty(note)), LeaderEpoch: leaderEpoch},
	}
}

func commitCode(err error) int16 {
	return groupCode(recode(err, kerr.OffsetMetadataTooLarge, errcode.TooLarge))
}

// firstTxnOffsetByIDVersion also brought the error codes of member epochs (KIP-1319).
const firstTxnOffsetByIDVersion = 6

func txnOffsetCommit(ctx context.Context, c *call, request *kmsg.TxnOffsetCommitRequest, response *kmsg.TxnOffsetCommitResponse) {
	var offsets screened[coordinator.KafkaOffset]
	groupRefusal := cmp.Or(c.checkTransactionalID(access.Write, request.TransactionalID), c.checkGroup(access.Read, request.Group))
	byID, code := request.Version >= firstTxnOffsetByIDVersion, commitCode
	if byID {
		code = epochCode
	}
	catalog := c.service.Metadata.Catalog()
	for _, topic := range request.Topics {
		name, id, refusal := topic.Topic, "", groupRefusal
		if refusal == nil && byID {
			name, id, refusal = c.nameOfTopic(ctx, catalog, topic.TopicID)
		}
		if refusal == nil {
			refusal = c.checkTopic(access.Read, name)
		}
		for _, p := range topic.Partitions {
			offset := offsetToCommit(name, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
			offset.TopicID = id
			offsets.add(offset, refusal)
		}
	}
	errs := offsets.merge(c.stageOffsets(ctx, request, offsets.allowed))
	for _, topic := range request.Topics {
		answer := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}

func offsetDelete(ctx context.Context, c *call, request *kmsg.OffsetDeleteRequest, response *kmsg.OffsetDeleteResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Delete, request.Group)); response.ErrorCode != 0 {
		return
	}
	var partitions screened[metadata.TopicPartition]
	for _, topic := range request.Topics {
		refusal := denial(c.CheckReset(request.Group, topic.Topic), kerr.TopicAuthorizationFailed)
		for _, p := range topic.Partitions {
			partitions.add(metadata.TopicPartition{Topic: topic.Topic, Partition: p.Partition}, refusal)
		}
	}
	errs, err := c.service.Offsets.DeleteKafkaOffsets(ctx, request.Group, partitions.allowed)
	response.ErrorCode = groupCode(err)
	if err != nil {
		return
	}
	errs = partitions.merge(errs)
	for _, topic := range request.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: groupCode(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}
