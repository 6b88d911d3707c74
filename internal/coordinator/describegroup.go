package coordinator

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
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
	result, raftGroup, err := s.queryGroup(ctx, group)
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
	claim, _ := s.Host.LeaderOf(raftGroup)
	lag.response.Coordinator = claim.Leader.Node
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
		hasReaders: report.hasReaders(), idle: report.idle(), nowMs: s.Now().UnixMilli(),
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
		member := &api.GroupMember{Id: m.GetId(), StaticId: m.GetStaticId(), ClientName: m.GetClientName()}
		for _, id := range m.GetTopicIds() {
			if topic := view.TopicByID(id); topic != nil {
				member.Topics = append(member.Topics, topic.GetName())
			}
		}
		members = append(members, member)
	}
	for _, m := range state.GetClassic().GetMembers() {
		topics, _ := classic.Topics(state.GetClassic(), m)
		topics = slices.DeleteFunc(topics, func(name string) bool { return view.Topic(name) == nil })
		members = append(members, &api.GroupMember{Id: m.GetId(), StaticId: m.GetStaticId(), ClientName: m.GetClientId(), Topics: topics})
	}
	return members
}
