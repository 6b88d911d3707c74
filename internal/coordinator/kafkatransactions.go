package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
)

// endingWait is how long a producer's next transaction waits for the markers of its last.
const endingWait = time.Second

var (
	// ErrTransactionTimeout refuses a timeout that is out of range.
	ErrTransactionTimeout = errcode.New(errcode.Invalid, "a transaction timeout is from 1 ms to the cluster's transaction.max.timeout.ms")
	// ErrNotAttempted is for a partition that was not added because another could not be.
	ErrNotAttempted = errors.New("another partition of the request is unknown")
)

// InitKafkaProducer takes over a transactional id, or with held gives its producer a
// new epoch (KIP-360). It fails with coordstate.ErrStillEnding while an earlier transaction lacks markers.
func (s *Transactions) InitKafkaProducer(ctx context.Context, id string, timeoutMs int64, held *statepb.TransactionRef) (*statepb.TransactionRef, error) {
	if timeoutMs <= 0 || timeoutMs > s.Metadata.View().Settings().TransactionMaxTimeoutMs {
		return nil, ErrTransactionTimeout
	}
	r, err := s.leadFor(ctx, "transactional id", id)
	if err != nil {
		return nil, err
	}
	// Otherwise each retry would spend an epoch.
	if !r.awaitMarkers(ctx, id) {
		return nil, coordstate.ErrStillEnding
	}
	state, err := r.initProducer(ctx, &statepb.InitTransactions{Id: id, TimeoutMs: timeoutMs, KeepsEpoch: true, Held: held})
	if err != nil {
		return nil, err
	}
	// The producer may now read what its predecessor committed, and expects to find all of it.
	if !r.awaitMarkers(ctx, id) {
		return nil, coordstate.ErrStillEnding
	}
	return state.GetCurrent(), nil
}

// awaitMarkers waits briefly for those of a transactional id's last decision, and reports whether all are written.
func (r *runtime) awaitMarkers(ctx context.Context, id string) bool {
	decision := r.leader.Applied().Ending(id)
	if decision == nil {
		return true
	}
	done := r.finish(decision)
	wait.For(ctx, done, endingWait)
	return wait.Closed(done) && !r.leader.Ended()
}

// AddKafkaPartitions adds all the partitions to a transaction or none, and returns an error for each.
func (s *Transactions) AddKafkaPartitions(ctx context.Context, ref *statepb.TransactionRef, partitions []metadata.TopicPartition) []error {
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
func (s *Transactions) AddKafkaOffsets(ctx context.Context, ref *statepb.TransactionRef, group string) error {
	at, err := s.kafkaCoordinatorFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	return s.addKafka(ctx, ref, []*statepb.PartitionRef{at.Ref()})
}

func (s *Transactions) addKafka(ctx context.Context, ref *statepb.TransactionRef, participants []*statepb.PartitionRef) error {
	r, err := s.leadFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return err
	}
	_, err = r.addParticipants(ctx, &statepb.AddParticipants{Transaction: ref, Participants: participants, KeepsEpoch: true})
	return err
}

// EnlistKafka is Enlist for a Kafka producer that leaves it to the brokers to add its participants (KIP-890).
func (s *Transactions) EnlistKafka(ctx context.Context, ref *statepb.TransactionRef, participants ...*statepb.PartitionRef) error {
	if _, err := s.kafkaCoordinatorFor(ctx, "transactional id", ref.GetId()); err != nil {
		return err
	}
	return s.enlist(ctx, &statepb.AddParticipants{Transaction: ref, Participants: participants, KeepsEpoch: true})
}

// EnlistKafkaGroup is AddKafkaOffsets for such a producer, on the broker that coordinates the group.
func (s *Transactions) EnlistKafkaGroup(ctx context.Context, ref *statepb.TransactionRef, group string) error {
	at, err := s.kafkaCoordinatorFor(ctx, "group name", group)
	if err == nil {
		_, err = s.terms.Leader(ctx, at.RaftGroup())
	}
	if err != nil {
		return err
	}
	return s.EnlistKafka(ctx, ref, at.Ref())
}

