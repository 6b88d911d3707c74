package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// PartitionBytes returns the size of the batches that each partition retains, as one replica
// stores them. It is -1 for a partition that has no leader, or whose leader cannot tell.
func (s *Service) PartitionBytes(ctx context.Context, topic *metadata.Topic) []int64 {
	sizes := make([]int64, len(topic.GetPartitions()))
	_ = inParallel(len(sizes), func(i int) error {
		sizes[i] = s.retainedBytes(ctx, topic.GroupID(int32(i)))
		return nil
	})
	return sizes
}

// retainedBytes is the backlog of a reader that has read nothing.
func (s *Service) retainedBytes(ctx context.Context, groupID string) int64 {
	if _, led := s.Host.LeaderOf(groupID); !led {
		return -1
	}
	flow, err := s.flow(ctx, groupID, &statepb.FlowQuery{Position: new(int64(0))})
	bytes := flow.GetBacklog().GetTotalBytes()
	if err != nil || (bytes == 0 && flow.GetStartOffset() < flow.GetEndOffset()) {
		return -1
	}
	return bytes
}
