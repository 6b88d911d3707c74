package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// ErrSubscribed refuses to delete the offset of a topic that a member reads.
var ErrSubscribed = errcode.New(errcode.GroupInUse, "a member of the group reads the topic")

// ErrTopicReplaced refuses the offset of a deleted topic whose name another has taken.
var ErrTopicReplaced = errcode.New(errcode.UnknownTopic, "the topic with that id has been deleted")

// KafkaOffset is a group's offset in one partition.
type KafkaOffset struct {
	metadata.TopicPartition
	// TopicID is optional in a commit.
	TopicID string
	// Offset is -1 for none.
	Offset int64
	// Note is nil for an offset that was not committed by a Kafka client.
	Note *statepb.OffsetNote
	// Unstable says that an open transaction may change the offset.
	Unstable bool
}

// CommitKafkaOffsets stores offsets, or stages them if it is given a transaction. It returns an error for each.
func (s *Offsets) CommitKafkaOffsets(ctx context.Context, group string, caller *statepb.ClassicCaller, transaction *statepb.TransactionRef, offsets []KafkaOffset) []error {
	partitions := make([]metadata.TopicPartition, len(offsets))
	for i, o := range offsets {
		partitions[i] = o.TopicPartition
	}
	refs, errs := s.partitionRefs(ctx, partitions)
	commit := &statepb.CommitOffsets{Group: group, Caller: caller, Transaction: transaction}
	maxNoteBytes := int(s.Metadata.View().Settings().OffsetMetadataMaxBytes)
	currentView := sync.OnceValues(func() (*metadata.View, error) { return s.Metadata.Sync(ctx) })
	for i, o := range offsets {
		if errs[i] == nil && o.TopicID != "" && o.TopicID != refs[i].GetTopicId() {
			errs[i] = ErrTopicReplaced
		}
		if errs[i] == nil && o.Offset < 0 { // which removes the stored offset
			var view *metadata.View
			view, errs[i] = currentView()
			if errs[i] == nil {
				errs[i] = checkDroppable(view, group, refs[i].GetTopicId())
			}
		}
		if errs[i] == nil && len(o.Note.GetMetadata()) > maxNoteBytes {
			errs[i] = errcode.New(errcode.TooLarge, "an offset's metadata has at most %d bytes", maxNoteBytes)
		} else if errs[i] == nil {
			commit.Offsets = append(commit.Offsets, &statepb.Offset{TopicId: refs[i].GetTopicId(), Partition: o.Partition, Offset: o.Offset, Note: o.Note})
		}
	}
	if len(commit.Offsets) == 0 {
		return errs
	}
	err := s.commitKafka(ctx, commit)
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

func (s *Offsets) commitKafka(ctx context.Context, commit *statepb.CommitOffsets) error {
	at, err := s.kafkaCoordinatorFor(ctx, "group name", commit.GetGroup())
	if err != nil {
		return err
	}
	r, err := s.terms.Leader(ctx, at.RaftGroup())
	if err != nil {
		return err
	}
	if commit.GetTransaction() != nil {
		if commit.AfterSerial, err = s.transactions.Verify(ctx, commit.GetTransaction(), at.Ref()); err != nil {
			return err
		}
		commit.Ordered = s.Metadata.View().FeatureLevel() >= metadata.LevelOrderedCommits
	}
	if err := r.renewCommitter(commit.GetGroup(), commit.GetCaller()); err != nil {
		return err
	}
	if len(s.Metadata.View().Protecting(commit.GetGroup())) > 0 {
		return s.commitProtected(ctx, r, commit)
	}
	_, err = r.serveCommand(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}})
	return err
}

// commitProtected cancels the removals that a commit has moved back over, since Kafka has no other seek. The retry of
// one that failed no longer moves back, and may meet another leader. So the log notes each rewind until it is confirmed.
func (s *Offsets) commitProtected(ctx context.Context, r *runtime, commit *statepb.CommitOffsets) error {
	group := commit.GetGroup()
	commit.NoteRewinds = s.Metadata.View().FeatureLevel() >= metadata.LevelRewinds
	var back []*statepb.Offset
	if !commit.GetNoteRewinds() { // then any commit that does not move on may be such a retry
		back = slices.DeleteFunc(slices.Clone(commit.GetOffsets()), func(o *statepb.Offset) bool {
			return o.GetOffset() > r.leader.Applied().Committed(group, o.GetTopicId(), o.GetPartition())
		})
	}
	if _, err := r.serveCommand(ctx, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}}); err != nil {
		return err
	}
	rewinds := r.leader.Applied().Rewinds(commit)
	if err := r.leader.AfterRead(nil); err != nil {
		return err
	}
	for _, rewind := range rewinds {
		back = append(back, &statepb.Offset{TopicId: rewind.GetPartition().GetTopicId(), Partition: rewind.GetPartition().GetPartition()})
	}
	if err := s.cancelRemovals(ctx, group, back); err != nil {
		return err
	}
	if len(rewinds) > 0 {
		confirm := &statepb.CoordinatorCommand_ConfirmRewinds{ConfirmRewinds: &statepb.ConfirmRewinds{Group: group, Rewinds: rewinds}}
		_, _ = r.commit(ctx, &statepb.CoordinatorCommand{Kind: confirm}) // or else the next commit cancels again
	}
	return nil
}

