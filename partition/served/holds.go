package served

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

// SpreadHolds returns once every partition of the topic has committed its holds.
func (s *Retention) SpreadHolds(ctx context.Context, topic *metadata.Topic) error {
	return forward.FanOut(len(topic.GetPartitions()), func(i int) error {
		_, err := s.hold(ctx, topic.GroupID(int32(i)), topic.PartitionHolds())
		return err
	})
}

func (p *Partition) setHolds(ctx context.Context, holds *statepb.Holds) (*statepb.PartitionResult, error) {
	if p.leader.Applied().HoldsIndex() >= holds.GetMetadataIndex() {
		return &statepb.PartitionResult{}, nil
	}
	return p.commit(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Holds{Holds: holds}}, nil)
}

// refreshHolds is for the partitions that are new, or were out of reach. Until then a new one is
// kept by its leader's view, which cannot have the partition without the holds that came before it.
func (s *Retention) refreshHolds(ctx context.Context, view *metadata.View) {
	var topics []*metadata.Topic
	var behind []*Partition
	for _, topic := range view.Topics() {
		if topic.GetHoldsIndex() == 0 {
			continue
		}
		for _, p := range s.leading(topic) {
			if p.leader.Applied().HoldsIndex() < topic.GetHoldsIndex() {
				topics, behind = append(topics, topic), append(behind, p)
			}
		}
	}
	_ = forward.FanOut(len(behind), func(i int) error {
		_, _ = behind[i].setHolds(ctx, topics[i].PartitionHolds()) // the next round tries again
		return nil
	})
}
