package coordinator

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// progressTimeout is short, since trims and metrics wait for it.
const progressTimeout = 300 * time.Millisecond

// The first coordinator keeps what backups report.
var backupCoordinator = metadata.PartitionGroup(metadata.CoordinatorsID, 0)

// OffsetBackups copies groups' offsets out for a backup and in for a restore, and keeps what backups report.
type OffsetBackups struct {
	*env
	tick          forward.Method[*statepb.Tick, *statepb.CoordinatorResult]
	exportOffsets forward.Method[*api.ExportOffsetsRequest, *api.ExportOffsetsResponse]
}

func newOffsetBackups(e *env) *OffsetBackups {
	return &OffsetBackups{e, forward.Serve(e.terms, forward.Repeatable, (*runtime).tick), forward.Serve(e.terms, forward.Reads, (*runtime).exportOffsets)}
}

// ReportBackup records how far a backup has got.
func (s *OffsetBackups) ReportBackup(ctx context.Context, request *api.ReportBackupRequest) (*api.ReportBackupResponse, error) {
	// A copy, which leaves a later release's fields out of the log.
	report := &api.ReportBackupRequest{RestorableMs: request.GetRestorableMs(), Following: request.GetFollowing()}
	_, err := s.changeCoordinator(ctx, backupCoordinator, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_ReportBackup{ReportBackup: report}})
	return &api.ReportBackupResponse{}, err
}

// BackupKnown reports whether BackupProgress has a leader to ask.
func (s *OffsetBackups) BackupKnown() bool {
	_, led := s.Host.LeaderOf(backupCoordinator)
	return led
}

// BackupProgress fails quickly if the coordinator does not answer.
func (s *OffsetBackups) BackupProgress(ctx context.Context) (coordstate.BackupProgress, error) {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	result, err := s.queryCoordinator(ctx, backupCoordinator, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Backup{Backup: true}})
	state, nowMs := result.GetBackup(), result.GetTimeMs()
	running := err == nil && nowMs-state.GetFollowedMs() < coordstate.BackupTimeout.Milliseconds()
	return coordstate.BackupProgress{RestorableMs: state.GetRestorableMs(), NowMs: nowMs, Running: running}, err
}

// TickAll moves every coordinator's clock on to at least a time. No transaction
// can commit at or before settledMs any more, and latestMs is the latest of the clocks.
func (s *OffsetBackups) TickAll(ctx context.Context, coordinators *metadata.Topic, atLeastMs int64) (settledMs, latestMs int64, err error) {
	var mu sync.Mutex
	err = forward.FanOut(len(coordinators.GetPartitions()), func(i int) error {
		result, err := s.tick(ctx, coordinators.GroupID(int32(i)), &statepb.Tick{AtLeastMs: atLeastMs})
		mu.Lock()
		defer mu.Unlock()
		if latestMs == 0 || result.GetSettledMs() < settledMs {
			settledMs = result.GetSettledMs()
		}
		latestMs = max(latestMs, result.GetTimeMs())
		return err
	})
	return settledMs, latestMs, err
}

func (r *runtime) tick(ctx context.Context, tick *statepb.Tick) (*statepb.CoordinatorResult, error) {
	return r.commit(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Tick{Tick: tick}})
}

// ExportOffsets reads the history of a coordinator's group offsets.
func (s *OffsetBackups) ExportOffsets(ctx context.Context, request *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	if n := request.GetCoordinator(); n < 0 || n >= metadata.CoordinatorCount {
		return nil, errcode.New(errcode.Invalid, "the coordinators are 0 to %d, not %d", metadata.CoordinatorCount-1, n)
	}
	return s.exportOffsets(ctx, metadata.PartitionGroup(metadata.CoordinatorsID, request.GetCoordinator()), request)
}

func (r *runtime) exportOffsets(ctx context.Context, request *api.ExportOffsetsRequest) (response *api.ExportOffsetsResponse, err error) {
	err = r.leader.Read(ctx, func(state *coordstate.Machine) (err error) {
		response, err = state.ExportOffsets(ctx, r.leader.History(), request.GetPosition())
		return err
	})
	return response, err
}

// ImportOffsets sets a group's offsets in topics that are being restored.
func (s *OffsetBackups) ImportOffsets(ctx context.Context, request *api.ImportOffsetsRequest) (*api.ImportOffsetsResponse, error) {
	seek := &statepb.CommitOffsets{Group: request.GetGroup()}
	for _, o := range request.GetOffsets() {
		if _, err := s.Metadata.StagedTopic(ctx, o.GetTopicId(), o.GetPartition()); err != nil {
			return nil, err
		}
		if o.GetOffset() < 0 {
			return nil, errcode.New(errcode.Invalid, "offset %d of group %q is negative", o.GetOffset(), request.GetGroup())
		}
		offset := &statepb.Offset{TopicId: o.GetTopicId(), Partition: o.GetPartition(), Offset: o.GetOffset()}
		if o.Metadata != nil {
			// The epoch was a term of the old cluster. A consumer would take it for a sign of truncation.
			offset.Note = &statepb.OffsetNote{Metadata: o.GetMetadata(), LeaderEpoch: -1}
		}
		seek.Offsets = append(seek.Offsets, offset)
	}
	_, err := s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{RequestId: request.GetRequestId(), Kind: &statepb.CoordinatorCommand_Seek{Seek: seek}})
	return &api.ImportOffsetsResponse{}, err
}
