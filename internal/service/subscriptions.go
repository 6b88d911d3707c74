package service

import (
	"cmp"
	"context"
	"errors"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

// A coordinator's leader brings a group's subscriptions up to date before the group reads or
// commits, and before anyone is told its offsets. So no client finds an added partition without one.

const (
	// maxSubscribeAttempts is ample: a plan that loses a race nearly always finds its work done.
	maxSubscribeAttempts = 3
	// maxSweptSubscribers bounds one sweep. The next takes more.
	maxSweptSubscribers = 1000
)

// subscribe precedes a join or a commit. It asks the metadata leader only when there is something
// to record: by an old view, partitions that were there before the group would seem to come after it.
func (s *Service) subscribe(ctx context.Context, leader *replication.Leader, group string, topics []string) error {
	plan := func(view *metadata.View) *statepb.Subscribe {
		return coordinatorOf(leader).PlanSubscribe(view, group, topics)
	}
	if plan(s.Metadata.View()) == nil {
		return nil
	}
	return s.commitPlan(ctx, leader, plan)
}

// resume precedes a report of a group's offsets. The client may know of partitions that this node's view lacks.
func (s *Service) resume(ctx context.Context, leader *replication.Leader, group string, asked []string) error {
	return s.commitPlan(ctx, leader, func(view *metadata.View) *statepb.Subscribe {
		return coordinatorOf(leader).PlanResume(view, group, asked)
	})
}

func (s *Service) commitPlan(ctx context.Context, leader *replication.Leader, plan func(*metadata.View) *statepb.Subscribe) error {
	view, err := s.recentView(ctx)
	if err != nil {
		return err
	}
	for range maxSubscribeAttempts {
		subscribe := plan(view)
		if subscribe == nil {
			return nil
		}
		if err = commitSubscribe(ctx, leader, subscribe); !errors.Is(err, coordstate.ErrSubscriptionChanged) {
			break
		}
	}
	return err
}

func commitSubscribe(ctx context.Context, leader *replication.Leader, subscribe *statepb.Subscribe) error {
	_, err := commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Subscribe{Subscribe: subscribe}})
	return err
}

// sweepSubscriptions gives groups that nobody asks about their offsets too, for backups and metrics.
func sweepSubscriptions(ctx context.Context, leader *replication.Leader, view *metadata.View) {
	plans := coordinatorOf(leader).PlanSweep(view, maxSweptSubscribers)
	_ = inParallel(len(plans), func(i int) error { return commitSubscribe(ctx, leader, plans[i]) }) // the next sweep tries again
}

// changeCoordinatorHere commits a command. One that stores offsets subscribes its group to their topics.
func (s *Service) changeCoordinatorHere(ctx context.Context, leader *replication.Leader, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	if commit := cmp.Or(command.GetCommit(), command.GetSeek()); commit != nil {
		var ids []string
		for _, o := range commit.GetOffsets() {
			ids = append(ids, o.GetTopicId())
		}
		if err := s.subscribe(ctx, leader, commit.GetGroup(), s.Metadata.View().TopicNames(ids)); err != nil {
			return nil, err
		}
	}
	return commitCoordinator(ctx, leader, command)
}

// subscribeMember precedes a Join, which another broker may have made from a later view than this one's.
func (s *Service) subscribeMember(ctx context.Context, leader *replication.Leader, join *statepb.JoinGroup) error {
	var names []string
	for _, size := range join.GetTopics() {
		topic, err := s.topicByID(ctx, size.GetTopicId(), size.GetPartitions()-1)
		if err != nil {
			return err
		}
		names = append(names, topic.GetName())
	}
	return s.subscribe(ctx, leader, join.GetGroup(), names)
}
