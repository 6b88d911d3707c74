package coordinator

import (
	"cmp"
	"context"
	"math"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	operatorsAbort = "an operator aborted it"

	defaultTransactionMs = 60_000
)

// Transactions opens and ends producers' transactions (KIP-98).
type Transactions struct {
	*env
	initTransactions forward.Method[*statepb.InitTransactions, *statepb.TransactionState]
	addParticipants  forward.Method[*statepb.AddParticipants, *statepb.CoordinatorResult]
	endTransaction   forward.Method[*statepb.EndTransaction, *statepb.TransactionState]
	describeID       forward.Method[*api.DescribeTransactionRequest, *api.DescribeTransactionResponse]
	// verifyParticipant takes a Raft group, and those above a transactional id.
	verifyParticipant forward.Method[*statepb.VerifyParticipant, *statepb.Verified]
}

func newTransactions(e *env) *Transactions {
	return &Transactions{
		env:               e,
		initTransactions:  byName(e, "transactional id", forward.Serve(e.terms, forward.Repeatable, (*runtime).initProducer)),
		addParticipants:   byName(e, "transactional id", forward.Serve(e.terms, forward.Repeatable, (*runtime).addParticipants)),
		endTransaction:    byName(e, "transactional id", forward.Serve(e.terms, forward.Once, (*runtime).endTransaction)),
		describeID:        byName(e, "transactional id", forward.Serve(e.terms, forward.Reads, (*runtime).describeID)),
		verifyParticipant: forward.Serve(e.terms, forward.Reads, (*runtime).verify),
	}
}

// listTransactions asks for those that are open or still ending.
func listTransactions() *statepb.CoordinatorQuery {
	return &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}}
}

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
func (s *Transactions) InitTransactions(ctx context.Context, request *api.InitTransactionsRequest) (*api.InitTransactionsResponse, error) {
	maxTransactionMs := s.Metadata.View().Settings().TransactionMaxTimeoutMs
	timeoutMs := cmp.Or(request.GetTimeoutMs(), min(defaultTransactionMs, maxTransactionMs))
	if timeoutMs < 0 || timeoutMs > maxTransactionMs {
		return nil, errcode.New(errcode.Invalid, "a transaction timeout is 1 to %d ms, not %d", maxTransactionMs, timeoutMs)
	}
	if request.GetHolder() == 0 {
		return nil, errcode.New(errcode.Invalid, "holder is a random number other than 0")
	}
	state, err := s.initTransactions(ctx, request.GetTransactionalId(), &statepb.InitTransactions{Id: request.GetTransactionalId(), Holder: request.GetHolder(), TimeoutMs: timeoutMs})
	return &api.InitTransactionsResponse{Next: transactionOf(state.GetCurrent())}, err
}

// AddPartitions makes partitions part of a transaction.
func (s *Transactions) AddPartitions(ctx context.Context, request *api.AddPartitionsRequest) (*api.AddPartitionsResponse, error) {
	ref, err := transactionRef(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	var participants []*statepb.PartitionRef
	for _, p := range request.GetPartitions() {
		topic, err := s.Metadata.Topic(ctx, p.GetTopic(), "", p.GetPartition())
		if err != nil {
			return nil, err
		}
		participants = append(participants, &statepb.PartitionRef{TopicId: topic.GetId(), Partition: p.GetPartition()})
	}
	return &api.AddPartitionsResponse{}, s.Enlist(ctx, ref, participants...)
}

// Enlist returns once the participants are certain to get the transaction's marker.
// Nothing may be written for a transaction before that, or it could stay open for ever.
func (s *Transactions) Enlist(ctx context.Context, ref *statepb.TransactionRef, participants ...*statepb.PartitionRef) error {
	return s.enlist(ctx, &statepb.AddParticipants{Transaction: ref, Participants: participants})
}

func (s *Transactions) enlist(ctx context.Context, add *statepb.AddParticipants) error {
	_, err := s.addParticipants(ctx, add.GetTransaction().GetId(), add)
	if errcode.CodeOf(err) == errcode.OutcomeUnknown {
		// What the caller cares about is its own write, which has not been made.
		return errcode.New(errcode.Unavailable, "add to the transaction: %v", err)
	}
	return err
}

func (s *Transactions) end(ctx context.Context, transaction *api.Transaction, commit bool, abortReason string) (*statepb.TransactionState, error) {
	ref, err := transactionRef(transaction)
	if err != nil {
		return nil, err
	}
	return s.endTransaction(ctx, ref.GetId(), &statepb.EndTransaction{Transaction: ref, Commit: commit, AbortReason: abortReason})
}

// EndTransaction commits or aborts a transaction, or tells how it ended.
func (s *Transactions) EndTransaction(ctx context.Context, request *api.EndTransactionRequest) (*api.EndTransactionResponse, error) {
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
func (s *Transactions) AbortTransaction(ctx context.Context, request *api.AbortTransactionRequest) (*api.AbortTransactionResponse, error) {
	id := request.GetTransaction().GetTransactionalId()
	state, err := s.end(ctx, request.GetTransaction(), false, operatorsAbort)
	if errcode.CodeOf(err) == errcode.ProducerFenced {
		return nil, errcode.New(errcode.UnknownTransaction, "%q has no such open transaction", id)
	} else if err == nil && state.GetLast().GetCommitted() {
		return nil, errcode.New(errcode.TransactionEnded, "the transaction of %q has already committed", id)
	} else if err == nil {
		s.Logger.Info("aborted a transaction on request", "transactional_id", id)
	}
	return &api.AbortTransactionResponse{}, err
}
