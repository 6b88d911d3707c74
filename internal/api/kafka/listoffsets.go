package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/partition"
)

// The timestamps that are not times.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2
	maxTimestamp      = -3 // KIP-734
)

func listOffsets(ctx context.Context, c *call, request *kmsg.ListOffsetsRequest, response *kmsg.ListOffsetsResponse) {
	var logs logSet
	for _, t := range request.Topics {
		refusal := c.checkTopic(access.Describe, t.Topic)
		for _, p := range t.Partitions {
			logs.add(t.Topic, p.Partition, p.CurrentLeaderEpoch, refusal)
		}
	}
	logs.open(ctx, c)
	for _, t := range request.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			l, answer := logs.next(), kmsg.NewListOffsetsResponseTopicPartition()
			if l.Err == nil {
				l.Err = findOffset(ctx, l, p.Timestamp, request.IsolationLevel == readCommitted, &answer)
			}
			answer.Partition, answer.ErrorCode = p.Partition, errorCode(l.Err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
}

// findOffset leaves the answer at -1 if no record that the client may read is at or after the time.
func findOffset(ctx context.Context, l *partitionLog, timestamp int64, committed bool, answer *kmsg.ListOffsetsResponseTopicPartition) (err error) {
	clock := partition.EventTime
	if l.Topic.Settings.LogAppendTime {
		clock = partition.AppendTime
	}
	var hit partition.Hit
	switch {
	case timestamp >= 0:
		hit, err = l.SeekTime(ctx, clock, timestamp)
	case timestamp == maxTimestamp:
		hit, err = l.SeekLatest(ctx, clock)
	case timestamp < maxTimestamp:
		err = refuse(kerr.UnsupportedVersion, "timestamp %d is not served", timestamp)
	}
	if err != nil {
		return err
	}
	offsets, err := l.Offsets()
	switch end := visibleEnd(offsets, committed); {
	case err != nil:
		return err
	case timestamp == latestTimestamp:
		answer.Offset, answer.LeaderEpoch = end, leaderEpoch(l.Term())
		if end < offsets.HighWatermark {
			answer.LeaderEpoch = leaderEpoch(l.EpochAt(end))
		}
	case timestamp == earliestTimestamp:
		answer.Offset, answer.LeaderEpoch = offsets.LogStart, leaderEpoch(l.EpochAt(offsets.LogStart))
	case hit.Found && hit.Offset < end:
		answer.Offset, answer.Timestamp, answer.LeaderEpoch = hit.Offset, hit.TimeMs, leaderEpoch(l.EpochAt(hit.Offset))
	}
	return nil
}

// offsetForLeaderEpoch is how a consumer checks, after a failover, that what it read
// is still there. It always is, since only committed records are ever read.
func offsetForLeaderEpoch(ctx context.Context, c *call, request *kmsg.OffsetForLeaderEpochRequest, response *kmsg.OffsetForLeaderEpochResponse) {
	var logs logSet
	for _, t := range request.Topics {
		refusal := c.checkTopic(access.Describe, t.Topic)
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
