package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/service"
)

func txnOffsetCommit(ctx context.Context, c *call, request *kmsg.TxnOffsetCommitRequest, response *kmsg.TxnOffsetCommitResponse) {
	var offsets []service.KafkaOffset
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			offsets = append(offsets, offsetToCommit(topic.Topic, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata))
		}
	}
	errs := c.service.CommitKafkaOffsets(ctx, request.Group, callerOf(request.MemberID, request.InstanceID, request.Generation),
		transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), offsets)
	for _, topic := range request.Topics {
		answer := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: commitCode(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}
