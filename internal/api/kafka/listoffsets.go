package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/forward"
)

// The timestamps that are not times.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2
	maxTimestamp      = -3 // KIP-734
	// These are about tiered storage.
	earliestLocalTimestamp   = -4 // KIP-405
	latestTieredTimestamp    = -5 // KIP-1005
	earliestPendingTimestamp = -6 // KIP-1023
)

// timestampVersions has the version of ListOffsets that brought each of those.
var timestampVersions = map[int64]int16{
	latestTimestamp: 1, earliestTimestamp: 1, maxTimestamp: 7, earliestLocalTimestamp: 8, latestTieredTimestamp: 9, earliestPendingTimestamp: 11,
}

func checkTimestamp(timestamp int64, version int16) error {
	if first, known := timestampVersions[timestamp]; timestamp < 0 && (!known || version < first) {
		return refuse(kerr.UnsupportedVersion, "version %d has no timestamp %d", version, timestamp)
	}
	return nil
}

// listOffsets refuses a partition that is named twice, and answers it once, as Kafka does.
func listOffsets(ctx context.Context, c *call, request *kmsg.ListOffsetsRequest, response *kmsg.ListOffsetsResponse) {
	var logs logSet
	named := map[metadata.TopicPartition]*partitionLog{}
	for i := range request.Topics {
		t := &request.Topics[i]
		refusal := c.checkTopic(access.Describe, t.Topic)
		t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) bool {
			name := metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			if first := named[name]; first != nil {
				first.Err = cmp.Or(refusal, errNamedTwice)
				return true
			}
			named[name] = logs.add(t.Topic, p.Partition, p.CurrentLeaderEpoch, cmp.Or(refusal, checkTimestamp(p.Timestamp, request.Version)))
			return false
		})
	}
	logs.open(ctx, c)
	// Each search in the object store takes several of its round trips, so those go side by side.
	var cold []func(context.Context)
	for _, t := range request.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			l, answer := logs.next(), &answers[i]
			answer.Default()
			find := func(ctx context.Context) {
				if l.Err == nil {
					l.Err = findOffset(ctx, l, p.Timestamp, request.IsolationLevel == readCommitted, answer)
				}
				answer.Partition, answer.ErrorCode = p.Partition, errorCode(l.Err)
			}
			if l.Err == nil && maySearchStore(l.Tiers(), p.Timestamp) {
				cold = append(cold, find)
			} else {
				find(ctx)
			}
		}
		if len(answers) > 0 {
			response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, coldSearchWait)
	defer cancel()
	forward.Each(cold, func(_ int, find func(context.Context)) { find(ctx) })
}

// coldSearchWait is short because the connection's other requests wait meanwhile, and they may be for local records.
// The store's requests go on, and a client asks again for the partitions that ran out of time.
const coldSearchWait = time.Second

func maySearchStore(tiers partition.Tiers, timestamp int64) bool {
	return tiers.LocalStart > tiers.LogStart && (timestamp >= 0 || timestamp == maxTimestamp)
}

var errNamedTwice = refuse(kerr.InvalidRequest, "the request names the partition twice")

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
	}
	if err != nil {
		return err
	}
	tiers := l.Tiers()
	offsets, err := l.Offsets()
	at := func(offset int64) { answer.Offset, answer.LeaderEpoch = offset, l.epochOf(l.EpochAt(offset)) }
	switch end := visibleEnd(offsets, committed); {
	case err != nil:
		return err
	case timestamp == latestTimestamp:
		answer.Offset, answer.LeaderEpoch = end, l.epochOf(l.Term())
		if end < offsets.HighWatermark {
			answer.LeaderEpoch = l.epochOf(l.EpochAt(end))
		}
	case timestamp == earliestTimestamp:
		at(offsets.LogStart)
	case timestamp == earliestLocalTimestamp:
		at(max(tiers.LocalStart, offsets.LogStart))
	case timestamp == latestTieredTimestamp && len(tiers.Roots) > 0:
		at(tiers.RemoteEnd - 1)
	case timestamp == earliestPendingTimestamp && l.Topic.Settings.Tiers.Enabled:
		at(tiers.RemoteEnd)
	case hit.Found && hit.Offset < end:
		answer.Offset, answer.Timestamp, answer.LeaderEpoch = hit.Offset, hit.TimeMs, l.epochOf(l.EpochAt(hit.Offset))
	}
	return nil
}

// offsetForLeaderEpoch is how a consumer checks, after a failover, that what it read
// is still there. Only committed records are ever read, so it is, unless the topic has been deleted since.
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
			if l.Err == nil && p.LeaderEpoch >= 0 && p.LeaderEpoch <= l.epochOf(l.Term()) {
				l.Err = findEpochEnd(l, p.LeaderEpoch, &answer)
			}
			answer.Partition, answer.ErrorCode = p.Partition, errorCode(l.Err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
}

func findEpochEnd(l *partitionLog, epoch int32, answer *kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
	if base := l.Topic.GetEpochBase(); uint64(epoch) > base {
		term, end, err := l.EpochEnd(uint64(epoch) - base)
		if err == nil {
			answer.LeaderEpoch, answer.EndOffset = l.epochOf(term), end
		}
		return err
	}
	// The epoch is that of an earlier topic, so every record here is news to the consumer.
	offsets, err := l.Offsets()
	if err == nil {
		answer.LeaderEpoch, answer.EndOffset = epoch, offsets.LogStart
	}
	return err
}
