package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
)

func addPartitionsToTxn(ctx context.Context, c *call, request *kmsg.AddPartitionsToTxnRequest, response *kmsg.AddPartitionsToTxnResponse) {
	var partitions screened[metadata.TopicPartition]
	idRefusal := c.checkTransactionalID(access.Write, request.TransactionalID)
	for _, topic := range request.Topics {
		refusal := cmp.Or(idRefusal, c.checkTopic(access.Write, topic.Topic))
		for _, partition := range topic.Partitions {
			partitions.add(metadata.TopicPartition{Topic: topic.Topic, Partition: partition}, refusal)
		}
	}
	// All are added or none.
	errs := slices.Repeat([]error{coordinator.ErrNotAttempted}, len(partitions.allowed))
	if cmp.Or(partitions.refusals...) == nil {
		errs = c.service.Transactions.AddKafkaPartitions(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), partitions.allowed)
	}
	errs = partitions.merge(errs)
	for _, topic := range request.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			answer.Partitions = append(answer.Partitions,
				kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: partition, ErrorCode: transactionCode(errs[0], request.Version >= 2)})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}
