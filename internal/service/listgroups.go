package service

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// ListGroups returns the name of every group, and its summary if that is asked for.
// It fails if a coordinator does not answer.
func (s *Service) ListGroups(ctx context.Context, request *api.ListGroupsRequest) (*api.ListGroupsResponse, error) {
	view, err := s.recentView(ctx)
	if err != nil {
		return nil, err
	}
	coordinators := view.Coordinators()
	names := make([][]string, len(coordinators.GetPartitions()))
	surveys := make([][]*survey, len(names))
	err = inParallel(len(names), func(i int) (err error) {
		names[i], surveys[i], err = s.groupsOf(ctx, coordinators.GroupID(int32(i)), request.GetSummarize())
		return err
	})
	response := &api.ListGroupsResponse{Groups: slices.Concat(names...)}
	slices.Sort(response.Groups)
	if err == nil {
		response.Summaries = s.summarize(ctx, slices.Concat(surveys...))
	}
	return response, err
}

// groupsOf lists one coordinator's groups, and with states begins a survey of each.
func (s *Service) groupsOf(ctx context.Context, coordinatorID string, states bool) (names []string, surveys []*survey, _ error) {
	query := &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}}
	if states {
		query.StatesAfter = new("")
	}
	for {
		page, err := s.queryCoordinator(ctx, coordinatorID, query)
		if err != nil {
			return nil, nil, err
		}
		names = append(names, page.GetGroups()...)
		for _, state := range page.GetStates() {
			v, err := s.beginSurvey(ctx, reportOf(state.GetName(), state, page))
			if err != nil {
				return nil, nil, err
			}
			surveys = append(surveys, v)
		}
		if !page.GetMore() {
			return names, surveys, nil
		}
		query.StatesAfter = new(names[len(names)-1])
	}
}

// summarize asks each partition once, however many groups read it, and lays out one group at a time.
// The groups' offsets were read first, so none is past an end that is merely out of date.
func (s *Service) summarize(ctx context.Context, surveys []*survey) (summaries []*api.GroupSummary) {
	asking, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	shared := map[partitionID]*surveyed{}
	var partitions []*surveyed
	for _, v := range surveys {
		for _, topic := range v.topics {
			// A topic may have grown between two surveys, so it is known only if its last partition is.
			for i := int32(len(topic.GetPartitions())) - 1; i >= 0 && shared[partitionID{topic.GetId(), i}] == nil; i-- {
				p := &surveyed{row: &api.GroupPartition{Partition: i}, topic: topic}
				shared[partitionID{topic.GetId(), i}], partitions = p, append(partitions, p)
			}
		}
	}
	s.measure(asking, s.led(partitions))
	s.findPipelines(asking, surveys...)

	slices.SortFunc(surveys, func(a, b *survey) int { return cmp.Compare(a.response.GetGroup(), b.response.GetGroup()) })
	for i := 0; i < len(surveys) && ctx.Err() == nil; i++ {
		v := surveys[i]
		surveys[i] = nil // so that its rows can be freed
		v.layOut()
		for _, p := range v.partitions {
			p.flow, p.exposed = shared[partitionID{p.topic.GetId(), p.row.GetPartition()}].flow, false
		}
		described := v.finish()
		summary := &api.GroupSummary{
			Group: described.GetGroup(), State: described.GetState(), Members: int32(len(described.GetMembers())), Lag: described.Lag, Pace: described.GetPace(),
		}
		for _, topic := range v.topics {
			summary.Topics = append(summary.Topics, topic.GetName())
		}
		summaries = append(summaries, summary)
	}
	return summaries
}
