package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// ListGroups returns the name of every group, and its summary if that is asked for.
// It fails if a coordinator does not answer.
func (s *Lag) ListGroups(ctx context.Context, request *api.ListGroupsRequest) (*api.ListGroupsResponse, error) {
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return nil, err
	}
	coordinators := view.Coordinators()
	names := make([][]string, len(coordinators.GetPartitions()))
	lags := make([][]*groupLag, len(names))
	err = forward.FanOut(len(names), func(i int) (err error) {
		names[i], lags[i], err = s.groupsOf(ctx, coordinators.GroupID(int32(i)), request.GetSummarize())
		return err
	})
	response := &api.ListGroupsResponse{Groups: slices.Concat(names...)}
	slices.Sort(response.Groups)
	if err == nil {
		response.Summaries = s.summarize(ctx, slices.Concat(lags...))
	}
	return response, err
}

// groupsOf lists one coordinator's groups, and with states begins to describe each.
func (s *Lag) groupsOf(ctx context.Context, raftGroup string, states bool) (names []string, lags []*groupLag, _ error) {
	query := &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}}
	if states {
		query.StatesAfter = new("")
	}
	for {
		page, err := s.queryCoordinator(ctx, raftGroup, query)
		if err != nil {
			return nil, nil, err
		}
		names = append(names, page.GetGroups()...)
		for _, state := range page.GetStates() {
			v, err := s.beginLag(ctx, reportOf(state.GetName(), state, page))
			if err != nil {
				return nil, nil, err
			}
			lags = append(lags, v)
		}
		if !page.GetMore() {
			return names, lags, nil
		}
		query.StatesAfter = new(names[len(names)-1])
	}
}

// summarize asks each partition once, however many groups read it, and lays out one group at a time.
// The groups' offsets were read first, so none is past an end that is merely out of date.
func (s *Lag) summarize(ctx context.Context, lags []*groupLag) (summaries []*api.GroupSummary) {
	asking, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	shared := map[metadata.PartitionID]*partitionLag{}
	var partitions []*partitionLag
	for _, v := range lags {
		for _, topic := range v.topics {
			// A topic may have grown between two groups' descriptions, so it is known only if its last partition is.
			for i := int32(len(topic.GetPartitions())) - 1; i >= 0 && shared[metadata.PartitionID{TopicID: topic.GetId(), Partition: i}] == nil; i-- {
				p := &partitionLag{row: &api.GroupPartition{Partition: i}, topic: topic}
				shared[metadata.PartitionID{TopicID: topic.GetId(), Partition: i}], partitions = p, append(partitions, p)
			}
		}
	}
	s.measure(asking, s.led(partitions))
	s.findPipelines(asking, lags...)

	slices.SortFunc(lags, func(a, b *groupLag) int { return cmp.Compare(a.response.GetGroup(), b.response.GetGroup()) })
	for i := 0; i < len(lags) && ctx.Err() == nil; i++ {
		v := lags[i]
		lags[i] = nil // so that its rows can be freed
		v.layOut()
		for _, p := range v.partitions {
			p.flow, p.exposed = shared[metadata.PartitionID{TopicID: p.topic.GetId(), Partition: p.row.GetPartition()}].flow, false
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
