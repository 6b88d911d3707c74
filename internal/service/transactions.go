package service

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	defaultTransactionMs = 60_000
	maxTransactionMs     = 24 * 3_600_000
)

func transactionRef(t *api.Transaction) (*statepb.TransactionRef, error) {
	if t.GetProducerId() < 0 || t.GetEpoch() < 0 || t.GetEpoch() > math.MaxInt16 {
		return nil, errcode.New(errcode.Invalid, "a producer id is not negative, and an epoch is 0 to %d", math.MaxInt16)
	}
	return &statepb.TransactionRef{Id: t.GetTransactionalId(), ProducerId: t.GetProducerId(), Epoch: t.GetEpoch()}, nil
}

func transactionOf(ref *statepb.TransactionRef) *api.Transaction {
	return &api.Transaction{TransactionalId: ref.GetId(), ProducerId: ref.GetProducerId(), Epoch: ref.GetEpoch()}
}

// InitTransactions takes over a transactional id.
func (s *Service) InitTransactions(ctx context.Context, request *api.InitTransactionsRequest) (*api.InitTransactionsResponse, error) {
	timeoutMs := cmp.Or(request.GetTimeoutMs(), defaultTransactionMs)
	if timeoutMs < 0 || timeoutMs > maxTransactionMs {
		return nil, errcode.New(errcode.Invalid, "a transaction timeout is 1 to %d ms, not %d", maxTransactionMs, timeoutMs)
	}
	if request.GetHolder() == 0 {
		return nil, errcode.New(errcode.Invalid, "holder is a random number other than 0")
	}
	at, err := s.coordinatorFor(ctx, "transactional id", request.GetTransactionalId())
	if err != nil {
		return nil, err
	}
	state, err := s.initTransactions(ctx, at.group, &statepb.InitTransactions{Id: request.GetTransactionalId(), Holder: request.GetHolder(), TimeoutMs: timeoutMs})
	return &api.InitTransactionsResponse{Next: transactionOf(state.GetCurrent())}, err
}

// AddPartitions makes partitions part of a transaction.
func (s *Service) AddPartitions(ctx context.Context, request *api.AddPartitionsRequest) (*api.AddPartitionsResponse, error) {
	ref, err := transactionRef(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	var participants []*statepb.PartitionRef
	for _, p := range request.GetPartitions() {
		topic, err := s.topic(ctx, p.GetTopic(), "", p.GetPartition())
		if err != nil {
			return nil, err
		}
		participants = append(participants, &statepb.PartitionRef{TopicId: topic.GetId(), Partition: p.GetPartition()})
	}
	return &api.AddPartitionsResponse{}, s.enlist(ctx, ref, participants...)
}

// enlist returns once the participants are certain to get the transaction's marker.
// Nothing may be written for a transaction before that, or it could stay open for ever.
func (s *Service) enlist(ctx context.Context, ref *statepb.TransactionRef, participants ...*statepb.PartitionRef) error {
	at, err := s.coordinatorFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return err
	}
	_, err = s.addParticipants(ctx, at.group, &statepb.AddParticipants{Transaction: ref, Participants: participants})
	if errcode.CodeOf(err) == errcode.OutcomeUnknown {
		// What the caller cares about is its own write, which has not been made.
		return errcode.New(errcode.Unavailable, "add to the transaction: %v", err)
	}
	return err
}

// enlisted remembers for a moment which partitions are in which transactions.
// That stays safe after a transaction ends, because its marker fences the epoch.
type enlisted struct {
	mu    sync.Mutex
	since time.Time
	known map[enlistment]bool
}

type enlistment struct {
	topicID    string
	partition  int32
	producerID int64
	epoch      int16
}

const (
	maxEnlisted  = 10_000
	enlistedLife = 5 * time.Second
)

func (e *enlisted) has(key enlistment) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Since(e.since) < enlistedLife && e.known[key]
}

func (e *enlisted) add(key enlistment) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.since) >= enlistedLife || len(e.known) >= maxEnlisted {
		e.since, e.known = time.Now(), map[enlistment]bool{}
	}
	e.known[key] = true
}