// renewCommitter counts a commit as a heartbeat. It also knows of those that left during a rebalance, which the log does not yet.
func (r *runtime) renewCommitter(group string, caller *statepb.ClassicCaller) error {
	// No member has such an id, and the log could not hold it.
	caller.MemberId, caller.StaticId = strings.ToValidUTF8(caller.GetMemberId(), "?"), strings.ToValidUTF8(caller.GetStaticId(), "?")
	if caller.GetGeneration() < 0 || len(r.leader.Applied().Classic(group).GetMembers()) == 0 {
		return nil
	}
	if err := r.renewClassic(group, caller); !errors.Is(err, classic.ErrRebalancing) {
		return err
	}
	return nil
}

// KafkaOffsets returns a group's committed offsets, and those that only an open transaction has.
// They are not limited to the partitions asked for. A stable caller waits for transactions by itself.
func (s *Offsets) KafkaOffsets(ctx context.Context, group string, asked []metadata.TopicPartition, stable bool) (map[metadata.TopicPartition]KafkaOffset, error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	// The answer "no offset" would send a consumer to the end of a partition that this node has not heard of.
	var topics []string
	_, errs := s.partitionRefs(ctx, asked)
	for i, p := range asked {
		if errcode.CodeOf(errs[i]) == errcode.Unavailable {
			return nil, errs[i]
		}
		topics = append(topics, p.Topic)
	}
	// This also brings the view up to date. An old one could give a topic the offsets of a deleted one with its name.
	if err := r.resume(ctx, group, slices.Compact(topics)); err != nil {
		return nil, err
	}
	state, err := s.readGroup(ctx, stable, func() (*statepb.GroupState, error) { return r.group(ctx, group) })
	if err != nil {
		return nil, err
	}
	all := slices.Clone(state.GetOffsets())
	for _, staged := range state.GetStaged() {
		all = append(all, staged.GetOffsets()...)
	}
	_, view, err := s.namedOffsets(ctx, all)
	if err != nil {
		return nil, err
	}
	offsets := map[metadata.TopicPartition]KafkaOffset{}
	for i, o := range all {
		topic := view.TopicByID(o.GetTopicId())
		if topic == nil {
			continue
		}
		key := metadata.TopicPartition{Topic: topic.GetName(), Partition: o.GetPartition()}
		offset, known := offsets[key]
		if !known {
			offset = KafkaOffset{TopicPartition: key, TopicID: topic.GetId(), Offset: -1}
		}
		offset.Unstable = i >= len(state.GetOffsets())
		if !offset.Unstable {
			offset.Offset, offset.Note = o.GetOffset(), o.GetNote()
		}
		offsets[key] = offset
	}
	return offsets, nil
}

// DeleteKafkaOffsets forgets offsets in topics that no member reads, and that do not protect the group. It returns an error for each, or one for all.
func (s *Offsets) DeleteKafkaOffsets(ctx context.Context, group string, partitions []metadata.TopicPartition) ([]error, error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	state, err := r.group(ctx, group)
	if err != nil {
		return nil, err
	} else if state == nil {
		return nil, errcode.New(errcode.UnknownGroup, "there is no group %q", group)
	}
	record, read := s.asClassic(state), map[string]bool{}
	for _, m := range record.GetMembers() {
		topics, known := classic.Topics(record, m)
		if !known {
			return nil, errcode.New(errcode.GroupInUse, "group %q has members that are not consumers", group)
		}
		for _, topic := range topics {
			read[topic] = true
		}
	}
	for _, m := range state.GetConsumers().GetMembers() {
		for _, topic := range consumer.Topics(m.GetProfile()) {
			read[topic] = true
		}
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	refs, errs := s.partitionRefs(ctx, partitions)
	command := &statepb.DeleteOffsets{Group: group, Version: state.GetVersion()}
	for i, p := range partitions {
		if errs[i] == nil {
			errs[i] = checkDroppable(view, group, refs[i].GetTopicId())
		}
		if errs[i] == nil && read[p.Topic] {
			errs[i] = ErrSubscribed
		} else if errs[i] == nil {
			command.Partitions = append(command.Partitions, refs[i])
		}
	}
	_, err = r.commit(ctx, &statepb.CoordinatorCommand{
		MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_DeleteOffsets{DeleteOffsets: command},
	})
	return errs, err
}
