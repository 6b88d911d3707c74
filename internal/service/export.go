package service

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/replication"
	"github.com/millpond-log/millpond/internal/wake"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	exportBytes = 1 << 20
	// A backup that follows counts as gone after this long without a word.
	followerLife = 15 * time.Second
	// followerWait bounds how long a delete or a trim waits for it.
	followerWait = 5 * time.Second
	// maxCompactionDelayMs bounds how far behind it can be and still hold up compaction.
	maxCompactionDelayMs = 600_000
)

// Survey begins a round of a backup. The order of its steps matters: whatever bears
// a time up to the settled one is within the metadata and the bounds read after it.
func (s *Service) Survey(ctx context.Context, request *api.SurveyRequest) (*api.SurveyResponse, error) {
	var atLeastMs int64
	if request.GetCatchUp() {
		first, err := s.survey(ctx, request, 0)
		if err != nil {
			return nil, err
		}
		atLeastMs = first.GetLatestMs()
	}
	return s.survey(ctx, request, atLeastMs)
}

func (s *Service) survey(ctx context.Context, request *api.SurveyRequest, atLeastMs int64) (*api.SurveyResponse, error) {
	view, err := s.recentView(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.SurveyResponse{ClusterId: s.ClusterID, Coordinators: int32(len(view.Coordinators().GetPartitions()))}
	if response.SettledMs, response.LatestMs, err = s.tickAll(ctx, view.Coordinators(), atLeastMs); err != nil {
		return nil, err
	}
	if view, err = s.Sync(ctx); err != nil {
		return nil, err
	}
	response.MetadataIndex, response.Catalog = view.Index(), view.Catalog()
	for _, d := range view.Deletions() {
		if d.GetMetadataIndex() > request.GetMetadataIndex() && d.GetTopic() != "" {
			response.Deletions = append(response.Deletions, d)
		}
	}
	response.Partitions = s.boundsOf(ctx, fanOutTimeout, &statepb.BoundsQuery{FollowedMs: request.GetFollowedMs()}, partitionsOf(view.Topics()...))
	response.LatestMs = max(response.GetLatestMs(), view.TimeMs())
	for _, b := range response.GetPartitions() {
		response.LatestMs = max(response.GetLatestMs(), b.GetAppendTimeMs(), b.GetTrimmedMs(), b.GetCompactedMs())
	}
	return response, nil
}

func (s *Service) tickAll(ctx context.Context, coordinators *metadata.Topic, atLeastMs int64) (settledMs, latestMs int64, err error) {
	var mu sync.Mutex
	err = inParallel(len(coordinators.GetPartitions()), func(i int) error {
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

func tickHere(ctx context.Context, leader *replication.Leader, tick *statepb.Tick) (*statepb.CoordinatorResult, error) {
	return commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Tick{Tick: tick}})
}

func partitionsOf(topics ...*metadata.Topic) (all []partitionID) {
	for _, topic := range topics {
		for i := range topic.GetPartitions() {
			all = append(all, partitionID{topic.GetId(), int32(i)})
		}
	}
	return all
}

// boundsOf gives a partition that cannot answer an error of its own.
func (s *Service) boundsOf(ctx context.Context, limit time.Duration, query *statepb.BoundsQuery, partitions []partitionID) []*api.PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	all := make([]*api.PartitionBounds, len(partitions))
	_ = inParallel(len(all), func(i int) (err error) {
		if all[i], err = s.bounds(ctx, metadata.PartitionGroup(partitions[i].topicID, partitions[i].partition), query); err != nil {
			all[i] = &api.PartitionBounds{Error: fault.ToProto(err)}
		}
		return nil
	})
	return all
}

// follower is what the node has last heard from a backup that follows.
type follower struct{ heardAt, followedMs atomic.Int64 }

func (s *Service) boundsHere(ctx context.Context, leader *replication.Leader, query *statepb.BoundsQuery) (*api.PartitionBounds, error) {
	if err := leader.Confirm(ctx); err != nil {
		return nil, err
	}
	if query.GetFollowedMs() > 0 {
		s.follower.followedMs.Store(query.GetFollowedMs())
		s.follower.heardAt.Store(time.Now().UnixMilli())
	}
	return partitionOf(leader).Bounds(), afterRead(leader, nil)
}

// uncopiedMs returns for how long a following backup may lack a partition's records, or 0 if there is none.
// Were they compacted first, it would have to copy the partition anew.
func (f *follower) uncopiedMs(nowMs int64) int64 {
	if time.Since(time.UnixMilli(f.heardAt.Load())) > followerLife {
		return 0
	}
	return min(nowMs-f.followedMs.Load()+1, maxCompactionDelayMs)
}

// topicByID asks the metadata leader before it calls a topic unknown.
func (s *Service) topicByID(ctx context.Context, id string, partition int32) (*metadata.Topic, error) {
	has := func(topic *metadata.Topic) bool {
		return topic != nil && partition >= 0 && int(partition) < len(topic.GetPartitions())
	}
	if topic := s.Metadata.View().TopicByID(id); has(topic) {
		return topic, nil
	}
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if topic := view.TopicByID(id); has(topic) {
		return topic, nil
	}
	return nil, fault.New(fault.UnknownTopic, "no topic with id %.40q has a partition %d", id, partition)
}

func (s *Service) address() string { return s.Metadata.View().Broker(s.Self.Node).GetAddress() }

// ExportPartition reads batches as they are stored.
func (s *Service) ExportPartition(ctx context.Context, request *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	topic, err := s.topicByID(ctx, request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	return s.export(ctx, topic.GroupID(request.GetPartition()), request)
}

func (s *Service) exportHere(ctx context.Context, leader *replication.Leader, request *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	if err := leader.Confirm(ctx); err != nil {
		return nil, err
	}
	response, err := partitionOf(leader).Export(ctx, leader.History(), request.GetOffset(), exportBytes)
	if err := afterRead(leader, err); err != nil {
		return nil, err
	}
	response.LeaderAddress = s.address()
	return response, nil
}

// ExportOffsets reads the history of a coordinator's group offsets.
func (s *Service) ExportOffsets(ctx context.Context, request *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	if n := request.GetCoordinator(); n < 0 || n >= metadata.CoordinatorCount {
		return nil, fault.New(fault.Invalid, "the coordinators are 0 to %d, not %d", metadata.CoordinatorCount-1, n)
	}
	return s.exportOffsets(ctx, metadata.PartitionGroup(metadata.CoordinatorsID, request.GetCoordinator()), request)
}

func exportOffsetsHere(ctx context.Context, leader *replication.Leader, request *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	if err := leader.Confirm(ctx); err != nil {
		return nil, err
	}
	response, err := coordinatorOf(leader).ExportOffsets(ctx, leader.History(), request.GetPosition())
	return response, afterRead(leader, err)
}

// The first coordinator keeps what backups report.
var backupGroup = metadata.PartitionGroup(metadata.CoordinatorsID, 0)

// ReportBackup records how far a backup has got.
func (s *Service) ReportBackup(ctx context.Context, request *api.ReportBackupRequest) (*api.ReportBackupResponse, error) {
	_, err := s.changeCoordinator(ctx, backupGroup, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_ReportBackup{ReportBackup: request}})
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
	_, led := s.Host.Claim(backupGroup)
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

// awaitFollower gives a following backup a moment to copy what is about to be removed from
// these partitions, so that the time just before a mistake is one that can be restored.
func (s *Service) awaitFollower(ctx context.Context, topic *metadata.Topic, partitions []partitionID) {
	limit := followerWait
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	backup, _ := s.Backup(ctx)
	if !backup.Following {
		return
	}
	writtenMs, _ := s.lastWritten(ctx, topic, partitions, backup.NowMs)
	if writtenMs <= backup.RestorableMs {
		return
	}
	for targetMs := max(writtenMs, backup.NowMs); backup.RestorableMs < targetMs && wake.Sleep(ctx, 50*time.Millisecond); {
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
