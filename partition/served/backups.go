package served

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	exportBytes = 1 << 20
	// backupWait bounds how long a delete or a trim waits for a continuous backup.
	backupWait = 5 * time.Second
	// maxCompactionDelayMs bounds how far behind one can be and still hold up compaction.
	maxCompactionDelayMs = 600_000
	// lastWrittenWait is how long LastWritten waits for a partition that does not answer.
	lastWrittenWait = time.Second
)

// Backups copies partitions out for a backup, and in for a restore.
type Backups struct {
	*env
	bounds        forward.Method[*statepb.BoundsQuery, *api.PartitionBounds]
	export        forward.Method[*api.ExportPartitionRequest, *api.ExportPartitionResponse]
	importBatches forward.Method[*api.ImportPartitionRequest, *api.ImportPartitionResponse]
}

func newBackups(e *env) *Backups {
	return &Backups{e, serveRead(e, (*Reader).bounds), serveRead(e, (*Reader).export), forward.Serve(e.terms, forward.Repeatable, (*Partition).importBatches)}
}

// backupPosition is what the node has last heard from a continuous backup.
type backupPosition struct{ surveyedAt, followedMs atomic.Int64 }

// uncopiedMs returns for how long a continuous backup may lack a partition's records, or 0 if there is none.
// Were they compacted first, it would have to copy the partition anew.
func (b *backupPosition) uncopiedMs(nowMs int64) int64 {
	if time.Since(time.UnixMilli(b.surveyedAt.Load())) > coordstate.BackupTimeout {
		return 0
	}
	return min(nowMs-b.followedMs.Load()+1, maxCompactionDelayMs)
}

// AwaitBackup gives a continuous backup a moment to copy what is about to be removed from
// these partitions, so that the time just before a mistake is one that can be restored.
func (s *Backups) AwaitBackup(ctx context.Context, topic *metadata.Topic, partitions []metadata.PartitionID) {
	ctx, cancel := context.WithTimeout(ctx, forward.WithinHalf(ctx, backupWait))
	defer cancel()
	backup, _ := s.coordinators.Backups.BackupProgress(ctx)
	if !backup.Running {
		return
	}
	writtenMs, _ := s.LastWritten(ctx, topic, partitions, backup.NowMs)
	if writtenMs <= backup.RestorableMs {
		return
	}
	for targetMs := max(writtenMs, backup.NowMs); backup.RestorableMs < targetMs && wait.Sleep(ctx, 50*time.Millisecond); {
		backup, _ = s.coordinators.Backups.BackupProgress(ctx)
	}
}

// LastWritten returns the time of the last append to some partitions of a topic, which is at
// least nowMs if more may be under way, and the sum of their ends, which is the greatest if one is silent.
func (s *Backups) LastWritten(ctx context.Context, topic *metadata.Topic, partitions []metadata.PartitionID, nowMs int64) (writtenMs, endTotal int64) {
	silent := false
	for i, b := range s.Bounds(ctx, lastWrittenWait, &statepb.BoundsQuery{}, partitions) {
		endTotal += b.GetEndOffset()
		if b.GetEndOffset() > 0 {
			// Restored records are older than their partition.
			writtenMs = max(writtenMs, b.GetAppendTimeMs(), topic.GetPartitions()[partitions[i].Partition].GetCreatedMs())
		}
		silent = silent || b.GetError() != nil
		if silent || b.GetTransactionOpen() {
			writtenMs = max(writtenMs, nowMs)
		}
	}
	if silent {
		endTotal = math.MaxInt64
	}
	return writtenMs, endTotal
}

// Bounds returns what each partition holds. One that cannot answer within the limit gets an error of its own.
func (s *Backups) Bounds(ctx context.Context, limit time.Duration, query *statepb.BoundsQuery, partitions []metadata.PartitionID) []*api.PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return forward.Map(partitions, func(p metadata.PartitionID) *api.PartitionBounds {
		bounds, err := s.bounds(ctx, p.RaftGroup(), query)
		if err != nil {
			return &api.PartitionBounds{Error: errcode.ToProto(err)}
		}
		return bounds
	})
}

func (r *Reader) bounds(_ context.Context, query *statepb.BoundsQuery) (*api.PartitionBounds, error) {
	if query.GetFollowedMs() > 0 {
		r.backup.followedMs.Store(query.GetFollowedMs())
		r.backup.surveyedAt.Store(time.Now().UnixMilli())
	}
	return r.state.Bounds(), nil
}

func (s *env) address() string { return s.Metadata.View().Broker(s.Self.Node).GetAddress() }

// ExportPartition reads batches as they are stored.
func (s *Backups) ExportPartition(ctx context.Context, request *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	topic, err := s.Metadata.TopicByID(ctx, request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	return s.export(ctx, topic.GroupID(request.GetPartition()), request)
}

func (r *Reader) export(ctx context.Context, request *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	response, err := r.state.Export(ctx, r.leader.History(), request.GetOffset(), exportBytes)
	if err != nil {
		return nil, err
	}
	response.LeaderAddress = r.address()
	return response, nil
}
