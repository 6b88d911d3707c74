package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/service"
	"github.com/millpond-log/millpond/partition"
)

const noEpoch = -1

// leaderEpoch returns a Raft term as Kafka's leader epoch. No leader has term 0.
func leaderEpoch(term uint64) int32 {
	if term == 0 {
		return noEpoch
	}
	return int32(term)
}

func visibleEnd(offsets partition.Offsets, committed bool) int64 {
	if committed {
		return offsets.Stable
	}
	return offsets.End
}

// partitionKey names a partition for good: a topic's name can be used again.
type partitionKey struct {
	topicID string
	number  int32
}

func keyOfLog(l *service.Log) partitionKey { return partitionKey{l.Topic.GetId(), l.Partition} }

// logSet is the partitions that a request names, each with the leader epoch that the client expects.
type logSet struct {
	logs   []*service.Log
	epochs []int32
}

// add takes the outcome of the check of permission. A partition that is refused is not looked up.
func (s *logSet) add(topic string, number, currentEpoch int32, refusal error) *service.Log {
	l := &service.Log{TopicName: topic, Partition: number, Err: refusal}
	s.logs, s.epochs = append(s.logs, l), append(s.epochs, currentEpoch)
	return l
}

// open sets Err on each log that this node cannot answer for, and returns the others.
func (s *logSet) open(ctx context.Context, c *call) (opened []*service.Log) {
	c.service.OpenLogs(ctx, slices.DeleteFunc(slices.Clone(s.logs), func(l *service.Log) bool { return l.Err != nil }))
	seen := make(map[partitionKey]bool, len(s.logs))
	for i, l := range s.logs {
		if l.Err != nil {
			continue
		}
		switch key, expected, actual := keyOfLog(l), s.epochs[i], leaderEpoch(l.Term()); {
		case seen[key]:
			l.Err = refuse(kerr.InvalidRequest, "the request names the partition twice")
		case expected > actual:
			l.Err = refuse(kerr.UnknownLeaderEpoch, "the leader epoch is %d, not yet %d", actual, expected)
		case expected < actual && expected > noEpoch:
			l.Err = refuse(kerr.FencedLeaderEpoch, "the leader epoch is %d, no longer %d", actual, expected)
		default:
			seen[key], opened = true, append(opened, l)
		}
	}
	return opened
}

// next returns the logs in the order in which they were added.
func (s *logSet) next() *service.Log {
	l := s.logs[0]
	s.logs = s.logs[1:]
	return l
}
