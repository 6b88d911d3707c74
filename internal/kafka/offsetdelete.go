package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/service"
)

func offsetDelete(ctx context.Context, c *call, request *kmsg.OffsetDeleteRequest, response *kmsg.OffsetDeleteResponse) {
	var partitions []service.NamedPartition
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			partitions = append(partitions, service.NamedPartition{Topic: topic.Topic, Partition: p.Partition})
		}
	}
	errs, err := c.service.DeleteKafkaOffsets(ctx, request.Group, partitions)
	if response.ErrorCode = groupCode(err); err != nil {
		return
	}
	for _, topic := range request.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: groupCode(errs[0])})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}
