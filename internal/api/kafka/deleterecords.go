package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// highWatermark is the offset that asks for every record to be deleted.
const highWatermark = -1

func deleteRecords(ctx context.Context, c *call, request *kmsg.DeleteRecordsRequest, response *kmsg.DeleteRecordsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	var logs logSet
	for _, t := range request.Topics {
		refusal := c.checkTopic(access.Admin, t.Topic)
		for _, p := range t.Partitions {
			logs.add(t.Topic, p.Partition, noEpoch, refusal)
		}
	}
	logs.open(ctx, c)
	for _, t := range request.Topics {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			start, err := deleteRecordsBefore(ctx, c, logs.next(), p.Offset)
			if err != nil {
				start = -1
			}
			topic.Partitions = append(topic.Partitions,
				kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: errorCode(err)})
		}
		response.Topics = append(response.Topics, topic)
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
