package service

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// A backup that follows counts as gone after this long without a word.
	followerLife = 15 * time.Second
	// followerWait bounds how long a delete or a trim waits for it.
	followerWait = 5 * time.Second
	// maxCompactionDelayMs bounds how far behind it can be and still hold up compaction.
	maxCompactionDelayMs = 600_000
)

// The first coordinator keeps what backups report.
var backupGroup = metadata.PartitionGroup(metadata.CoordinatorsID, 0)

// ReportBackup records how far a backup has got.
func (s *Service) ReportBackup(ctx context.Context, request *api.ReportBackupRequest) (*api.ReportBackupResponse, error) {
	// A copy, which leaves a later release's fields out of the log.
	report := &api.ReportBackupRequest{RestorableMs: request.GetRestorableMs(), Following: request.GetFollowing()}
	_, err := s.changeCoordinator(ctx, backupGroup, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_ReportBackup{ReportBackup: report}})
	return &api.ReportBackupResponse{}, err
}

// Backup is what the cluster has been told of its backups.
type Backup struct {
	// RestorableMs is 0 if there has been none.
	RestorableMs, NowMs int64
	Following           bool
}

// BackupKnown reports whether Backup has a leader to ask.
func (s *Service) BackupKnown() bool {
	_, led := s.Host.LeaderOf(backupGroup)
	return led
}

// Backup fails quickly if the coordinator does not answer.
func (s *Service) Backup(ctx context.Context) (Backup, error) {
	ctx, cancel := context.WithTimeout(ctx, quickSyncTimeout)
	defer cancel()
	result, err := s.queryCoordinator(ctx, backupGroup, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Backup{Backup: true}})
	state, nowMs := result.GetBackup(), result.GetTimeMs()
	return Backup{state.GetRestorableMs(), nowMs, err == nil && nowMs-state.GetFollowedMs() < followerLife.Milliseconds()}, err
}

// follower is what the node has last heard from a backup that follows.
type follower struct{ heardAt, followedMs atomic.Int64 }

// uncopiedMs returns for how long a following backup may lack a partition's records, or 0 if there is none.
// Were they compacted first, it would have to copy the partition anew.
func (f *follower) uncopiedMs(nowMs int64) int64 {
	if time.Since(time.UnixMilli(f.heardAt.Load())) > followerLife {
		return 0
	}
	return min(nowMs-f.followedMs.Load()+1, maxCompactionDelayMs)
}

// awaitFollower gives a following backup a moment to copy what is about to be removed from
// these partitions, so that the time just before a mistake is one that can be restored.
func (s *Service) awaitFollower(ctx context.Context, topic *metadata.Topic, partitions []partitionID) {
	ctx, cancel := context.WithTimeout(ctx, withinHalf(ctx, followerWait))
	defer cancel()
	backup, _ := s.Backup(ctx)
	if !backup.Following {
		return
	}
	writtenMs, _ := s.lastWritten(ctx, topic, partitions, backup.NowMs)
	if writtenMs <= backup.RestorableMs {
		return
	}
	for targetMs := max(writtenMs, backup.NowMs); backup.RestorableMs < targetMs && wait.Sleep(ctx, 50*time.Millisecond); {
		backup, _ = s.Backup(ctx)
	}
}

// lastWritten returns the time of the last append to some partitions of a topic, which is at
// least nowMs if more may be under way, and the sum of their ends, which is the greatest if one is silent.
func (s *Service) lastWritten(ctx context.Context, topic *metadata.Topic, partitions []partitionID, nowMs int64) (writtenMs, endTotal int64) {
	silent := false
	for i, b := range s.boundsOf(ctx, clockWait, &statepb.BoundsQuery{}, partitions) {
		if endTotal += b.GetEndOffset(); b.GetEndOffset() > 0 {
			// Restored records are older than their partition.
			writtenMs = max(writtenMs, b.GetAppendTimeMs(), topic.GetPartitions()[partitions[i].partition].GetCreatedMs())
		}
		if silent = silent || b.GetError() != nil; silent || b.GetTransactionOpen() {
			writtenMs = max(writtenMs, nowMs)
		}
	}
	if silent {
		endTotal = math.MaxInt64
	}
	return writtenMs, endTotal
}
