package service

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// survey is the description of a group while its partitions are being measured.
type survey struct {
	response   *api.DescribeGroupResponse
	partitions []*surveyed
}

type surveyed struct {
	row   *api.GroupPartition
	topic *metadata.Topic
	// exposed means that retention can take what the group has not read.
	exposed     bool
	processRate float64
	// flow is nil unless the partition's leader has answered.
	flow *statepb.Flow
}

func (s *Service) measure(ctx context.Context, partitions []*surveyed) {
	_ = inParallel(len(partitions), func(i int) error {
		p, query := partitions[i], new(statepb.FlowQuery)
		if p.exposed {
			query.Position = new(p.row.GetCommitted())
		}
		if flow, err := s.flow(ctx, p.topic.GroupID(p.row.GetPartition()), query); err == nil {
			p.flow = flow
		}
		return ctx.Err()
	})
}

func (v *survey) finish() *api.DescribeGroupResponse {
	pace := &api.GroupPace{WindowMs: coordinator.WindowMs}
	var lag int64
	complete, overtaken := true, never
	for _, p := range v.partitions {
		row := p.row
		if p.flow == nil {
			row.StartOffset, row.EndOffset, row.Lag, complete = -1, -1, -1, false
			continue
		}
		row.StartOffset, row.EndOffset = p.flow.GetStartOffset(), p.flow.GetEndOffset()
		position := row.GetCommitted()
		if position < 0 {
			position = row.GetStartOffset()
		}
		row.Lag = max(row.GetEndOffset()-position, 0)
		lag += row.GetLag()
		pace.IngestRate += p.flow.GetRecordsPerSecond()
		pace.ProcessRate += p.processRate
		if p.exposed && position < row.GetStartOffset() {
			overtaken = 0
		}
		overtaken = min(overtaken, overtakenSeconds(p.topic.Settings, p.flow, row.GetLag(), p.processRate))
	}
	// Members share their time among partitions, so catching up is a matter of the totals.
	if seconds := catchUpSeconds(lag, pace.GetIngestRate(), pace.GetProcessRate()); complete && seconds != never {
		pace.CatchUpSeconds = &seconds
	}
	if overtaken != never {
		pace.OvertakenSeconds = &overtaken
	}
	v.response.Pace = pace
	return v.response
}

// DescribeCoordinated describes the groups whose coordinators this node leads, so that across a cluster
// each is described once. It looks at no more than maxPartitions, and counts the groups that it leaves out.
func (s *Service) DescribeCoordinated(ctx context.Context, maxPartitions int) (groups []*api.DescribeGroupResponse, omitted int) {
	view := s.Metadata.View()
	count := len(view.Coordinators().GetPartitions())
	var surveys []*survey
	var led []*surveyed
	for number := range count {
		leader := s.leading(view.Coordinators(), number)
		if leader == nil {
			continue
		}
		listed, err := queryCoordinator(ctx, leader, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}})
		if err != nil {
			continue // another node may lead it by now
		}
		names := listed.GetGroups()
		for name := range view.ProtectedGroups() {
			if int(coordinator.Of(name, count)) == number {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if maxPartitions <= 0 || ctx.Err() != nil {
				omitted++
				continue
			}
			state := coordinatorOf(leader).Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: name}}).GetGroup()
			v, err := s.beginSurvey(ctx, name, state, listed.GetTimeMs())
			if err != nil || len(v.partitions) > maxPartitions {
				omitted++
				continue
			}
			surveys, maxPartitions = append(surveys, v), maxPartitions-max(len(v.partitions), 1)
			for _, p := range v.partitions {
				// Waiting for an election would use up the time of the others.
				if _, ok := s.Host.Claim(p.topic.GroupID(p.row.GetPartition())); ok {
					led = append(led, p)
				}
			}
		}
	}
	s.measure(ctx, led)
	for _, v := range surveys {
		groups = append(groups, v.finish())
	}
	return groups, omitted
}
