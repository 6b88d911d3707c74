package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/security/access"
)

func offsetDelete(ctx context.Context, c *call, request *kmsg.OffsetDeleteRequest, response *kmsg.OffsetDeleteResponse) {
	if response.ErrorCode = groupCode(c.checkGroup(access.Admin, request.Group)); response.ErrorCode != 0 {
		return
	}
	var partitions screened[metadata.TopicPartition]
	for _, topic := range request.Topics {
		refusal := c.checkTopic(access.See, topic.Topic)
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
