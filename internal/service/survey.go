package service

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// survey is the description of a group while its partitions are being measured.
type survey struct {
	response  *api.DescribeGroupResponse
	topics    []*metadata.Topic
	committed map[partitionID]int64
	owners    map[partitionID]string
	rates     map[partitionID]float64
	nowMs     int64
	// These are as in groupStanding.
	hasReaders, idle bool
	// partitions is empty until layOut.
	partitions []*surveyed
}

// layOut makes a row for every partition of the group's topics.
func (v *survey) layOut() {
	for _, topic := range v.topics {
		exposed := hasRetention(topic, v.nowMs) && !slices.Contains(topic.Protected, v.response.GetGroup())
		for _, id := range partitionsOf(topic) {
			row := &api.GroupPartition{Topic: topic.GetName(), Partition: id.partition, Committed: -1, Owner: v.owners[id]}
			if offset, ok := v.committed[id]; ok {
				row.Committed = offset
			}
			v.response.Partitions = append(v.response.Partitions, row)
			v.partitions = append(v.partitions, &surveyed{row: row, topic: topic, exposed: exposed, processRate: v.rates[id]})
		}
	}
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

// led leaves out the partitions without a leader, for a caller whose wait for an election would use up the time of the others.
func (s *Service) led(partitions []*surveyed) []*surveyed {
	return slices.DeleteFunc(slices.Clone(partitions), func(p *surveyed) bool {
		_, claimed := s.Host.LeaderOf(p.topic.GroupID(p.row.GetPartition()))
		return !claimed
	})
}

func (v *survey) finish() *api.DescribeGroupResponse {
	pace := &api.GroupPace{WindowMs: coordstate.WindowMs}
	standing := groupStanding{hasReaders: v.hasReaders, idle: v.idle}
	overtaken := never
	for _, p := range v.partitions {
		row := p.row
		if p.flow == nil {
			row.StartOffset, row.EndOffset, row.Lag, standing.partial = -1, -1, -1, true
			continue
		}
		row.StartOffset, row.EndOffset = p.flow.GetStartOffset(), p.flow.GetEndOffset()
		if isElection(v.response.GetGroup(), row.GetTopic()) {
			continue
		}
		position := row.GetCommitted()
		if position < 0 {
			position = row.GetStartOffset()
		}
		row.Lag = max(row.GetEndOffset()-position, 0)
		standing.lag += row.GetLag()
		standing.outOfRange = standing.outOfRange || position < row.GetStartOffset() || position > row.GetEndOffset()
		pace.IngestRate += p.flow.GetRecordsPerSecond()
		pace.ProcessRate += p.processRate
		if p.exposed && position < row.GetStartOffset() {
			overtaken = 0
		}
		overtaken = min(overtaken, overtakenSeconds(p.topic.Settings, p.flow, row.GetLag(), standing.expected(p.processRate)))
	}
	standing.ingestRate, standing.processRate = pace.GetIngestRate(), pace.GetProcessRate()
	if !standing.partial {
		v.response.Lag = new(standing.lag)
		// Members share their time among partitions, so catching up is a matter of the totals.
		if seconds := catchUpSeconds(standing.lag, standing.ingestRate, standing.expected(standing.processRate)); seconds != never {
			pace.CatchUpSeconds = &seconds
		}
	}
	if overtaken != never {
		pace.OvertakenSeconds = &overtaken
	}
	v.response.State, v.response.Pace = standing.state(), pace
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
			if int(coordstate.Of(name, count)) == number {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if maxPartitions <= 0 || ctx.Err() != nil {
				omitted++
				continue
			}
			result := coordinatorOf(leader).Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: name}})
			result.TimeMs = listed.GetTimeMs()
			v, err := s.beginSurvey(ctx, reportOf(name, result.GetGroup(), result))
			if err == nil {
				v.layOut()
			}
			if err != nil || len(v.partitions) > maxPartitions {
				omitted++
				continue
			}
			surveys, maxPartitions = append(surveys, v), maxPartitions-max(len(v.partitions), 1)
			led = append(led, s.led(v.partitions)...)
		}
	}
	s.measure(ctx, led)
	s.findPipelines(ctx, surveys...)
	for _, v := range surveys {
		groups = append(groups, v.finish())
	}
	return groups, omitted
}
