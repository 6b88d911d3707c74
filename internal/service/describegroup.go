package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// DescribeGroup returns a group's lag in every partition of the topics that it reads.
func (s *Service) DescribeGroup(ctx context.Context, request *api.DescribeGroupRequest) (*api.DescribeGroupResponse, error) {
	state, coordinatorID, err := s.queryGroup(ctx, request.GetGroup())
	if err != nil {
		return nil, err
	}
	if state == nil {
		return nil, fault.New(fault.UnknownGroup, "there is no group %q", request.GetGroup())
	}
	committed, view, err := s.namedOffsets(ctx, state.GetOffsets())
	if err != nil {
		return nil, err
	}
	claim, _ := s.Host.Claim(coordinatorID)
	response := &api.DescribeGroupResponse{Group: request.GetGroup(), Coordinator: claim.Leader.Node}
	first := map[string]int{} // where each topic's partitions begin in the response
	for _, o := range committed {
		if _, listed := first[o.GetTopic()]; !listed {
			first[o.GetTopic()] = len(response.Partitions)
			for i := range view.Topic(o.GetTopic()).GetPartitions() {
				response.Partitions = append(response.Partitions, &api.GroupPartition{Topic: o.GetTopic(), Partition: int32(i), Committed: -1})
			}
		}
		if int(o.GetPartition()) < len(view.Topic(o.GetTopic()).GetPartitions()) {
			response.Partitions[first[o.GetTopic()]+int(o.GetPartition())].Committed = o.GetOffset()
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
