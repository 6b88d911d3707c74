package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
)

func txnOffsetCommit(ctx context.Context, c *call, request *kmsg.TxnOffsetCommitRequest, response *kmsg.TxnOffsetCommitResponse) {
	var offsets screened[coordinator.KafkaOffset]
	groupRefusal := cmp.Or(c.checkTransactionalID(access.Write, request.TransactionalID), c.checkGroup(access.Read, request.Group))
	for _, topic := range request.Topics {
		refusal := cmp.Or(groupRefusal, c.checkTopic(access.Read, topic.Topic))
		for _, p := range topic.Partitions {
			offsets.add(offsetToCommit(topic.Topic, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata), refusal)
		}
	}
	errs := offsets.merge(c.service.Offsets.CommitKafkaOffsets(ctx, request.Group, memberOf(request.MemberID, request.InstanceID, request.Generation),
		transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), offsets.allowed))
	for _, topic := range request.Topics {
		answer := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: commitCode(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}
