package coordinator

import (
	"cmp"
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// group returns a group's state, or nil if there is no such group.
func (r *runtime) group(ctx context.Context, group string) (*statepb.GroupState, error) {
	result, err := r.query(ctx, groupQuery(group))
	return result.GetGroup(), err
}

// eachLed visits the coordinators that this node leads. A client asks every broker, so it fails while any coordinator has no leader.
func (s *env) eachLed(ctx context.Context, visit func(*runtime) error) error {
	view := s.Metadata.View()
	if view.Index() == 0 {
		return metadata.NotReceived(s.Self.Node)
	}
	for i, at := range metadata.PartitionsOf(view.Coordinators()) {
		info, ok := s.Host.LeaderOf(at.RaftGroup())
		if !ok {
			return errcode.New(errcode.Unavailable, "coordinator %d has no leader", i)
		} else if info.Leader != s.Self {
			continue
		}
		r, err := s.terms.Leader(ctx, at.RaftGroup())
		if err == nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// LocalGroups returns the groups of the coordinators that this node leads. It fails while any coordinator has no leader.
func (s *Groups) LocalGroups(ctx context.Context) (groups []coordstate.Summary, err error) {
	err = s.eachLed(ctx, func(r *runtime) error {
		return r.leader.Read(ctx, func(state *coordstate.Machine) error {
			groups = append(groups, state.Summaries()...)
			return nil
		})
	})
	return groups, err
}

// DescribeClassic returns a classic group, or one of gRPC's as if it were. It returns nil for any other name.
func (s *Groups) DescribeClassic(ctx context.Context, group string) (*statepb.ClassicGroup, error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	state, err := r.group(ctx, group)
	if err != nil || state == nil || state.GetConsumers() != nil {
		return nil, err
	}
	return s.asClassic(state), nil
}

func (s *env) asClassic(state *statepb.GroupState) *statepb.ClassicGroup {
	if len(state.GetMembers()) == 0 {
		return cmp.Or(state.GetClassic(), &statepb.ClassicGroup{})
	}
	view, owned := s.Metadata.View(), map[string]map[string][]int32{}
	for _, m := range state.GetMembers() {
		owned[m.GetId()] = map[string][]int32{}
	}
	for _, o := range state.GetOwnerships() {
		if topic, byTopic := view.TopicByID(o.GetPartition().GetTopicId()), owned[o.GetOwner()]; topic != nil && byTopic != nil {
			byTopic[topic.GetName()] = append(byTopic[topic.GetName()], o.GetPartition().GetPartition())
		}
	}
	record := &statepb.ClassicGroup{Phase: classic.Stable, ProtocolType: classic.ConsumerType, Protocol: "millpond"}
	for _, m := range describeMembers(view, state) {
		metadata, assignment := classic.AsConsumer(m.GetTopics(), owned[m.GetId()])
		record.Members = append(record.Members, &statepb.ClassicMember{
			Id: m.GetId(), StaticId: m.GetStaticId(), ClientId: m.GetClientName(), Assignment: assignment,
			Protocols: []*statepb.ClassicProtocol{{Name: record.GetProtocol(), Metadata: metadata}},
		})
	}
	return record
}
