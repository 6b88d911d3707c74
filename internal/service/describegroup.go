package service

import (
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/classic"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// DescribeGroup returns a group's members, and its lag in every partition of the topics that it reads.
func (s *Service) DescribeGroup(ctx context.Context, request *api.DescribeGroupRequest) (*api.DescribeGroupResponse, error) {
	state, coordinatorID, err := s.queryGroup(ctx, request.GetGroup())
	if err != nil {
		return nil, err
	}
	if state == nil {
		return nil, fault.New(fault.UnknownGroup, "there is no group %q", request.GetGroup())
	}
	// An owned partition is listed even before it has an offset.
	known := slices.Clone(state.GetOffsets())
	owners := map[partitionID]string{}
	for _, o := range state.GetOwnerships() {
		ref := o.GetPartition()
		owners[partitionID{ref.GetTopicId(), ref.GetPartition()}] = o.GetOwner()
		known = append(known, &statepb.Offset{TopicId: ref.GetTopicId(), Partition: ref.GetPartition(), Offset: -1})
	}
	record := state.GetClassic()
	for _, m := range record.GetMembers() {
		for name, partitions := range classic.Owned(record, m) {
			if topic := s.Metadata.View().Topic(name); topic != nil {
				known = append(known, &statepb.Offset{TopicId: topic.GetId(), Offset: -1})
				for _, partition := range partitions {
					owners[partitionID{topic.GetId(), partition}] = m.GetId()
				}
			}
		}
	}
	named, view, err := s.namedOffsets(ctx, known)
	if err != nil {
		return nil, err
	}
	claim, _ := s.Host.Claim(coordinatorID)
	response := &api.DescribeGroupResponse{Group: request.GetGroup(), Coordinator: claim.Leader.Node, Members: describeMembers(view, state)}
	byTopic := map[string][]*api.GroupPartition{}
	for _, o := range named {
		if byTopic[o.GetTopic()] == nil {
			for i := range int32(len(view.Topic(o.GetTopic()).GetPartitions())) {
				byTopic[o.GetTopic()] = append(byTopic[o.GetTopic()],
					&api.GroupPartition{Topic: o.GetTopic(), Partition: i, Committed: -1, Owner: owners[partitionID{o.GetTopicId(), i}]})
			}
			response.Partitions = append(response.Partitions, byTopic[o.GetTopic()]...)
		}
		if partitions := byTopic[o.GetTopic()]; int(o.GetPartition()) < len(partitions) && o.GetOffset() >= 0 {
			partitions[o.GetPartition()].Committed = o.GetOffset()
		}
	}
	s.addLag(ctx, view, response.Partitions)
	return response, nil
}

func (s *Service) addLag(ctx context.Context, view *metadata.View, partitions []*api.GroupPartition) {
	answers := s.offsetsOf(ctx, len(partitions), &api.ListOffsetsRequest{}, func(i int) (*metadata.Topic, int32) {
		return view.Topic(partitions[i].GetTopic()), partitions[i].GetPartition()
	})
	for i, p := range partitions {
		if answers[i].GetError() != nil {
			p.StartOffset, p.EndOffset, p.Lag = -1, -1, -1
			continue
		}
		p.StartOffset, p.EndOffset = answers[i].GetStartOffset(), answers[i].GetEndOffset()
		position := p.GetCommitted()
		if position < 0 {
			position = p.GetStartOffset()
		}
		p.Lag = max(p.GetEndOffset()-position, 0)
	}
}

type partitionID struct {
	topicID   string
	partition int32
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
