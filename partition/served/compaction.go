package served

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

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

// compactTopics compacts the partitions that this node leads, as they fall due.
func (s *Retention) compactTopics(ctx context.Context) {
	if err := s.Scratch.Clear(); err != nil {
		s.Logger.Warn("cannot remove the scratch files of an interrupted compaction", "error", err)
	}
	for wait.Sleep(ctx, roundPause(s.Metadata.View())) {
		for _, topic := range s.Metadata.View().Topics() {
			for number, p := range s.leading(topic) {
				if time.Now().Before(p.compactAfter) || p.share.isStalled() {
					continue
				}
				if err := p.compact(ctx, topic, number); err == nil {
					p.compactionBackoff.Reset()
					p.compactionPatience = 0
				} else if ctx.Err() == nil && !p.leader.Ended() {
					pause := p.compactionBackoff.Next()
					p.compactAfter = time.Now().Add(pause)
					s.Logger.Log(ctx, compactionLevel(err), "cannot compact", "topic", topic.GetName(), "partition", number, "error", err, "retry_in", pause)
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
func (p *Partition) roomToCompact(ctx context.Context) error {
	const catchUpWait = 10 * time.Second
	if room := p.leader.Room(ctx, catchUpWait); room != replication.Enough {
		return noRoom(room, "the partition", false)
	}
	return nil
}

// commitInTime keeps a partition that has stalled from holding up the compaction of the others. Giving up wastes
// the run, so a commit may take as long as the run has so far. The next run is twice as patient, in case the disks are only slow.
func (p *Partition) commitInTime(ctx context.Context, began time.Time, commit func(context.Context) error) error {
	patience := max(stallAfter, p.compactionPatience, time.Since(began))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := commit(ctx)
	if err != nil && ctx.Err() != nil {
		p.compactionPatience = 2 * patience
	}
	return err
}

func (p *Partition) compact(ctx context.Context, topic *metadata.Topic, number int32) error {
	began := time.Now()
	commit := func(command *statepb.PartitionCommand, body []byte) error {
		return p.commitInTime(ctx, began, func(ctx context.Context) error {
			_, err := p.commit(ctx, command, body)
			return err
		})
	}
	// A command that was given up may still be applied, and must not be while the next run reads. The drop follows it in the log.
	if p.compactionPatience > 0 || p.leader.Applied().CompactionPending() {
		drop := &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_FinishCompaction{FinishCompaction: &statepb.FinishCompaction{}}}
		if err := commit(drop, nil); err != nil {
			return err
		}
	}
	settings, nowMs := topic.Settings, p.leader.Now().UnixMilli()
	if !settings.Compact || !topic.MayRemove(nowMs) {
		return nil
	}
	if tiers := p.leader.Applied().Tiers(); tiers.LocalStart > tiers.LogStart {
		return errcode.New(errcode.Invalid, "the offsets before %d are only in the object store, and must be trimmed first", tiers.LocalStart)
	}
	maxLagMs := settings.MaxCompactionLagMs
	if firstMs := compactFirstMs(topic); firstMs > 0 {
		maxLagMs = min(maxLagMs, nowMs-firstMs) // the size limit is waiting for this run
	}
	unread := sync.OnceValue(func() int64 { return p.unreadFrom(ctx, topic, number) })
	_, err := p.leader.Applied().Compact(ctx, partition.Compaction{
		History: p.leader.History(), Scratch: p.Scratch, NowMs: nowMs, Run: rand.Uint64(), Unread: unread,
		Policy: partition.CompactionPolicy{
			MinDirtyRatio: settings.MinDirtyRatio, MinDirtyBytes: settings.SegmentBytes, MinDirtyAgeMs: settings.SegmentMs,
			MinLagMs: max(settings.MinCompactionLagMs, p.backup.uncopiedMs(nowMs)),
			MaxLagMs: maxLagMs, TombstoneMs: settings.DeleteRetentionMs,
			MaxKeys: maxCompactionKeys, ChunkBytes: 1 << 20,
		},
		Admit: func(bytes int64) error {
			if spare := p.Scratch.SpareBytes(); spare < bytes {
				return errcode.New(errcode.DiskFull, "the run needs %d bytes of disk on each replica, and this broker has %d to spare", bytes, max(spare, 0))
			}
			if err := p.roomToCompact(ctx); err != nil {
				return err
			}
			return p.checkUnchanged(ctx, topic)
		},
		Commit: func(command *statepb.PartitionCommand, body []byte) error {
			if command.GetFinishCompaction() != nil {
				from := unread()
				return p.commitInTime(ctx, began, func(ctx context.Context) error { return p.finishCompaction(ctx, topic, number, command, from) })
			}
			if err := p.roomToCompact(ctx); err != nil {
				return err
			}
			command.TimeMs = p.leader.Now().UnixMilli()
			return commit(command, body)
		},
	})
	return err
}

// unreadFrom returns the first offset that a protected group has yet to read, which is 0 while that cannot be learned.
func (p *Partition) unreadFrom(ctx context.Context, topic *metadata.Topic, partition int32) int64 {
	offset, _ := new(unread).from(ctx, p.env, topic, partition)
	return offset
}

// finishCompaction puts a run in force, unless the settings or the unread offset that it went by no longer hold.
func (p *Partition) finishCompaction(ctx context.Context, topic *metadata.Topic, partition int32, finish *statepb.PartitionCommand, unread int64) error {
	p.removals.mu.Lock()
	p.removals.finishing = topic.GetId()
	p.removals.mu.Unlock()
	if err := p.checkUnchanged(ctx, topic); err != nil {
		return err
	}
	if p.unreadFrom(ctx, topic, partition) < unread {
		return errCanceled
	}
	finish.TimeMs = p.leader.Now().UnixMilli()
	_, err := replication.Commit[*statepb.PartitionResult](ctx, p.ifPlanned(func() bool { return p.removals.finishing == topic.GetId() }), finish, nil)
	return err
}

// checkUnchanged keeps a node that has missed a change of a topic's settings from acting on the old ones.
func (s *env) checkUnchanged(ctx context.Context, topic *metadata.Topic) error {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return err
	}
	if current := view.TopicByID(topic.GetId()); current == nil || current.Settings != topic.Settings {
		return errcode.New(errcode.Unavailable, "the topic's settings have changed")
	}
	return nil
}
