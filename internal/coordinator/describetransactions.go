package coordinator

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// ListTransactions returns the transactions that are open or still ending.
func (s *Transactions) ListTransactions(ctx context.Context, _ *api.ListTransactionsRequest) (*api.ListTransactionsResponse, error) {
	var list []*api.TransactionStatus
	err := s.eachTransaction(ctx, func(leader int32, state *statepb.TransactionState) {
		list = append(list, statusOf(s.Metadata.View(), coordstate.StandingOf(state, nil), leader))
	})
	slices.SortFunc(list, func(a, b *api.TransactionStatus) int {
		return cmp.Compare(a.GetTransaction().GetTransactionalId(), b.GetTransaction().GetTransactionalId())
	})
	return &api.ListTransactionsResponse{Transactions: list}, err
}

func statusOf(view *metadata.View, standing coordstate.Standing, leader int32) *api.TransactionStatus {
	status := &api.TransactionStatus{
		Transaction: transactionOf(standing.Transaction), State: standing.State,
		StartedMs: standing.StartedMs, TimeoutMs: standing.TimeoutMs, Coordinator: leader,
	}
	for _, p := range standing.Participants {
		if topic := view.TopicByID(p.GetTopicId()); topic != nil {
			status.Partitions = append(status.Partitions, &api.TopicPartition{Topic: topic.GetName(), Partition: p.GetPartition()})
		}
	}
	return status
}

// DescribeTransaction returns a transactional id's open transaction, or else its holder's last (KIP-664).
func (s *Transactions) DescribeTransaction(ctx context.Context, request *api.DescribeTransactionRequest) (*api.DescribeTransactionResponse, error) {
	if err := s.Metadata.View().CheckLevel(metadata.LevelEpochBumps, "describing a transactional id"); err != nil {
		return nil, err
	}
	return s.describeID(ctx, request.GetTransactionalId(), request)
}

// DescribeLocalTransaction is DescribeTransaction for a client that finds the coordinator itself.
func (s *Transactions) DescribeLocalTransaction(ctx context.Context, id string) (*api.DescribeTransactionResponse, error) {
	r, err := s.leadFor(ctx, "transactional id", id)
	if err != nil {
		return nil, err
	}
	return r.describeID(ctx, &api.DescribeTransactionRequest{TransactionalId: id})
}

func (r *runtime) describeID(ctx context.Context, request *api.DescribeTransactionRequest) (*api.DescribeTransactionResponse, error) {
	id, marked := request.GetTransactionalId(), r.marked()
	var standing coordstate.Standing
	var known bool
	err := r.leader.Read(ctx, func(state *coordstate.Machine) error {
		standing, known = state.Standing(id, marked)
		return nil
	})
	if err != nil {
		return nil, err
	} else if !known {
		return nil, errcode.New(errcode.UnknownTransaction, "transactional id %q has never been used, or has expired", id)
	}
	// Kafka's tool reports a transaction as hanging in a partition that is left out.
	view := r.Metadata.View()
	if slices.ContainsFunc(standing.Participants, func(p *statepb.PartitionRef) bool {
		return p.GetTopicId() != metadata.CoordinatorsID && view.TopicByID(p.GetTopicId()) == nil && !view.Deleted(p.GetTopicId())
	}) {
		if view, err = r.Metadata.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return &api.DescribeTransactionResponse{Status: statusOf(view, standing, r.Self.Node), Current: transactionOf(standing.Current)}, nil
}

// LocalTransactions returns the standing of every id of the coordinators that this node leads, and the
// time now. It fails while any coordinator has no leader.
func (s *Transactions) LocalTransactions(ctx context.Context) (all []coordstate.Standing, now time.Time, err error) {
	err = s.eachLed(ctx, func(r *runtime) error {
		marked := r.marked()
		return r.leader.Read(ctx, func(state *coordstate.Machine) error {
			all, now = append(all, state.Standings(marked)...), r.leader.Now()
			return nil
		})
	})
	return all, now, err
}

// CountOpen returns how many transactions are open or ending in the coordinators that
// this node leads, and the age of the oldest. It sends no message.
func (s *Transactions) CountOpen() (count int, oldest time.Duration) {
	for _, r := range s.leading(s.Metadata.View()) {
		if r == nil {
			continue
		}
		for _, state := range r.leader.Applied().Query(listTransactions()).GetTransactions() {
			started := time.UnixMilli(coordstate.StandingOf(state, nil).StartedMs)
			count, oldest = count+1, max(oldest, r.leader.Now().Sub(started))
		}
	}
	return count, oldest
}
