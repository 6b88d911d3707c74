package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// coordinatorFor returns the coordinator that holds a consumer group or a transactional id.
func (s *env) coordinatorFor(ctx context.Context, what, name string) (metadata.PartitionID, error) {
	if err := metadata.CheckID(what, name); err != nil {
		return metadata.PartitionID{}, err
	}
	view := s.Metadata.View()
	if view.Index() == 0 {
		var err error
		if view, err = s.Metadata.Sync(ctx); err != nil {
			return metadata.PartitionID{}, err
		}
	}
	return coordinatorOf(view, name), nil
}

func coordinatorOf(view *metadata.View, name string) metadata.PartitionID {
	return metadata.PartitionID{TopicID: metadata.CoordinatorsID, Partition: coordstate.Of(name, len(view.Coordinators().GetPartitions()))}
}

// byName returns a method that takes a group name or a transactional id in place of its coordinator's Raft group.
func byName[Request, Response proto.Message](s *env, what string, method forward.Method[Request, Response]) forward.Method[Request, Response] {
	return func(ctx context.Context, name string, request Request) (none Response, _ error) {
		at, err := s.coordinatorFor(ctx, what, name)
		if err != nil {
			return none, err
		}
		return method(ctx, at.RaftGroup(), request)
	}
}

// groupQuery's result has no group if there is none of that name.
func groupQuery(group string, topics ...string) *statepb.CoordinatorQuery {
	return &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: group}, Topics: topics}
}

// eachTransaction visits those that are open or still ending in any coordinator, one at a time.
func (s *env) eachTransaction(ctx context.Context, visit func(leader int32, state *statepb.TransactionState)) error {
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	coordinators := view.Coordinators()
	return forward.FanOut(len(coordinators.GetPartitions()), func(i int) error {
		raftGroup := coordinators.GroupID(int32(i))
		result, err := s.queryCoordinator(ctx, raftGroup, listTransactions())
		info, _ := s.Host.LeaderOf(raftGroup)
		mu.Lock()
		defer mu.Unlock()
		for _, state := range result.GetTransactions() {
			visit(info.Leader.Node, state)
		}
		return err
	})
}

// ErrBadName is in the error for a group name or transactional id that cannot be stored.
var ErrBadName = errors.New("bad name")

// checkText is needed because Kafka's strings, unlike protobuf's, may hold any bytes.
func checkText(what, text string) error {
	if len(text) > metadata.MaxIDBytes || !utf8.ValidString(text) {
		return errcode.New(errcode.Invalid, "a %s is UTF-8 of at most %d bytes, not %.40q", what, metadata.MaxIDBytes, text)
	}
	return nil
}

// checkMemberID leaves room for an id that the coordinator has made from a client id.
func checkMemberID(id string) error {
	if len(id) > 2*metadata.MaxIDBytes || !utf8.ValidString(id) {
		return errcode.New(errcode.Invalid, "a member id is UTF-8 of at most %d bytes, not %.40q", 2*metadata.MaxIDBytes, id)
	}
	return nil
}

// clipText makes text fit to store, where it is only shown to people.
func clipText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), metadata.MaxIDBytes)], "")
}

func (s *env) kafkaCoordinatorFor(ctx context.Context, what, name string) (metadata.PartitionID, error) {
	if err := cmp.Or(metadata.CheckID(what, name), checkText(what, name)); err != nil {
		return metadata.PartitionID{}, badName{err}
	}
	return s.coordinatorFor(ctx, what, name)
}

type badName struct{ error }

func (b badName) Unwrap() []error { return []error{b.error, ErrBadName} }

// leadFor returns the runtime of the coordinator that holds a name, or errcode.NotLeader.
// Kafka's clients find a coordinator's leader themselves, so their requests are not forwarded.
func (s *env) leadFor(ctx context.Context, what, name string) (*runtime, error) {
	at, err := s.kafkaCoordinatorFor(ctx, what, name)
	if err != nil {
		return nil, err
	}
	return s.terms.Leader(ctx, at.RaftGroup())
}

// FindCoordinator returns the broker that leads the coordinator of a group or a transactional id.
// While none does, it waits until the deadline.
func (s *Groups) FindCoordinator(ctx context.Context, name string, deadline time.Time) (*statepb.Broker, error) {
	at, err := s.kafkaCoordinatorFor(ctx, "group name or transactional id", name)
	if err != nil {
		return nil, err
	}
	for {
		changed := s.Host.LeadersChanged()
		if info, ok := s.Host.LeaderOf(at.RaftGroup()); ok {
			if broker := s.Metadata.View().Broker(info.Leader.Node); broker != nil {
				return broker, nil
			}
		}
		if left := time.Until(deadline); left <= 0 || !wait.For(ctx, changed, left) {
			return nil, errcode.New(errcode.Unavailable, "the coordinator of %q has no leader; a majority of its replicas may be down", name)
		}
	}
}

// partitionRefs returns a reference or an error for each partition. It asks the metadata leader at most once.
func (s *env) partitionRefs(ctx context.Context, partitions []metadata.TopicPartition) ([]*statepb.PartitionRef, []error) {
	topics, errs := s.Metadata.FindAll(ctx, partitions)
	refs := make([]*statepb.PartitionRef, len(partitions))
	for i, p := range partitions {
		if errs[i] == nil {
			refs[i] = &statepb.PartitionRef{TopicId: topics[i].GetId(), Partition: p.Partition}
		}
	}
	return refs, errs
}

// storedOffsets checks offsets and names their topics by id.
func (s *env) storedOffsets(ctx context.Context, offsets []*api.GroupOffset) ([]*statepb.Offset, error) {
	if len(offsets) == 0 {
		return nil, errcode.New(errcode.Invalid, "the request holds no offsets")
	}
	stored := make([]*statepb.Offset, len(offsets))
	for i, o := range offsets {
		topic, err := s.Metadata.Topic(ctx, o.GetTopic(), o.GetTopicId(), o.GetPartition())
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
func (s *env) namedOffsets(ctx context.Context, stored []*statepb.Offset) ([]*api.GroupOffset, *metadata.View, error) {
	view := s.Metadata.View()
	// Leaving out a topic that this node has not heard of would send its reader back to the start.
	if slices.ContainsFunc(stored, func(o *statepb.Offset) bool {
		return view.TopicByID(o.GetTopicId()) == nil && !view.Deleted(o.GetTopicId())
	}) {
		var err error
		if view, err = s.Metadata.Sync(ctx); err != nil {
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
