package coordinator

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Offsets stores and reports where consumer groups will resume.
type Offsets struct {
	*env
	transactions *Transactions
}

// CommitOffsets stores where a group will resume.
func (s *Offsets) CommitOffsets(ctx context.Context, request *api.CommitOffsetsRequest) (*api.CommitOffsetsResponse, error) {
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
		err = s.cancelRemovals(ctx, request.GetGroup(), offsets)
	}
	return &api.CommitOffsetsResponse{}, err
}

// enlistOffsets makes a group's coordinator a participant of the request's transaction.
func (s *Offsets) enlistOffsets(ctx context.Context, request *api.CommitOffsetsRequest) (*statepb.TransactionRef, error) {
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
	return ref, s.transactions.Enlist(ctx, ref, at.Ref())
}

// SeekGroup sets a group's offsets, and returns what they were.
func (s *Offsets) SeekGroup(ctx context.Context, request *api.SeekGroupRequest) (*api.SeekGroupResponse, error) {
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
	if err := s.cancelRemovals(ctx, request.GetGroup(), offsets); err != nil {
		return nil, err
	}
	sought := make(map[metadata.PartitionID]bool)
	for _, o := range offsets {
		sought[metadata.IDOf(o)] = true
	}
	previous := slices.DeleteFunc(result.GetGroup().GetOffsets(), func(old *statepb.Offset) bool { return !sought[metadata.IDOf(old)] })
	named, _, err := s.namedOffsets(ctx, previous)
	return &api.SeekGroupResponse{Previous: named}, err
}

// FetchOffsets returns a group's committed offsets.
func (s *Offsets) FetchOffsets(ctx context.Context, request *api.FetchOffsetsRequest) (*api.FetchOffsetsResponse, error) {
	topics, named := slices.Clone(request.GetTopics()), map[metadata.TopicPartition]bool{}
	for _, p := range request.GetPartitions() {
		topics, named[metadata.TopicPartition{Topic: p.GetTopic(), Partition: p.GetPartition()}] = append(topics, p.GetTopic()), true
	}
	state, err := s.readGroup(ctx, request.GetStable(), func() (*statepb.GroupState, error) {
		result, err := s.queryGroup(ctx, request.GetGroup(), groupQuery(request.GetGroup(), slices.Compact(slices.Sorted(slices.Values(topics)))...))
		return result.GetGroup(), err
	})
	if err != nil {
		return nil, err
	}
	sortedTopics := slices.Sorted(slices.Values(request.GetTopics()))
	wanted := func(stored []*statepb.Offset) ([]*api.GroupOffset, error) {
		offsets, _, err := s.namedOffsets(ctx, stored)
		return slices.DeleteFunc(offsets, func(o *api.GroupOffset) bool {
			_, listed := slices.BinarySearch(sortedTopics, o.GetTopic())
			return (len(sortedTopics) > 0 && !listed) ||
				(len(named) > 0 && !named[metadata.TopicPartition{Topic: o.GetTopic(), Partition: o.GetPartition()}])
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

// readGroup returns a state that holds the offsets of every transaction that was committed before the call.
// Its producer may have heard so before the marker reached the group. Such a marker is written here, so
// that an open transaction delays nobody. A stable caller waits for transactions by itself.
func (s *Offsets) readGroup(ctx context.Context, stable bool, read func() (*statepb.GroupState, error)) (*statepb.GroupState, error) {
	state, err := read()
	if err != nil || stable || len(state.GetStaged()) == 0 {
		return state, err
	}
	at, err := s.coordinatorFor(ctx, "group name", state.GetName())
	if err != nil {
		return nil, err
	}
	// Staged offsets do not name their transactional id, so any coordinator may hold it.
	busy := map[int64]*statepb.TransactionState{}
	unanswered := s.eachTransaction(ctx, func(_ int32, t *statepb.TransactionState) {
		busy[t.GetCurrent().GetProducerId()], busy[t.GetLast().GetTransaction().GetProducerId()] = t, t
	})
	self := at.Ref()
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

const committedTimeout = 2 * time.Second

// Committed returns offsets that hold every commit acknowledged before the call. Where an open transaction would move one back, it has the lower.
func (s *Offsets) Committed(ctx context.Context, group string) (map[metadata.PartitionID]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, committedTimeout)
	defer cancel()
	result, err := s.queryGroup(ctx, group, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_OffsetsOf{OffsetsOf: group}})
	if err != nil {
		return nil, err
	}
	offsets := map[metadata.PartitionID]int64{}
	for _, o := range result.GetGroup().GetOffsets() {
		offsets[metadata.IDOf(o)] = o.GetOffset()
	}
	return offsets, nil
}
