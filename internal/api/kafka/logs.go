package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/partition/served"
)

const noEpoch = -1

// leaderEpoch returns a leader epoch in Kafka's form. No leader has epoch 0.
func leaderEpoch(epoch uint64) int32 {
	if epoch == 0 {
		return noEpoch
	}
	return int32(epoch)
}

func visibleEnd(offsets partition.Offsets, committed bool) int64 {
	if committed {
		return offsets.LastStable
	}
	return offsets.HighWatermark
}

// partitionLog is a partition that a request names. Until it is opened, it has only its name or its refusal.
type partitionLog struct {
	TopicName string
	Partition int32
	served.Opened
}

func (l *partitionLog) name() metadata.TopicPartition {
	return metadata.TopicPartition{Topic: l.TopicName, Partition: l.Partition}
}

// epochOf returns the leader epoch of one of the partition's Raft terms.
func (l *partitionLog) epochOf(term uint64) int32 { return leaderEpoch(l.Topic.LeaderEpoch(term)) }

// logSet is the partitions that a request names, each with the leader epoch that the client expects (KIP-320).
type logSet struct {
	logs   []*partitionLog
	epochs []int32
	// rack is that of a consumer, which may read from a follower.
	rack string
}

// add takes the outcome of the check of permission. A partition that is refused is not looked up.
func (s *logSet) add(topic string, number, currentEpoch int32, refusal error) *partitionLog {
	l := &partitionLog{TopicName: topic, Partition: number, Opened: served.Opened{Err: refusal}}
	s.logs, s.epochs = append(s.logs, l), append(s.epochs, currentEpoch)
	return l
}

// open sets Err on each log that this node cannot answer for.
func (s *logSet) open(ctx context.Context, c *call) {
	var allowed []metadata.TopicPartition
	for _, l := range s.logs {
		if l.Err == nil {
			allowed = append(allowed, l.name())
		}
	}
	opened := c.service.Reads.OpenInRack(ctx, allowed, s.rack)
	for i, l := range s.logs {
		if l.Err == nil {
			l.Opened, opened = opened[0], opened[1:]
		}
		if l.Err != nil {
			continue
		}
		switch expected, actual := s.epochs[i], l.epochOf(l.Term()); {
		case expected > actual:
			l.Err = refuse(kerr.UnknownLeaderEpoch, "the leader epoch is %d, not yet %d", actual, expected)
		case expected < actual && expected > noEpoch:
			l.Err = refuse(kerr.FencedLeaderEpoch, "the leader epoch is %d, no longer %d", actual, expected)
		}
	}
}

// next returns the logs in the order in which they were added.
func (s *logSet) next() *partitionLog {
	l := s.logs[0]
	s.logs = s.logs[1:]
	return l
}
