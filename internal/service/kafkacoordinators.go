package service

import (
	"cmp"
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
)

// Kafka's clients find a coordinator's leader themselves, so their requests are not forwarded.

// ErrBadName is in the error for a group name or transactional id that cannot be stored.
var ErrBadName = errors.New("bad name")

// checkText is needed because Kafka's strings, unlike protobuf's, may hold any bytes.
func checkText(what, text string) error {
	if len(text) > maxIDBytes || !utf8.ValidString(text) {
		return errcode.New(errcode.Invalid, "a %s is UTF-8 of at most %d bytes, not %.40q", what, maxIDBytes, text)
	}
	return nil
}

func (s *Service) kafkaCoordinatorFor(ctx context.Context, what, name string) (coordinatorRef, error) {
	if err := cmp.Or(checkID(what, name), checkText(what, name)); err != nil {
		return coordinatorRef{}, badName{err}
	}
	return s.coordinatorFor(ctx, what, name)
}

type badName struct{ error }

func (b badName) Unwrap() []error { return []error{b.error, ErrBadName} }

// leadFor returns this node's leadership of the coordinator that holds a name, or fault.NotLeader.
func (s *Service) leadFor(ctx context.Context, what, name string) (*replication.Leader, error) {
	at, err := s.kafkaCoordinatorFor(ctx, what, name)
	if err != nil {
		return nil, err
	}
	return s.Router.Leader(ctx, at.group)
}

// FindCoordinator returns the broker that leads the coordinator of a group or a transactional id.
// While none does, it waits until the deadline.
func (s *Service) FindCoordinator(ctx context.Context, name string, deadline time.Time) (*statepb.Broker, error) {
	at, err := s.kafkaCoordinatorFor(ctx, "group name or transactional id", name)
	if err != nil {
		return nil, err
	}
	for {
		changed := s.Host.LeadersChanged()
		if claim, ok := s.Host.LeaderOf(at.group); ok {
			if broker := s.Metadata.View().Broker(claim.Leader.Node); broker != nil {
				return broker, nil
			}
		}
		if left := time.Until(deadline); left <= 0 || !wait.For(ctx, changed, left) {
			return nil, errcode.New(errcode.Unavailable, "the coordinator of %q has no leader; a majority of its replicas may be down", name)
		}
	}
}

// localGroup returns a group's confirmed state, or nil if there is no such group.
func (s *Service) localGroup(ctx context.Context, group string) (*replication.Leader, *statepb.GroupState, error) {
	leader, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return nil, nil, err
	}
	result, err := queryCoordinator(ctx, leader, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: group}})
	return leader, result.GetGroup(), err
}

// LocalGroups returns the groups of the coordinators that this node leads. A
// client asks every broker, so it fails while any coordinator has no leader.
func (s *Service) LocalGroups(ctx context.Context) (groups []coordstate.Summary, err error) {
	view := s.Metadata.View()
	if view.Index() == 0 {
		return nil, s.errNoMetadata()
	}
	for i := range int32(len(view.Coordinators().GetPartitions())) {
		id := view.Coordinators().GroupID(i)
		claim, ok := s.Host.LeaderOf(id)
		if !ok {
			return nil, errcode.New(errcode.Unavailable, "coordinator %d has no leader", i)
		} else if claim.Leader != s.Self {
			continue
		}
		leader, err := s.Router.Leader(ctx, id)
		if err == nil {
			err = leader.ReadIndex(ctx)
		}
		if err != nil {
			return nil, err
		}
		groups = append(groups, coordinatorOf(leader).Summaries()...)
	}
	return groups, nil
}

// DescribeClassic returns a group of either protocol as a classic one, or nil if there is no such group.
func (s *Service) DescribeClassic(ctx context.Context, group string) (*statepb.ClassicGroup, error) {
	_, state, err := s.localGroup(ctx, group)
	if err != nil || state == nil {
		return nil, err
	}
	return s.asClassic(state), nil
}

func (s *Service) asClassic(state *statepb.GroupState) *statepb.ClassicGroup {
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

// DeleteLocalGroup is DeleteGroup on the coordinator's leader.
func (s *Service) DeleteLocalGroup(ctx context.Context, group string) error {
	leader, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	command, err := s.deletion(ctx, group, func(string) bool { return false }) // the text reaches only the log
	if err == nil {
		_, err = commitCoordinator(ctx, leader, command)
	}
	return err
}
