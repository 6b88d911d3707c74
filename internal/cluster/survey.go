package cluster

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// Surveys tells a backup what the cluster holds, and up to what time that is final.
type Surveys struct{ *env }

// Survey begins a round of a backup. The order of its steps matters: whatever bears
// a time up to the settled one is within the metadata and the bounds read after it.
func (s *Surveys) Survey(ctx context.Context, request *api.SurveyRequest) (*api.SurveyResponse, error) {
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

func (s *Surveys) survey(ctx context.Context, request *api.SurveyRequest, atLeastMs int64) (*api.SurveyResponse, error) {
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.SurveyResponse{ClusterId: s.Metadata.ClusterID, Coordinators: int32(len(view.Coordinators().GetPartitions()))}
	if response.SettledMs, response.LatestMs, err = s.coordinators.Backups.TickAll(ctx, view.Coordinators(), atLeastMs); err != nil {
		return nil, err
	}
	if view, err = s.Metadata.Sync(ctx); err != nil {
		return nil, err
	}
	response.MetadataIndex, response.Catalog = view.Index(), view.Catalog()
	for _, d := range view.Deletions() {
		if d.GetMetadataIndex() > request.GetMetadataIndex() && d.GetTopic() != "" {
			response.Deletions = append(response.Deletions, d)
		}
	}
	response.Partitions = s.partitions.Backups.Bounds(ctx, forward.FanOutTimeout, &statepb.BoundsQuery{FollowedMs: request.GetFollowedMs()}, metadata.PartitionsOf(view.Topics()...))
	response.LatestMs = max(response.GetLatestMs(), view.TimeMs())
	for _, b := range response.GetPartitions() {
		response.LatestMs = max(response.GetLatestMs(), b.GetAppendTimeMs(), b.GetTrimmedMs(), b.GetCompactedMs())
	}
	return response, nil
}
