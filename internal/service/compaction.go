package service

import (
	"context"
	"math/rand/v2"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/wake"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

// maxCompactionKeys makes a table of 24 MiB. A node compacts one partition at a time.
const maxCompactionKeys = 800_000

// compactTopics compacts the partitions that this node leads, as they fall due.
func (s *Service) compactTopics(ctx context.Context) {
	for wake.Sleep(ctx, choreInterval) {
		for _, topic := range s.Metadata.View().Topics() {
			for i := range topic.GetPartitions() {
				leader := s.leading(topic, i)
				if leader == nil {
					continue
				}
				if topic.Settings.Compact && leader.HasRoom() {
					if err := s.compact(ctx, topic, leader); fault.CodeOf(err) == fault.DataDamaged {
						s.Logger.Debug("cannot compact", "topic", topic.GetName(), "partition", i, "error", err)
					}
				}
				if partitionOf(leader).CompactionPending() {
					// What a failed run, or an earlier leader, left behind. A failure is retried in the next round.
					_ = commitPartition(ctx, leader, &statepb.PartitionCommand{
						Kind: &statepb.PartitionCommand_FinishCompaction{FinishCompaction: &statepb.FinishCompaction{}},
					}, nil)
				}
			}
		}
	}
}

func commitPartition(ctx context.Context, leader *replication.Leader, command *statepb.PartitionCommand, body []byte) error {
	_, err := replication.Commit[*statepb.PartitionResult](ctx, leader, command, body)
	return err
}

func (s *Service) compact(ctx context.Context, topic *metadata.Topic, leader *replication.Leader) error {
	settings := topic.Settings
	_, err := partitionOf(leader).Compact(ctx, partition.Compaction{
		History: leader.History(), NowMs: leader.Now().UnixMilli(), Run: rand.Uint64(),
		Policy: partition.CompactionPolicy{
			MinDirtyRatio: settings.MinDirtyRatio, MinDirtyBytes: settings.SegmentBytes, MinDirtyAgeMs: settings.SegmentMs,
			MinLagMs: settings.MinCompactionLagMs, MaxLagMs: settings.MaxCompactionLagMs, TombstoneMs: settings.DeleteRetentionMs,
			MaxKeys: maxCompactionKeys, ChunkBytes: 1 << 20,
		},
		Commit: func(command *statepb.PartitionCommand, body []byte) error {
			if !leader.HasRoom() {
				return fault.New(fault.DiskFull, "there is no room to compact")
			}
			// A node that has missed a change of the settings must not act on the old ones.
			if command.GetFinishCompaction() != nil {
				view, err := s.Sync(ctx)
				if err != nil {
					return err
				}
				if current := view.TopicByID(topic.GetId()); current == nil || current.Settings != settings {
					return fault.New(fault.Unavailable, "the topic's settings have changed")
				}
			}
			return commitPartition(ctx, leader, command, body)
		},
	})
	return err
}

// checkKeys refuses a record that compaction could never remove.
func checkKeys(topic *metadata.Topic, data []byte) error {
	for record, err := range batch.Records(data) {
		if err != nil {
			return fault.New(fault.CorruptBatch, "%v", err)
		}
		if record.Key == nil {
			return fault.New(fault.Invalid, "topic %q is compacted, so every record needs a key", topic.GetName())
		}
	}
	return nil
}
