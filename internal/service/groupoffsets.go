package service

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

const maxIDBytes = 255

func coordinatorOf(leader *replication.Leader) *coordinator.Machine {
	return leader.Machine().(*coordinator.Machine)
}

func commitCoordinator(ctx context.Context, leader *replication.Leader, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	command.TimeMs = leader.Now().UnixMilli()
	return replication.Commit[*statepb.CoordinatorResult](ctx, leader, command, nil)
}

func queryCoordinator(ctx context.Context, leader *replication.Leader, query *statepb.CoordinatorQuery) (*statepb.CoordinatorResult, error) {
	if err := leader.Confirm(ctx); err != nil {
		return nil, err
	}
	result := coordinatorOf(leader).Query(query)
	return result, afterRead(leader, nil)
}

// coordinatorFor returns the Raft group that holds a consumer group.
func (s *Service) coordinatorFor(ctx context.Context, what, name string) (string, error) {
	if name == "" || len(name) > maxIDBytes {
		return "", fault.New(fault.Invalid, "a %s has 1 to %d bytes, not %d", what, maxIDBytes, len(name))
	}
	view := s.Metadata.View()
	if view.Index() == 0 {
		var err error
		if view, err = s.Sync(ctx); err != nil {
			return "", err
		}
	}
	coordinators := view.Coordinators()
	return coordinators.GroupID(coordinator.Of(name, len(coordinators.GetPartitions()))), nil
}

func (s *Service) changeGroup(ctx context.Context, group string, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	id, err := s.coordinatorFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	return s.changeCoordinator(ctx, id, command)
}

func (s *Service) queryGroup(ctx context.Context, group string) (state *statepb.GroupState, coordinatorID string, err error) {
	if coordinatorID, err = s.coordinatorFor(ctx, "group name", group); err != nil {
		return nil, "", err
	}
	result, err := s.queryCoordinator(ctx, coordinatorID, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: group}})
	return result.GetGroup(), coordinatorID, err
}

// storedOffsets checks offsets and names their topics by id.
func (s *Service) storedOffsets(ctx context.Context, offsets []*api.GroupOffset) ([]*statepb.Offset, error) {
	if len(offsets) == 0 {
		return nil, fault.New(fault.Invalid, "the request holds no offsets")
	}
	stored := make([]*statepb.Offset, len(offsets))
	for i, o := range offsets {
		topic, err := s.topic(ctx, o.GetTopic(), o.GetTopicId(), o.GetPartition())
		if err != nil {
			return nil, err
		}
		if o.GetOffset() < 0 {
			return nil, fault.New(fault.Invalid, "offset %d of partition %d of %q is negative", o.GetOffset(), o.GetPartition(), o.GetTopic())
		}
		stored[i] = &statepb.Offset{TopicId: topic.GetId(), Partition: o.GetPartition(), Offset: o.GetOffset()}
	}
	return stored, nil
}

// namedOffsets is the reverse of storedOffsets. It leaves out deleted topics.
func (s *Service) namedOffsets(ctx context.Context, stored []*statepb.Offset) ([]*api.GroupOffset, *metadata.View, error) {
	view := s.Metadata.View()
	// Leaving out a topic that this node has not heard of would send its reader back to the start.
	if slices.ContainsFunc(stored, func(o *statepb.Offset) bool {
		return view.TopicByID(o.GetTopicId()) == nil && !view.Deleted(o.GetTopicId())
	}) {
		var err error
		if view, err = s.Sync(ctx); err != nil {
			return nil, nil, err
		}
	}
	var named []*api.GroupOffset
	for _, o := range stored {
		if topic := view.TopicByID(o.GetTopicId()); topic != nil {
			named = append(named, &api.GroupOffset{Topic: topic.GetName(), TopicId: topic.GetId(), Partition: o.GetPartition(), Offset: o.GetOffset()})
		}
	}
	slices.SortStableFunc(named, func(a, b *api.GroupOffset) int { return cmp.Compare(a.GetTopic(), b.GetTopic()) })
	return named, view, nil
}

// CommitOffsets stores where a group will resume.
func (s *Service) CommitOffsets(ctx context.Context, request *api.CommitOffsetsRequest) (*api.CommitOffsetsResponse, error) {
	offsets, err := s.storedOffsets(ctx, request.GetOffsets())
	if err != nil {
		return nil, err
	}
	_, err = s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{
		Kind: &statepb.CoordinatorCommand_Commit{Commit: &statepb.SetOffsets{Group: request.GetGroup(), Offsets: offsets}},
	})
	return &api.CommitOffsetsResponse{}, err
}

// SeekGroup sets a group's offsets, and returns what they were.
func (s *Service) SeekGroup(ctx context.Context, request *api.SeekGroupRequest) (*api.SeekGroupResponse, error) {
	offsets, err := s.storedOffsets(ctx, request.GetOffsets())
	if err != nil {
		return nil, err
	}
	result, err := s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{
		Kind: &statepb.CoordinatorCommand_Seek{Seek: &statepb.SetOffsets{Group: request.GetGroup(), Offsets: offsets}},
	})
	if err != nil {
		return nil, err
	}
	previous := slices.DeleteFunc(result.GetGroup().GetOffsets(), func(old *statepb.Offset) bool {
		return !slices.ContainsFunc(offsets, func(o *statepb.Offset) bool {
			return o.GetTopicId() == old.GetTopicId() && o.GetPartition() == old.GetPartition()
		})
	})
	named, _, err := s.namedOffsets(ctx, previous)
	return &api.SeekGroupResponse{Previous: named}, err
}

// FetchOffsets returns a group's committed offsets.
func (s *Service) FetchOffsets(ctx context.Context, request *api.FetchOffsetsRequest) (*api.FetchOffsetsResponse, error) {
	state, _, err := s.queryGroup(ctx, request.GetGroup())
	if err != nil {
		return nil, err
	}
	offsets, _, err := s.namedOffsets(ctx, state.GetOffsets())
	if topics := request.GetTopics(); len(topics) > 0 {
		offsets = slices.DeleteFunc(offsets, func(o *api.GroupOffset) bool { return !slices.Contains(topics, o.GetTopic()) })
	}
	return &api.FetchOffsetsResponse{Offsets: offsets}, err
}

// DeleteGroup forgets a group's offsets.
func (s *Service) DeleteGroup(ctx context.Context, request *api.DeleteGroupRequest) (*api.DeleteGroupResponse, error) {
	_, err := s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{
		Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: request.GetGroup()},
	})
	return &api.DeleteGroupResponse{}, err
}

// queryAll puts a query to every coordinator. Collect is called for one result at a time.
func (s *Service) queryAll(ctx context.Context, query *statepb.CoordinatorQuery, collect func(*statepb.CoordinatorResult)) error {
	view, err := s.recentView(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	coordinators := view.Coordinators()
	return inParallel(len(coordinators.GetPartitions()), func(i int) error {
		result, err := s.queryCoordinator(ctx, coordinators.GroupID(int32(i)), query)
		mu.Lock()
		defer mu.Unlock()
		collect(result)
		return err
	})
}

// ListGroups returns the name of every group.
func (s *Service) ListGroups(ctx context.Context, _ *api.ListGroupsRequest) (*api.ListGroupsResponse, error) {
	var groups []string
	err := s.queryAll(ctx, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListGroups{ListGroups: true}},
		func(result *statepb.CoordinatorResult) { groups = append(groups, result.GetGroups()...) })
	slices.Sort(groups)
	return &api.ListGroupsResponse{Groups: groups}, err
}
