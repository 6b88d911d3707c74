package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// Lag describes consumer groups, by joining their offsets with the ends of the partitions that they read.
type Lag struct{ *env }

// DescribeGroup returns a group's members, its pace, and its lag in every partition of the topics
// that it reads or that protect it. A protected group is described even before it has joined.
func (s *Lag) DescribeGroup(ctx context.Context, request *api.DescribeGroupRequest) (*api.DescribeGroupResponse, error) {
	group := request.GetGroup()
	result, err := s.queryGroup(ctx, group, groupQuery(group))
	if err != nil {
		return nil, err
	}
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return nil, err
	}
	if result.GetGroup() == nil && len(view.Protecting(group)) == 0 {
		return nil, errcode.New(errcode.UnknownGroup, "there is no group %q", group)
	}
	lag, err := s.beginLag(ctx, reportOf(group, result.GetGroup(), result))
	if err != nil {
		return nil, err
	}
	info, _ := s.Host.LeaderOf(coordinatorOf(view, group).RaftGroup())
	lag.response.Coordinator = info.Leader.Node
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	lag.layOut()
	s.measure(ctx, lag.partitions)
	s.findPipelines(ctx, lag)
	return lag.finish(), nil
}

// groupReport is what a coordinator says of a group, at nowMs on its own clock.
type groupReport struct {
	name string
	// state is nil for a protected group that has yet to join.
	state               *statepb.GroupState
	nowMs, loneCommitMs int64
}

func reportOf(name string, state *statepb.GroupState, result *statepb.CoordinatorResult) groupReport {
	return groupReport{name, state, result.GetTimeMs(), result.GetLoneCommitMs()[name]}
}

// beginLag describes a group as far as its coordinator can.
func (s *Lag) beginLag(ctx context.Context, report groupReport) (*groupLag, error) {
	group, state := report.name, report.state
	// An owned partition is listed even before it has an offset.
	known := slices.Clone(state.GetOffsets())
	owners := map[metadata.PartitionID]string{}
	for _, o := range state.GetOwnerships() {
		ref := o.GetPartition()
		owners[metadata.IDOf(ref)] = o.GetOwner()
		known = append(known, &statepb.Offset{TopicId: ref.GetTopicId(), Partition: ref.GetPartition(), Offset: -1})
	}
	record := state.GetClassic()
	for _, m := range record.GetMembers() {
		for name, partitions := range classic.Owned(record, m) {
			if topic := s.Metadata.View().Topic(name); topic != nil {
				known = append(known, &statepb.Offset{TopicId: topic.GetId(), Offset: -1})
				for _, partition := range partitions {
					owners[metadata.PartitionID{TopicID: topic.GetId(), Partition: partition}] = m.GetId()
				}
			}
		}
	}
	for _, topic := range state.GetConsumers().GetTopics() {
		known = append(known, &statepb.Offset{TopicId: topic.GetId(), Offset: -1})
	}
	for _, m := range state.GetConsumers().GetMembers() {
		for key := range consumer.Held(m) {
			owners[key] = m.GetId()
		}
	}
	response := &api.DescribeGroupResponse{Group: group}
	for _, topic := range s.Metadata.View().Protecting(group) {
		known = append(known, &statepb.Offset{TopicId: topic.GetId(), Offset: -1})
		response.ProtectedBy = append(response.ProtectedBy, topic.GetName())
	}
	named, view, err := s.namedOffsets(ctx, known)
	if err != nil {
		return nil, err
	}
	response.Members = describeMembers(view, state)
	v := &groupLag{
		response: response, owners: owners, committed: map[metadata.PartitionID]int64{}, rates: map[metadata.PartitionID]float64{},
		progress: groupProgress{hasReaders: report.hasReaders(), idle: report.idle()}, nowMs: s.Now().UnixMilli(),
	}
	for _, pace := range state.GetPaces() {
		v.rates[metadata.IDOf(pace.GetPartition())] = coordstate.Rate(pace, report.nowMs)
	}
	for _, o := range named {
		v.topics = append(v.topics, view.Topic(o.GetTopic()))
		if o.GetOffset() >= 0 {
			v.committed[metadata.IDOf(o)] = o.GetOffset()
		}
	}
	v.topics = slices.Compact(v.topics) // the offsets are sorted by topic
	return v, nil
}

func describeMembers(view *metadata.View, state *statepb.GroupState) (members []*api.GroupMember) {
	for _, m := range state.GetMembers() {
		member := &api.GroupMember{Id: m.GetId(), StaticId: m.GetStaticId(), ClientName: m.GetClientName(), Protocol: api.GroupProtocol_GROUP_PROTOCOL_GRPC}
		for _, id := range m.GetTopicIds() {
			if topic := view.TopicByID(id); topic != nil {
				member.Topics = append(member.Topics, topic.GetName())
			}
		}
		members = append(members, member)
	}
	existing := func(topics []string) []string {
		return slices.DeleteFunc(topics, func(name string) bool { return view.Topic(name) == nil })
	}
	for _, m := range state.GetClassic().GetMembers() {
		topics, _ := classic.Topics(state.GetClassic(), m)
		members = append(members, &api.GroupMember{
			Id: m.GetId(), StaticId: m.GetStaticId(), ClientName: m.GetClientId(), Topics: existing(topics), Protocol: api.GroupProtocol_GROUP_PROTOCOL_CLASSIC,
		})
	}
	for _, m := range state.GetConsumers().GetMembers() {
		profile, protocol := m.GetProfile(), api.GroupProtocol_GROUP_PROTOCOL_CONSUMER
		if consumer.IsClassic(profile) {
			protocol = api.GroupProtocol_GROUP_PROTOCOL_CLASSIC
		}
		members = append(members, &api.GroupMember{
			Id: m.GetId(), StaticId: profile.GetStaticId(), ClientName: profile.GetClientId(), Topics: existing(consumer.Topics(profile)), Protocol: protocol,
		})
	}
	return members
}

// ListGroups returns the name of every group, and its summary if that is asked for.
// It fails if a coordinator does not answer.
func (s *Lag) ListGroups(ctx context.Context, request *api.ListGroupsRequest) (*api.ListGroupsResponse, error) {
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return nil, err
	}
	coordinators := metadata.PartitionsOf(view.Coordinators())
	names := make([][]string, len(coordinators))
	lags := make([][]*groupLag, len(names))
	err = forward.FanOut(len(names), func(i int) (err error) {
		names[i], lags[i], err = s.groupsOf(ctx, coordinators[i].RaftGroup(), request.GetSummarize())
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
