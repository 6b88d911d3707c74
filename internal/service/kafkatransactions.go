package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

// endingWait is how long a producer's next transaction waits for the markers of its last.
const endingWait = time.Second

var (
	// ErrTransactionTimeout refuses a timeout that is out of range.
	ErrTransactionTimeout = errcode.New(errcode.Invalid, "a transaction timeout is 1 to %d ms", maxTransactionMs)
	// ErrNotAttempted is for a partition that was not added because another could not be.
	ErrNotAttempted = errors.New("another partition of the request is unknown")
)

// InitKafkaProducer takes over a transactional id, or with held gives its producer a
// new epoch. It fails with coordinator.ErrStillEnding while an earlier transaction lacks markers.
func (s *Service) InitKafkaProducer(ctx context.Context, id string, timeoutMs int64, held *statepb.TransactionRef) (*statepb.TransactionRef, error) {
	if timeoutMs <= 0 || timeoutMs > maxTransactionMs {
		return nil, ErrTransactionTimeout
	}
	leader, err := s.leadFor(ctx, "transactional id", id)
	if err != nil {
		return nil, err
	}
	// Otherwise each retry would spend an epoch.
	if decision := coordinatorOf(leader).Ending(id); decision != nil && !s.awaitMarkers(ctx, leader, decision) {
		return nil, coordstate.ErrStillEnding
	}
	state, err := s.initHere(ctx, leader, &statepb.InitTransactions{Id: id, TimeoutMs: timeoutMs, Kafka: true, Held: held})
	if err != nil {
		return nil, err
	}
	// The producer may now read what its predecessor committed, and expects to find all of it.
	if decision := coordinatorOf(leader).Ending(id); decision != nil && !s.awaitMarkers(ctx, leader, decision) {
		return nil, coordstate.ErrStillEnding
	}
	return state.GetCurrent(), nil
}

// awaitMarkers waits briefly for a decision's markers, and reports whether all are written.
func (s *Service) awaitMarkers(ctx context.Context, leader *replication.Leader, decision *statepb.Decision) bool {
	done := s.finish(s.reignOf(leader), decision)
	wait.For(ctx, done, endingWait)
	select {
	case <-done:
		return !termOver(leader)
	default:
		return false
	}
}

// AddKafkaPartitions adds all the partitions to a transaction or none, and returns an error for each.
func (s *Service) AddKafkaPartitions(ctx context.Context, ref *statepb.TransactionRef, partitions []NamedPartition) []error {
	refs, errs := s.partitionRefs(ctx, partitions)
	err := ErrNotAttempted
	if len(refs) > 0 && !slices.Contains(refs, nil) {
		err = s.addKafka(ctx, ref, refs)
	}
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

// AddKafkaOffsets lets a transaction commit offsets for a group.
func (s *Service) AddKafkaOffsets(ctx context.Context, ref *statepb.TransactionRef, group string) error {
	at, err := s.kafkaCoordinatorFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	return s.addKafka(ctx, ref, []*statepb.PartitionRef{{TopicId: metadata.CoordinatorsID, Partition: at.number}})
}

func (s *Service) addKafka(ctx context.Context, ref *statepb.TransactionRef, participants []*statepb.PartitionRef) error {
	leader, err := s.leadFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return err
	}
	if decision := coordinatorOf(leader).Ending(ref.GetId()); decision != nil {
		s.awaitMarkers(ctx, leader, decision) // the command finds out whether that helped
	}
	_, err = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Add{
		Add: &statepb.AddParticipants{Transaction: ref, Participants: participants, Kafka: true},
	}})
	return err
}

// EndKafkaTransaction commits or aborts the open transaction. Asking again for the same outcome succeeds until the next opens.
func (s *Service) EndKafkaTransaction(ctx context.Context, ref *statepb.TransactionRef, commit bool) error {
	leader, err := s.leadFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return err
	}
	state, err := s.endHere(ctx, leader, &statepb.EndTransaction{Transaction: ref, Commit: commit, Kafka: true})
	if err == nil && state.GetLast().GetCommitted() != commit {
		return errcode.New(errcode.ProducerFenced, "the transaction of %q was aborted: %s", ref.GetId(), state.GetLast().GetAbortReason())
	}
	return err
}

// verifyHere confirms the leadership, since an answer about an earlier transaction would fail a sound write.
func verifyHere(ctx context.Context, leader *replication.Leader, request *statepb.VerifyParticipant) (*statepb.Verified, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	afterSerial, err := coordinatorOf(leader).Verify(request)
	return &statepb.Verified{AfterSerial: afterSerial}, afterRead(leader, err)
}

// verify returns the serial that a participant's command must carry, so that
// it is refused if it reaches the log after its transaction's marker.
func (s *Service) verify(ctx context.Context, ref *statepb.TransactionRef, participant *statepb.PartitionRef) (afterSerial uint64, err error) {
	at, err := s.kafkaCoordinatorFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return 0, err
	}
	verified, err := s.verifyParticipant(ctx, at.group, &statepb.VerifyParticipant{Transaction: ref, Participant: participant})
	return verified.GetAfterSerial(), err
}

// verifyWrite asks the coordinator only about a transaction's first batches. Once
// the transaction is open in the partition, it is certain to get a marker there.
func (s *Service) verifyWrite(ctx context.Context, transactionalID string, to *statepb.PartitionRef, header batch.Header, p *partition.Partition) (afterSerial uint64, err error) {
	if open, ok := p.OpenTransaction(header.ProducerID); ok && open.Epoch == int32(header.ProducerEpoch) {
		return open.AfterSerial, nil
	}
	return s.verify(ctx, &statepb.TransactionRef{Id: transactionalID, ProducerId: header.ProducerID, Epoch: int32(header.ProducerEpoch)}, to)
}
