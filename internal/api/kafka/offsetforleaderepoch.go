package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

// offsetForLeaderEpoch is how a consumer checks, after a failover, that what it read
// is still there. It always is, since only committed records are ever read.
func offsetForLeaderEpoch(ctx context.Context, c *call, request *kmsg.OffsetForLeaderEpochRequest, response *kmsg.OffsetForLeaderEpochResponse) {
	var logs logSet
	for _, t := range request.Topics {
		refusal := c.checkTopic(access.See, t.Topic)
		for _, p := range t.Partitions {
			logs.add(t.Topic, p.Partition, p.CurrentLeaderEpoch, refusal)
		}
	}
	logs.open(ctx, c)
	for _, t := range request.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			l, answer := logs.next(), kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			if l.Err == nil && p.LeaderEpoch >= 0 && uint64(p.LeaderEpoch) <= l.Term() {
				found, end, err := l.EpochEnd(uint64(p.LeaderEpoch))
				l.Err = err
				if err == nil {
					answer.LeaderEpoch, answer.EndOffset = int32(found), end
				}
			}
			answer.Partition, answer.ErrorCode = p.Partition, errorCode(l.Err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
}
