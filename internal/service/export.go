package service

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

const exportBytes = 1 << 20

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

// boundsOf gives a partition that cannot answer an error of its own.
func (s *Service) boundsOf(ctx context.Context, limit time.Duration, query *statepb.BoundsQuery, partitions []partitionID) []*api.PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	all := make([]*api.PartitionBounds, len(partitions))
	_ = inParallel(len(all), func(i int) (err error) {
		if all[i], err = s.bounds(ctx, metadata.PartitionGroup(partitions[i].topicID, partitions[i].partition), query); err != nil {
			all[i] = &api.PartitionBounds{Error: errcode.ToProto(err)}
		}
		return nil
	})
	return all
}

func (s *Service) boundsHere(ctx context.Context, leader *replication.Leader, query *statepb.BoundsQuery) (*api.PartitionBounds, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	if query.GetFollowedMs() > 0 {
		s.follower.followedMs.Store(query.GetFollowedMs())
		s.follower.heardAt.Store(time.Now().UnixMilli())
	}
	return partitionOf(leader).Bounds(), afterRead(leader, nil)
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
	if err := leader.ReadIndex(ctx); err != nil {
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
		return nil, errcode.New(errcode.Invalid, "the coordinators are 0 to %d, not %d", metadata.CoordinatorCount-1, n)
	}
	return s.exportOffsets(ctx, metadata.PartitionGroup(metadata.CoordinatorsID, request.GetCoordinator()), request)
}

func exportOffsetsHere(ctx context.Context, leader *replication.Leader, request *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	response, err := coordinatorOf(leader).ExportOffsets(ctx, leader.History(), request.GetPosition())
	return response, afterRead(leader, err)
}
