package coordinator

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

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
func (s *Groups) deletion(ctx context.Context, group string, hidden func(topic string) bool) (*statepb.CoordinatorCommand, error) {
	view, err := s.Metadata.Sync(ctx)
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
func (r *runtime) expire(ctx context.Context) {
	groups, others := r.leader.Applied().Expired(r.leader.Now().UnixMilli())
	view := r.Metadata.View()
	protected := func(group string) bool { return len(view.Protecting(group)) > 0 }
	groups = slices.DeleteFunc(groups, protected)
	if len(groups) > 0 {
		// This must be quick, since the same goroutine evicts members and ends transactions.
		if current, ok := r.Metadata.QuickSync(ctx); ok {
			view = current
			groups = slices.DeleteFunc(groups, protected)
		} else {
			groups = nil
		}
	}
	if others || len(groups) > 0 {
		_, _ = r.commit(ctx, &statepb.CoordinatorCommand{
			MetadataIndex: view.Index(),
			Kind:          &statepb.CoordinatorCommand_Expire{Expire: &statepb.Expire{Groups: groups[:min(len(groups), maxExpiredGroups)]}},
		})
	}
}

// CancelDeletions stops the deletions of a topic's groups that were checked against an earlier view. See metadata.RemovalMayFinish.
func (s *Groups) CancelDeletions(ctx context.Context, view *metadata.View, topic *metadata.Topic) error {
	return forward.AskAll(ctx, metadata.PartitionsOf(view.Coordinators()), func(ctx context.Context, at metadata.PartitionID) error {
		if !slices.ContainsFunc(topic.Protected, func(group string) bool { return coordinatorOf(view, group) == at }) {
			return nil
		}
		protect := &statepb.CoordinatorCommand{MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_Protect{Protect: &statepb.Protect{}}}
		if _, err := s.changeCoordinator(ctx, at.RaftGroup(), protect); err != nil {
			return fmt.Errorf("coordinator %d did not answer: %w", at.Partition, err)
		}
		return nil
	})
}

// cancelRemovals follows a change that may have moved a group's offsets back.
func (s *Offsets) cancelRemovals(ctx context.Context, group string, offsets []*statepb.Offset) error {
	if len(offsets) == 0 {
		return nil
	}
	view, err := s.Metadata.RecentView(ctx)
	if err != nil {
		return metadata.RemovalMayFinish("the seek", err)
	}
	var protecting []metadata.PartitionID
	for _, o := range offsets {
		if checkDroppable(view, group, o.GetTopicId()) != nil {
			protecting = append(protecting, metadata.IDOf(o))
		}
	}
	// Each costs a commit, and a request may name a partition many times.
	slices.SortFunc(protecting, metadata.PartitionID.Compare)
	return metadata.RemovalMayFinish("the seek", s.Partitions.Retention.CancelRemovals(ctx, view, slices.Compact(protecting)))
}
