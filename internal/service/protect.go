package service

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/replication"
)

// Protection spans three logs: a topic's settings are in the metadata, a group's
// offsets in its coordinator, and a removal in the partition. Whoever removes
// something reads the others first. Whoever changes what was read then visits
// the log in which the removal would land, and stops those that are on their way.

// maxExpiredGroups bounds one Expire command. The next sweep takes more.
const maxExpiredGroups = 10_000

func errProtected(group string, topics ...*metadata.Topic) error {
	const maxNamed = 5
	var names []string
	for _, topic := range topics[:min(len(topics), maxNamed)] {
		names = append(names, strconv.Quote(topic.GetName()))
	}
	if len(topics) > maxNamed {
		names = append(names, "...")
	}
	return fault.New(fault.GroupProtected, "group %q is protected by topic %s: take it out of protect.groups first", group, strings.Join(names, ", "))
}

// deletion returns the command that deletes a group, unless a topic protects it.
func (s *Service) deletion(ctx context.Context, group string) (*statepb.CoordinatorCommand, error) {
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if topics := view.Protecting(group); len(topics) > 0 {
		return nil, errProtected(group, topics...)
	}
	return &statepb.CoordinatorCommand{MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: group}}, nil
}

// checkDroppable refuses to drop a group's offset in a topic that protects it.
func checkDroppable(view *metadata.View, group, topicID string) error {
	if topic := view.TopicByID(topicID); topic != nil && slices.Contains(topic.Protected, group) {
		return errProtected(group, topic)
	}
	return nil
}

// expire drops what has been idle in a coordinator, except protected groups.
func (s *Service) expire(ctx context.Context, leader *replication.Leader) {
	groups, others := coordinatorOf(leader).Expired(leader.Now().UnixMilli())
	view := s.Metadata.View()
	protected := func(group string) bool { return len(view.Protecting(group)) > 0 }
	if groups = slices.DeleteFunc(groups, protected); len(groups) > 0 {
		// This must be quick, since the same goroutine evicts members and ends transactions.
		if current, ok := s.quickSync(ctx); ok {
			view = current
			groups = slices.DeleteFunc(groups, protected)
		} else {
			groups = nil
		}
	}
	if others || len(groups) > 0 {
		_, _ = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{
			MetadataIndex: view.Index(),
			Kind:          &statepb.CoordinatorCommand_Expire{Expire: &statepb.Expire{Groups: groups[:min(len(groups), maxExpiredGroups)]}},
		})
	}
}

// settleCoordinators stops the deletions of a topic's groups that were checked against an earlier view.
// The change is made either way, so a coordinator that does not answer is no error.
func (s *Service) settleCoordinators(ctx context.Context, view *metadata.View, topic *metadata.Topic) {
	ctx, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	coordinators := view.Coordinators()
	count := len(coordinators.GetPartitions())
	_ = inParallel(count, func(i int) error {
		if slices.ContainsFunc(topic.Protected, func(group string) bool { return int(coordinator.Of(group, count)) == i }) {
			protect := &statepb.CoordinatorCommand{MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_Protect{Protect: &statepb.Protect{}}}
			if _, err := s.changeCoordinator(ctx, coordinators.GroupID(int32(i)), protect); err != nil {
				s.Logger.Warn("a coordinator may finish a deletion that began before a protection", "topic", topic.GetName(), "error", err)
			}
		}
		return nil
	})
}

// settlePartitions stops the removals that were planned before the call, in those of count partitions that answer.
func (s *Service) settlePartitions(ctx context.Context, view *metadata.View, count int, which func(i int) partitionID) {
	ctx, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	var warn sync.Once
	_ = inParallel(count, func(i int) error {
		p := which(i)
		group := metadata.PartitionGroup(p.topicID, p.partition)
		if _, err := s.settle(ctx, group, &statepb.Settle{TopicId: p.topicID, MetadataIndex: view.Index()}); err != nil {
			warn.Do(func() {
				s.Logger.Warn("a partition may finish a removal that began before a protection or a seek", "group", group, "error", err)
			})
		}
		return nil
	})
}

// settleMoved follows a change that may have moved a group's offsets back.
func (s *Service) settleMoved(ctx context.Context, group string, offsets []*statepb.Offset) {
	if len(offsets) == 0 {
		return
	}
	view, err := s.recentView(ctx)
	if err != nil {
		return
	}
	offsets = slices.DeleteFunc(slices.Clone(offsets), func(o *statepb.Offset) bool { return checkDroppable(view, group, o.GetTopicId()) == nil })
	s.settlePartitions(ctx, view, len(offsets), func(i int) partitionID { return partitionID{offsets[i].GetTopicId(), offsets[i].GetPartition()} })
}