// EndKafkaTransaction commits or aborts the open transaction. Asking again for the same outcome succeeds until the next opens.
func (s *Transactions) EndKafkaTransaction(ctx context.Context, ref *statepb.TransactionRef, commit bool) error {
	r, err := s.leadFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return err
	}
	state, err := r.endTransaction(ctx, &statepb.EndTransaction{Transaction: ref, Commit: commit, KeepsEpoch: true})
	if err == nil && state.GetLast().GetCommitted() != commit {
		return errcode.New(errcode.ProducerFenced, "the transaction of %q was aborted: %s", ref.GetId(), state.GetLast().GetAbortReason())
	}
	return err
}

// EndKafkaEpoch is EndKafkaTransaction for a producer that takes a new epoch for each transaction (KIP-890), and
// returns that. It can abort a transaction that has not opened, or one that the coordinator has aborted already.
func (s *Transactions) EndKafkaEpoch(ctx context.Context, ref *statepb.TransactionRef, commit bool) (next *statepb.TransactionRef, _ error) {
	r, err := s.leadFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return nil, err
	}
	state, err := r.endTransaction(ctx, &statepb.EndTransaction{Transaction: ref, Commit: commit, KeepsEpoch: true, BumpsEpoch: true})
	if err != nil {
		return nil, err
	}
	if state.GetLast().GetCommitted() != commit {
		return nil, errcode.New(errcode.TransactionEnded, "the transaction of %q has ended the other way", ref.GetId())
	}
	return state.GetCurrent(), nil
}

// Verify returns the serial that a participant's command must carry, so that
// it is refused if it reaches the log after its transaction's marker (KIP-890).
func (s *Transactions) Verify(ctx context.Context, ref *statepb.TransactionRef, participant *statepb.PartitionRef) (afterSerial uint64, err error) {
	at, err := s.kafkaCoordinatorFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return 0, err
	}
	verified, err := s.verifyParticipant(ctx, at.RaftGroup(), &statepb.VerifyParticipant{Transaction: ref, Participant: participant})
	return verified.GetAfterSerial(), err
}

// verify takes the read barrier, since an answer about an earlier transaction would fail a sound write.
func (r *runtime) verify(ctx context.Context, request *statepb.VerifyParticipant) (*statepb.Verified, error) {
	verified := new(statepb.Verified)
	return verified, r.leader.Read(ctx, func(state *coordstate.Machine) (err error) {
		verified.AfterSerial, err = state.Verify(request)
		return err
	})
}

// AbortProducer aborts, for an operator, the whole of a transaction that is open in a partition. Kafka would write a
// marker to that partition alone, after which the rest could still commit. It succeeds if the abort is under way.
func (s *Transactions) AbortProducer(ctx context.Context, producerID int64, epoch int32) error {
	var found *statepb.TransactionState
	if err := s.eachTransaction(ctx, func(_ int32, state *statepb.TransactionState) {
		if ref := coordstate.StandingOf(state, nil).Transaction; ref.GetProducerId() == producerID && ref.GetEpoch() == epoch {
			found = state
		}
	}); err != nil {
		return err
	}
	over := errcode.New(errcode.Unavailable, "the transaction of producer %d has just ended", producerID)
	if found == nil {
		return over
	}
	if ref := found.GetCurrent(); len(found.GetParticipants()) > 0 {
		var err error
		found, err = s.endTransaction(ctx, ref.GetId(), &statepb.EndTransaction{Transaction: ref, AbortReason: operatorsAbort, AfterSerial: new(found.GetLast().GetSerial())})
		if code := errcode.CodeOf(err); code == errcode.UnknownTransaction || code == errcode.ProducerFenced {
			return over
		} else if err != nil {
			return err
		}
		s.Logger.Info("aborted a transaction on request", "transactional_id", ref.GetId())
	}
	if found.GetLast().GetCommitted() {
		return errcode.New(errcode.TransactionEnded, "the transaction of producer %d has already committed", producerID)
	}
	return nil
}
