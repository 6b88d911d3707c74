package service

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *Service) changeGroup(ctx context.Context, group string, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	at, err := s.coordinatorFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	return s.changeCoordinator(ctx, at.group, command)
}

// queryGroup's result has no group if there is none of that name.
func (s *Service) queryGroup(ctx context.Context, group string, topics ...string) (result *statepb.CoordinatorResult, coordinatorID string, err error) {
	at, err := s.coordinatorFor(ctx, "group name", group)
	if err != nil {
		return nil, "", err
	}
	result, err = s.queryCoordinator(ctx, at.group, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: group}, Topics: topics})
	return result, at.group, err
}

// storedOffsets checks offsets and names their topics by id.
func (s *Service) storedOffsets(ctx context.Context, offsets []*api.GroupOffset) ([]*statepb.Offset, error) {
	if len(offsets) == 0 {
		return nil, errcode.New(errcode.Invalid, "the request holds no offsets")
	}
	stored := make([]*statepb.Offset, len(offsets))
	for i, o := range offsets {
		topic, err := s.topic(ctx, o.GetTopic(), o.GetTopicId(), o.GetPartition())
		if err != nil {
			return nil, err
		}
		if o.GetOffset() < 0 {
			return nil, errcode.New(errcode.Invalid, "offset %d of partition %d of %q is negative", o.GetOffset(), o.GetPartition(), o.GetTopic())
		}
		stored[i] = &statepb.Offset{TopicId: topic.GetId(), Partition: o.GetPartition(), Offset: o.GetOffset(), Grant: o.GetGrant()}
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
			named = append(named, &api.GroupOffset{Topic: topic.GetName(), TopicId: topic.GetId(), Partition: o.GetPartition(), Offset: o.GetOffset(), Grant: o.GetGrant()})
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
	commit := &statepb.CommitOffsets{Group: request.GetGroup(), Offsets: offsets, Rewind: request.GetRewind(), Skip: request.GetSkip()}
	if request.GetTransaction() != nil {
		if commit.Transaction, err = s.enlistOffsets(ctx, request); err != nil {
			return nil, err
		}
	}
	command := &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}}
	if request.GetRewind() {
		command.RequestId = request.GetRequestId()
	}
	if _, err = s.changeGroup(ctx, request.GetGroup(), command); err == nil && request.GetRewind() {
		err = s.settleMoved(ctx, request.GetGroup(), offsets)
	}
	return &api.CommitOffsetsResponse{}, err
}