// enlistWrite is enlist for a batch that is about to be appended. A Kafka producer must have done that itself.
func (s *Service) enlistWrite(ctx context.Context, transactionalID, topicID string, number int32, header batch.Header, p *partition.Partition, command *statepb.AppendBatch) (err error) {
	participant := &statepb.PartitionRef{TopicId: topicID, Partition: number}
	if command.GetKafka() {
		command.AfterSerial, err = s.verifyWrite(ctx, transactionalID, participant, header, p)
		return err
	}
	key := enlistment{topicID, number, header.ProducerID, header.ProducerEpoch}
	if s.enlisted.has(key) {
		return nil
	}
	err = s.enlist(ctx, &statepb.TransactionRef{Id: transactionalID, ProducerId: header.ProducerID, Epoch: int32(header.ProducerEpoch)}, participant)
	if err == nil {
		s.enlisted.add(key)
	}
	return err
}

func (s *Service) end(ctx context.Context, transaction *api.Transaction, commit bool, abortReason string) (*statepb.TransactionState, error) {
	ref, err := transactionRef(transaction)
	if err != nil {
		return nil, err
	}
	at, err := s.coordinatorFor(ctx, "transactional id", ref.GetId())
	if err != nil {
		return nil, err
	}
	return s.endTransaction(ctx, at.group, &statepb.EndTransaction{Transaction: ref, Commit: commit, AbortReason: abortReason})
}

// EndTransaction commits or aborts a transaction, or tells how it ended.
func (s *Service) EndTransaction(ctx context.Context, request *api.EndTransactionRequest) (*api.EndTransactionResponse, error) {
	state, err := s.end(ctx, request.GetTransaction(), request.GetCommit(), "")
	if err != nil {
		return nil, err
	}
	decision := state.GetLast()
	response := &api.EndTransactionResponse{Committed: decision.GetCommitted(), AbortReason: decision.GetAbortReason()}
	if decision.GetHolder() == state.GetHolder() {
		response.Next = transactionOf(state.GetCurrent())
	}
	return response, nil
}

// AbortTransaction aborts an open transaction for an operator.
func (s *Service) AbortTransaction(ctx context.Context, request *api.AbortTransactionRequest) (*api.AbortTransactionResponse, error) {
	id := request.GetTransaction().GetTransactionalId()
	state, err := s.end(ctx, request.GetTransaction(), false, "an operator aborted it")
	if errcode.CodeOf(err) == errcode.ProducerFenced {
		return nil, errcode.New(errcode.UnknownTransaction, "%q has no such open transaction", id)
	} else if err == nil && state.GetLast().GetCommitted() {
		return nil, errcode.New(errcode.TransactionEnded, "the transaction of %q has already committed", id)
	} else if err == nil {
		s.Logger.Info("aborted a transaction on request", "transactional_id", id)
	}
	return &api.AbortTransactionResponse{}, err
}

// ListTransactions returns the transactions that are open or still ending.
func (s *Service) ListTransactions(ctx context.Context, _ *api.ListTransactionsRequest) (*api.ListTransactionsResponse, error) {
	var list []*api.TransactionStatus
	err := s.queryAll(ctx, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}},
		func(leader int32, result *statepb.CoordinatorResult) {
			for _, state := range result.GetTransactions() {
				list = append(list, s.describeTransaction(state, leader))
			}
		})
	slices.SortFunc(list, func(a, b *api.TransactionStatus) int {
		return cmp.Compare(a.GetTransaction().GetTransactionalId(), b.GetTransaction().GetTransactionalId())
	})
	return &api.ListTransactionsResponse{Transactions: list}, err
}

func (s *Service) describeTransaction(state *statepb.TransactionState, leader int32) *api.TransactionStatus {
	status := &api.TransactionStatus{
		Transaction: transactionOf(state.GetCurrent()), State: api.TransactionState_TRANSACTION_STATE_OPEN,
		StartedMs: state.GetStartedMs(), TimeoutMs: state.GetTimeoutMs(), Coordinator: leader,
	}
	participants := state.GetParticipants()
	if last := state.GetLast(); len(participants) == 0 {
		participants, status.Transaction, status.StartedMs = last.GetUnmarked(), transactionOf(last.GetTransaction()), last.GetStartedMs()
		if status.State = api.TransactionState_TRANSACTION_STATE_ABORTING; last.GetCommitted() {
			status.State = api.TransactionState_TRANSACTION_STATE_COMMITTING
		}
	}
	view := s.Metadata.View()
	for _, p := range participants {
		if topic := view.TopicByID(p.GetTopicId()); topic != nil {
			status.Partitions = append(status.Partitions, &api.TopicPartition{Topic: topic.GetName(), Partition: p.GetPartition()})
		}
	}
	return status
}
