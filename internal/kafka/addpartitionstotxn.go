package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/service"
)

func addPartitionsToTxn(ctx context.Context, c *call, request *kmsg.AddPartitionsToTxnRequest, response *kmsg.AddPartitionsToTxnResponse) {
	var partitions []service.NamedPartition
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			partitions = append(partitions, service.NamedPartition{Topic: topic.Topic, Partition: partition})
		}
	}
	errs := c.service.AddKafkaPartitions(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), partitions)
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