// enlistOffsets makes a group's coordinator a participant of the request's transaction.
func (s *Service) enlistOffsets(ctx context.Context, request *api.CommitOffsetsRequest) (*statepb.TransactionRef, error) {
	if request.GetRewind() {
		return nil, errcode.New(errcode.Invalid, "a transaction cannot rewind offsets")
	}
	ref, err := transactionRef(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	at, err := s.coordinatorFor(ctx, "group name", request.GetGroup())
	if err != nil {
		return nil, err
	}
	return ref, s.enlist(ctx, ref, &statepb.PartitionRef{TopicId: metadata.CoordinatorsID, Partition: at.number})
}

// SeekGroup sets a group's offsets, and returns what they were.
func (s *Service) SeekGroup(ctx context.Context, request *api.SeekGroupRequest) (*api.SeekGroupResponse, error) {
	offsets, err := s.storedOffsets(ctx, request.GetOffsets())
	if err != nil {
		return nil, err
	}
	result, err := s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{
		RequestId: request.GetRequestId(),
		Kind:      &statepb.CoordinatorCommand_Seek{Seek: &statepb.CommitOffsets{Group: request.GetGroup(), Offsets: offsets}},
	})
	if err != nil {
		return nil, err
	}
	s.Logger.Info("set a group's offsets", "group", request.GetGroup(), "partitions", len(offsets))
	if err := s.settleMoved(ctx, request.GetGroup(), offsets); err != nil {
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
	topics, named := slices.Clone(request.GetTopics()), map[NamedPartition]bool{}
	for _, p := range request.GetPartitions() {
		topics, named[NamedPartition{p.GetTopic(), p.GetPartition()}] = append(topics, p.GetTopic()), true
	}
	read := func() (*statepb.GroupState, error) {
		result, _, err := s.queryGroup(ctx, request.GetGroup(), slices.Compact(slices.Sorted(slices.Values(topics)))...)
		return result.GetGroup(), err
	}
	state, err := read()
	if err == nil && !request.GetStable() {
		state, err = s.withCommittedTransactions(ctx, state, read)
	}
	if err != nil {
		return nil, err
	}
	wanted := func(stored []*statepb.Offset) ([]*api.GroupOffset, error) {
		offsets, _, err := s.namedOffsets(ctx, stored)
		return slices.DeleteFunc(offsets, func(o *api.GroupOffset) bool {
			return (len(request.GetTopics()) > 0 && !slices.Contains(request.GetTopics(), o.GetTopic())) ||
				(len(named) > 0 && !named[NamedPartition{o.GetTopic(), o.GetPartition()}])
		}), err
	}
	for _, staged := range state.GetStaged() {
		if unstable, err := wanted(staged.GetOffsets()); request.GetStable() && (err != nil || len(unstable) > 0) {
			return nil, errcode.New(errcode.Unavailable, "an open transaction holds offsets of group %q", request.GetGroup())
		}
	}
	offsets, err := wanted(state.GetOffsets())
	return &api.FetchOffsetsResponse{Offsets: offsets}, err
}

// withCommittedTransactions returns a state that holds the offsets of every transaction that was
// committed before the given state was read. Its producer may have heard so before the marker
// reached the group. Such a marker is written here, so that an open transaction delays nobody.
func (s *Service) withCommittedTransactions(ctx context.Context, state *statepb.GroupState, read func() (*statepb.GroupState, error)) (*statepb.GroupState, error) {
	if len(state.GetStaged()) == 0 {
		return state, nil
	}
	at, err := s.coordinatorFor(ctx, "group name", state.GetName())
	if err != nil {
		return nil, err
	}
	// Staged offsets do not name their transactional id, so any coordinator may hold it.
	busy := map[int64]*statepb.TransactionState{}
	unanswered := s.queryAll(ctx, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}},
		func(_ int32, result *statepb.CoordinatorResult) {
			for _, t := range result.GetTransactions() {
				busy[t.GetCurrent().GetProducerId()], busy[t.GetLast().GetTransaction().GetProducerId()] = t, t
			}
		})
	self := &statepb.PartitionRef{TopicId: metadata.CoordinatorsID, Partition: at.number}
	for _, staged := range state.GetStaged() {
		t := busy[staged.GetProducerId()]
		if t == nil && unanswered != nil {
			return nil, errcode.New(errcode.Unavailable, "a transaction holds offsets of group %q, and may have committed: %v", state.GetName(), unanswered)
		}
		if last := t.GetLast(); last.GetCommitted() && slices.ContainsFunc(last.GetUnmarked(), func(p *statepb.PartitionRef) bool { return proto.Equal(p, self) }) {
			if err := s.writeMarker(ctx, self, last); err != nil {
				return nil, errcode.New(errcode.Unavailable, "a committed transaction's offsets have yet to reach group %q: %v", state.GetName(), err)
			}
		}
	}
	return read()
}

// DeleteGroup forgets a group's offsets, unless a topic protects it. The refusal names no topic that is hidden from the caller.
func (s *Service) DeleteGroup(ctx context.Context, request *api.DeleteGroupRequest, hidden func(topic string) bool) (*api.DeleteGroupResponse, error) {
	command, err := s.deletion(ctx, request.GetGroup(), hidden)
	if err != nil {
		return nil, err
	}
	command.RequestId = request.GetRequestId()
	if _, err = s.changeGroup(ctx, request.GetGroup(), command); err == nil {
		s.Logger.Info("deleted a group", "group", request.GetGroup())
	}
	return &api.DeleteGroupResponse{}, err
}
