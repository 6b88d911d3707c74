package coordinator

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// groupLag is the description of a group while its partitions are being measured.
type groupLag struct {
	response  *api.DescribeGroupResponse
	topics    []*metadata.Topic
	committed map[metadata.PartitionID]int64
	owners    map[metadata.PartitionID]string
	rates     map[metadata.PartitionID]float64
	nowMs     int64
	progress  groupProgress
	// partitions is empty until layOut.
	partitions []*partitionLag
}

// layOut makes a row for every partition of the group's topics.
func (v *groupLag) layOut() {
	for _, topic := range v.topics {
		exposed := topic.Expires(v.nowMs) && !slices.Contains(topic.Protected, v.response.GetGroup())
		for _, id := range metadata.PartitionsOf(topic) {
			row := &api.GroupPartition{Topic: topic.GetName(), Partition: id.Partition, Committed: -1, Owner: v.owners[id]}
			if offset, ok := v.committed[id]; ok {
				row.Committed = offset
			}
			v.response.Partitions = append(v.response.Partitions, row)
			v.partitions = append(v.partitions, &partitionLag{row: row, topic: topic, exposed: exposed, processRate: v.rates[id]})
		}
	}
}

type partitionLag struct {
	row   *api.GroupPartition
	topic *metadata.Topic
	// exposed means that retention can take what the group has not read.
	exposed     bool
	processRate float64
	// flow is nil unless the partition's leader has answered.
	flow *statepb.Flow
}

func (s *Lag) measure(ctx context.Context, partitions []*partitionLag) {
	_ = forward.FanOut(len(partitions), func(i int) error {
		p, query := partitions[i], new(statepb.FlowQuery)
		if p.exposed {
			query.Position = new(p.row.GetCommitted())
		}
		if flow, err := s.Partitions.Reads.Flow(ctx, metadata.PartitionID{TopicID: p.topic.GetId(), Partition: p.row.GetPartition()}, query); err == nil {
			p.flow = flow
		}
		return ctx.Err()
	})
}

// led leaves out the partitions without a leader, for a caller whose wait for an election would use up the time of the others.
func (s *Lag) led(partitions []*partitionLag) []*partitionLag {
	return slices.DeleteFunc(slices.Clone(partitions), func(p *partitionLag) bool {
		_, led := s.Host.LeaderOf(p.topic.GroupID(p.row.GetPartition()))
		return !led
	})
}

func (v *groupLag) finish() *api.DescribeGroupResponse {
	pace := &api.GroupPace{WindowMs: coordstate.WindowMs}
	progress := v.progress
	overtaken := never
	for _, p := range v.partitions {
		row := p.row
		if p.flow == nil {
			row.StartOffset, row.EndOffset, row.Lag, progress.partial = -1, -1, -1, true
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
		progress.lag += row.GetLag()
		progress.outOfRange = progress.outOfRange || position < row.GetStartOffset() || position > row.GetEndOffset()
		pace.IngestRate += p.flow.GetRecordsPerSecond()
		pace.ProcessRate += p.processRate
		if p.exposed && position < row.GetStartOffset() {
			overtaken = 0
		}
		overtaken = min(overtaken, overtakenSeconds(p.topic.Settings, p.flow, row.GetLag(), progress.expected(p.processRate)))
	}
	progress.ingestRate, progress.processRate = pace.GetIngestRate(), pace.GetProcessRate()
	if !progress.partial {
		v.response.Lag = new(progress.lag)
		// Members share their time among partitions, so catching up is a matter of the totals.
		if seconds := catchUpSeconds(progress.lag, progress.ingestRate, progress.expected(progress.processRate)); seconds != never {
			pace.CatchUpSeconds = &seconds
		}
	}
	if overtaken != never {
		pace.OvertakenSeconds = &overtaken
	}
	v.response.State, v.response.Pace = progress.state(), pace
	return v.response
}

// DescribeCoordinated describes the groups whose coordinators this node leads, so that across a cluster
// each is described once. It looks at no more than maxPartitions, and counts the groups that it leaves out.
func (s *Lag) DescribeCoordinated(ctx context.Context, maxPartitions int) (groups []*api.DescribeGroupResponse, omitted int) {
	view := s.Metadata.View()
	var lags []*groupLag
	var led []*partitionLag
	for number, r := range s.leading(view) {
		if r == nil {
			continue
		}
		listed, err := r.query(ctx, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}})
		if err != nil {
			continue // another node may lead it by now
		}
		names := listed.GetGroups()
		for name := range view.ProtectedGroups() {
			if int(coordinatorOf(view, name).Partition) == number {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if maxPartitions <= 0 || ctx.Err() != nil {
				omitted++
				continue
			}
			result := r.leader.Applied().Query(groupQuery(name))
			result.TimeMs = listed.GetTimeMs()
			v, err := s.beginLag(ctx, reportOf(name, result.GetGroup(), result))
			if err == nil {
				v.layOut()
			}
			if err != nil || len(v.partitions) > maxPartitions {
				omitted++
				continue
			}
			lags, maxPartitions = append(lags, v), maxPartitions-max(len(v.partitions), 1)
			led = append(led, s.led(v.partitions)...)
		}
	}
	s.measure(ctx, led)
	s.findPipelines(ctx, lags...)
	for _, v := range lags {
		groups = append(groups, v.finish())
	}
	return groups, omitted
}
