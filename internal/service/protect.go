package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

// Protection spans three logs: a topic's settings are in the metadata, a group's
// offsets in its coordinator, and a removal in the partition. Whoever removes
// something reads the others first. Whoever changes what was read then visits
// the log in which the removal would land, and stops those that are on their way.

// maxExpiredGroups bounds one Expire command. The next sweep takes more.
const maxExpiredGroups = 10_000

// errProtected names the topics that are given, which may be none.
func errProtected(group string, topics ...*metadata.Topic) error {
	const maxNamed = 5
	var names []string
	for _, topic := range topics[:min(len(topics), maxNamed)] {
		names = append(names, strconv.Quote(topic.GetName()))
	}
	if len(topics) > maxNamed {
		names = append(names, "...")
	}
	by := "topic " + strings.Join(names, ", ")
	if len(topics) == 0 {
		by = "a topic that you may not see"
	}
	return errcode.New(errcode.GroupProtected, "group %q is protected by %s: take it out of protect.groups first", group, by)
}

// deletion returns the command that deletes a group, unless a topic protects it. The refusal names no hidden topic.
func (s *Service) deletion(ctx context.Context, group string, hidden func(topic string) bool) (*statepb.CoordinatorCommand, error) {
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if topics := view.Protecting(group); len(topics) > 0 {
		return nil, errProtected(group, slices.DeleteFunc(slices.Clone(topics), func(t *metadata.Topic) bool { return hidden(t.GetName()) })...)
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

// errUnsettled is for a change that is made, and that a removal which is on its way may yet ignore. Repeating the change settles it.
func errUnsettled(change string, cause error) error {
	if cause == nil {
		return nil
	}
	return errcode.New(errcode.OutcomeUnknown, "%s is recorded, but a removal that began before it may still finish, so repeat it: %v", change, cause)
}

// settleEach goes on past a log that does not answer, since the change is made either way.
func settleEach(ctx context.Context, count int, settle func(ctx context.Context, i int) error) error {
	ctx, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	errs := make([]error, count)
	_ = inParallel(count, func(i int) error {
		errs[i] = settle(ctx, i)
		return nil
	})
	return cmp.Or(errs...)
}

// settleCoordinators stops the deletions of a topic's groups that were checked against an earlier view.
func (s *Service) settleCoordinators(ctx context.Context, view *metadata.View, topic *metadata.Topic) error {
	coordinators := view.Coordinators()
	count := len(coordinators.GetPartitions())
	return settleEach(ctx, count, func(ctx context.Context, i int) error {
		if !slices.ContainsFunc(topic.Protected, func(group string) bool { return int(coordstate.Of(group, count)) == i }) {
			return nil
		}
		protect := &statepb.CoordinatorCommand{MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_Protect{Protect: &statepb.Protect{}}}
		if _, err := s.changeCoordinator(ctx, coordinators.GroupID(int32(i)), protect); err != nil {
			return fmt.Errorf("coordinator %d did not answer: %w", i, err)
		}
		return nil
	})
}

// settlePartitions stops the removals that were planned before the call.
func (s *Service) settlePartitions(ctx context.Context, view *metadata.View, partitions []partitionID) error {
	return settleEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		p := partitions[i]
		if _, err := s.settle(ctx, metadata.PartitionGroup(p.topicID, p.partition), &statepb.Settle{TopicId: p.topicID, MetadataIndex: view.Index()}); err != nil {
			return fmt.Errorf("partition %d of %q did not answer: %w", p.partition, view.TopicByID(p.topicID).GetName(), err)
		}
		return nil
	})
}

// settleMoved follows a change that may have moved a group's offsets back.
func (s *Service) settleMoved(ctx context.Context, group string, offsets []*statepb.Offset) error {
	if len(offsets) == 0 {
		return nil
	}
	view, err := s.recentView(ctx)
	if err != nil {
		return errUnsettled("the seek", err)
	}
	var protecting []partitionID
	for _, o := range offsets {
		if checkDroppable(view, group, o.GetTopicId()) != nil {
			protecting = append(protecting, partitionID{o.GetTopicId(), o.GetPartition()})
		}
	}
	return errUnsettled("the seek", s.settlePartitions(ctx, view, protecting))
}
