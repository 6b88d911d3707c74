package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

// maxNoteBytes is Kafka's default for offset.metadata.max.bytes.
const maxNoteBytes = 4096

// ErrSubscribed refuses to delete the offset of a topic that a member reads.
var ErrSubscribed = errcode.New(errcode.GroupInUse, "a member of the group reads the topic")

// KafkaOffset is a group's offset in one partition.
type KafkaOffset struct {
	NamedPartition
	// Offset is -1 for none.
	Offset int64
	// Note is nil for an offset that was not committed by a Kafka client.
	Note *statepb.OffsetNote
	// Unstable says that an open transaction may change the offset.
	Unstable bool
}

// partitionRefs returns a reference or an error for each partition. It asks the metadata leader at most once.
func (s *Service) partitionRefs(ctx context.Context, partitions []NamedPartition) ([]*statepb.PartitionRef, []error) {
	refs, errs := make([]*statepb.PartitionRef, len(partitions)), make([]error, len(partitions))
	catalog := s.Catalog()
	for i, p := range partitions {
		var topic *metadata.Topic
		if topic, errs[i] = catalog.Find(ctx, p.Topic, p.Partition); errs[i] == nil {
			refs[i] = &statepb.PartitionRef{TopicId: topic.GetId(), Partition: p.Partition}
		}
	}
	return refs, errs
}

// CommitKafkaOffsets stores offsets, or stages them if it is given a transaction. It returns an error for each.
func (s *Service) CommitKafkaOffsets(ctx context.Context, group string, caller *statepb.ClassicCaller, transaction *statepb.TransactionRef, offsets []KafkaOffset) []error {
	partitions := make([]NamedPartition, len(offsets))
	for i, o := range offsets {
		partitions[i] = o.NamedPartition
	}
	refs, errs := s.partitionRefs(ctx, partitions)
	commit := &statepb.CommitOffsets{Group: group, Caller: caller, Transaction: transaction}
	currentView := sync.OnceValues(func() (*metadata.View, error) { return s.Sync(ctx) })
	for i, o := range offsets {
		if errs[i] == nil && o.Offset < 0 { // which removes the stored offset
			var view *metadata.View
			if view, errs[i] = currentView(); errs[i] == nil {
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
		if errs[i] == nil {
			errs[i] = err
		}
	}
	return errs
}

func (s *Service) commitKafka(ctx context.Context, commit *statepb.CommitOffsets) error {
	at, err := s.kafkaCoordinatorFor(ctx, "group name", commit.GetGroup())
	if err != nil {
		return err
	}
	leader, err := s.Router.Leader(ctx, at.group)
	if err != nil {
		return err
	}
	if commit.GetTransaction() != nil {
		self := &statepb.PartitionRef{TopicId: metadata.CoordinatorsID, Partition: at.number}
		if commit.AfterSerial, err = s.verify(ctx, commit.GetTransaction(), self); err != nil {
			return err
		}
		commit.Ordered = s.Metadata.View().FeatureLevel() >= metadata.LevelOrderedCommits
	}
	if err := s.hearCommitter(leader, commit.GetGroup(), commit.GetCaller()); err != nil {
		return err
	}
	// Kafka has no other seek than a commit that moves back. The retry of one that failed no longer looks like it.
	group := commit.GetGroup()
	var back []*statepb.Offset
	if len(s.Metadata.View().Protecting(group)) > 0 {
		for _, o := range commit.GetOffsets() {
			_, retry := s.round.unsettled.Load(seekOf(group, o))
			if retry || o.GetOffset() < coordinatorOf(leader).Committed(group, o.GetTopicId(), o.GetPartition()) {
				// Before the commit, since a client may retry while this call still waits.
				s.round.unsettled.Store(seekOf(group, o), true)
				back = append(back, o)
			}
		}
	}
	if _, err := s.changeCoordinatorHere(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}}); err != nil {
		return err
	}
	if err := s.settleMoved(ctx, group, back); err != nil {
		return err
	}
	for _, o := range back {
		s.round.unsettled.Delete(seekOf(group, o))
	}
	return nil
}

// kafkaSeek is a group's move back in one partition. Each member commits its own partitions.
type kafkaSeek struct {
	group     string
	partition partitionID
}

func seekOf(group string, o *statepb.Offset) kafkaSeek {
	return kafkaSeek{group, partitionID{o.GetTopicId(), o.GetPartition()}}
}

// hearCommitter counts a commit as a heartbeat. It also knows of those that left during a rebalance, which the log does not yet.
func (s *Service) hearCommitter(leader *replication.Leader, group string, caller *statepb.ClassicCaller) error {
	// No member has such an id, and the log could not hold it.
	caller.MemberId, caller.StaticId = strings.ToValidUTF8(caller.GetMemberId(), "?"), strings.ToValidUTF8(caller.GetStaticId(), "?")
	if caller.GetGeneration() < 0 || len(coordinatorOf(leader).Classic(group).GetMembers()) == 0 {
		return nil
	}
	if err := s.hearClassic(s.reignOf(leader), group, caller); !errors.Is(err, classic.ErrRebalancing) {
		return err
	}
	return nil
}

// KafkaOffsets returns a group's committed offsets, and those that only an open transaction has.
// They are not limited to the partitions asked for. A stable caller waits for transactions by itself.
func (s *Service) KafkaOffsets(ctx context.Context, group string, asked []NamedPartition, stable bool) (map[NamedPartition]KafkaOffset, error) {
	leader, err := s.leadFor(ctx, "group name", group)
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
	if err := s.resume(ctx, leader, group, slices.Compact(topics)); err != nil {
		return nil, err
	}
	read := func() (*statepb.GroupState, error) {
		_, state, err := s.localGroup(ctx, group)
		return state, err
	}
	state, err := read()
	if err == nil && !stable {
		state, err = s.withCommittedTransactions(ctx, state, read)
	}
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
	offsets := map[NamedPartition]KafkaOffset{}
	for i, o := range all {
		topic := view.TopicByID(o.GetTopicId())
		if topic == nil {
			continue
		}
		key := NamedPartition{topic.GetName(), o.GetPartition()}
		offset, committed := offsets[key]
		if i < len(state.GetOffsets()) {
			offset = KafkaOffset{NamedPartition: key, Offset: o.GetOffset(), Note: o.GetNote()}
		} else if offset.Unstable = true; !committed {
			offset.NamedPartition, offset.Offset = key, -1
		}
		offsets[key] = offset
	}
	return offsets, nil
}

// DeleteKafkaOffsets forgets offsets in topics that no member reads, and that do not protect the group. It returns an error for each, or one for all.
func (s *Service) DeleteKafkaOffsets(ctx context.Context, group string, partitions []NamedPartition) ([]error, error) {
	leader, state, err := s.localGroup(ctx, group)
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
	view, err := s.Sync(ctx)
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
	_, err = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{
		MetadataIndex: view.Index(), Kind: &statepb.CoordinatorCommand_DeleteOffsets{DeleteOffsets: command},
	})
	return errs, err
}
