package service

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

// maxCompactionKeys makes a table of 24 MiB. A node compacts one partition at a time.
const maxCompactionKeys = 800_000

// A failed run is tried again after this long, doubling up to maxCompactionPause.
const (
	firstCompactionPause = 5 * time.Second
	maxCompactionPause   = time.Hour
)

type compactionPause struct {
	until  time.Time
	length time.Duration
}

// compactTopics compacts the partitions that this node leads, as they fall due.
func (s *Service) compactTopics(ctx context.Context) {
	pauses := map[*replication.Leader]compactionPause{}
	for wait.Sleep(ctx, choreInterval) {
		maps.DeleteFunc(pauses, func(leader *replication.Leader, _ compactionPause) bool { return termOver(leader) })
		for _, topic := range s.Metadata.View().Topics() {
			for i := range topic.GetPartitions() {
				leader := s.leading(topic, i)
				if leader == nil || time.Now().Before(pauses[leader].until) {
					continue
				}
				if err := s.compact(ctx, topic, int32(i), leader); err == nil {
					delete(pauses, leader)
				} else if ctx.Err() == nil && !termOver(leader) {
					length := min(max(2*pauses[leader].length, firstCompactionPause), maxCompactionPause)
					pauses[leader] = compactionPause{time.Now().Add(length), length}
					s.Logger.Log(ctx, compactionLevel(err), "cannot compact", "topic", topic.GetName(), "partition", i, "error", err, "retry_in", length)
				}
			}
		}
	}
}

// compactionLevel keeps quiet about a run that a handover, a hold or new settings cut short.
func compactionLevel(err error) slog.Level {
	if code := errcode.CodeOf(err); code == errcode.NotLeader || code == errcode.Unavailable || code == errcode.Held {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// roomToCompact waits for a replica that the run itself may have left behind, since giving up wastes the run.
func roomToCompact(ctx context.Context, leader *replication.Leader) error {
	const catchUpWait = 10 * time.Second
	if room := leader.Room(ctx, catchUpWait); room != replication.Enough {
		return noRoom(room, "the partition")
	}
	return nil
}

func (s *Service) compact(ctx context.Context, topic *metadata.Topic, number int32, leader *replication.Leader) error {
	if partitionOf(leader).CompactionPending() {
		drop := &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_FinishCompaction{FinishCompaction: &statepb.FinishCompaction{}}}
		if err := commitPartition(ctx, leader, drop, nil); err != nil {
			return err
		}
	}
	settings, nowMs := topic.Settings, leader.Now().UnixMilli()
	if !settings.Compact || !mayRemove(topic, nowMs) {
		return nil
	}
	maxLagMs := settings.MaxCompactionLagMs
	if firstMs := compactFirstMs(topic); firstMs > 0 {
		maxLagMs = min(maxLagMs, nowMs-firstMs) // the size limit is waiting for this run
	}
	unread := sync.OnceValue(func() int64 { return s.unreadFrom(ctx, topic, number) })
	_, err := partitionOf(leader).Compact(ctx, partition.Compaction{
		History: leader.History(), NowMs: nowMs, Run: rand.Uint64(), Unread: unread,
		Policy: partition.CompactionPolicy{
			MinDirtyRatio: settings.MinDirtyRatio, MinDirtyBytes: settings.SegmentBytes, MinDirtyAgeMs: settings.SegmentMs,
			MinLagMs: max(settings.MinCompactionLagMs, s.follower.uncopiedMs(nowMs)),
			MaxLagMs: maxLagMs, TombstoneMs: settings.DeleteRetentionMs,
			MaxKeys: maxCompactionKeys, ChunkBytes: 1 << 20,
		},
		Admit: func(bytes int64) error {
			if spare := s.SpareBytes(); spare < bytes {
				return errcode.New(errcode.DiskFull, "the run needs %d bytes of disk on each replica, and this broker has %d to spare", bytes, max(spare, 0))
			}
			if err := roomToCompact(ctx, leader); err != nil {
				return err
			}
			return s.checkUnchanged(ctx, topic)
		},
		Commit: func(command *statepb.PartitionCommand, body []byte) error {
			if command.GetFinishCompaction() != nil {
				return s.finishCompaction(ctx, topic, number, leader, command, unread())
			}
			if err := roomToCompact(ctx, leader); err != nil {
				return err
			}
			command.TimeMs = leader.Now().UnixMilli()
			return commitPartition(ctx, leader, command, body)
		},
	})
	return err
}

// unreadFrom returns the first offset that a protected group has yet to read, which is 0 while that cannot be learned.
func (s *Service) unreadFrom(ctx context.Context, topic *metadata.Topic, partition int32) int64 {
	offset, err := s.newUnread(ctx).from(topic, partition)
	if err != nil {
		return 0
	}
	return offset
}

// finishCompaction puts a run in force, unless the settings or the unread offset that it went by no longer hold.
func (s *Service) finishCompaction(ctx context.Context, topic *metadata.Topic, partition int32, leader *replication.Leader, finish *statepb.PartitionCommand, unread int64) error {
	errOverruled := errcode.New(errcode.Unavailable, "the topic's protection has changed")
	s.round.mu.Lock()
	s.round.finishing = topic.GetId()
	s.round.mu.Unlock()
	if err := s.checkUnchanged(ctx, topic); err != nil {
		return err
	}
	if s.unreadFrom(ctx, topic, partition) < unread {
		return errOverruled
	}
	finish.TimeMs = leader.Now().UnixMilli()
	head, _ := proto.Marshal(finish) // it holds no strings
	done := make(chan error, 1)
	s.round.mu.RLock()
	if s.round.finishing == topic.GetId() {
		leader.Propose(replication.Proposal{Head: head, Done: func(_ proto.Message, err error) { done <- err }})
	} else {
		done <- errOverruled
	}
	s.round.mu.RUnlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkUnchanged keeps a node that has missed a change of a topic's settings from acting on the old ones.
func (s *Service) checkUnchanged(ctx context.Context, topic *metadata.Topic) error {
	view, err := s.Sync(ctx)
	if err != nil {
		return err
	}
	if current := view.TopicByID(topic.GetId()); current == nil || current.Settings != topic.Settings {
		return errcode.New(errcode.Unavailable, "the topic's settings have changed")
	}
	return nil
}
