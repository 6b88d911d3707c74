package client

import (
	"context"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// TransactionState says how far a transaction has come.
type TransactionState string

// The states. A transaction that is committing or aborting is decided, and waits only for its markers.
const (
	TransactionOpen       TransactionState = "open"
	TransactionCommitting TransactionState = "committing"
	TransactionAborting   TransactionState = "aborting"

	// Only [Client.DescribeTransaction] reports these. Empty is for an id whose holder has not begun a transaction.
	TransactionCommitted TransactionState = "committed"
	TransactionAborted   TransactionState = "aborted"
	TransactionEmpty     TransactionState = "empty"
)

var transactionStates = map[pb.TransactionState]TransactionState{
	pb.TransactionState_TRANSACTION_STATE_OPEN:       TransactionOpen,
	pb.TransactionState_TRANSACTION_STATE_COMMITTING: TransactionCommitting,
	pb.TransactionState_TRANSACTION_STATE_ABORTING:   TransactionAborting,
	pb.TransactionState_TRANSACTION_STATE_COMMITTED:  TransactionCommitted,
	pb.TransactionState_TRANSACTION_STATE_ABORTED:    TransactionAborted,
	pb.TransactionState_TRANSACTION_STATE_EMPTY:      TransactionEmpty,
}

// TransactionStatus describes a transaction.
type TransactionStatus struct {
	// ID is the transactional id. ProducerID and Epoch tell its transactions apart.
	ID         string
	ProducerID int64
	Epoch      int32

	State TransactionState
	// Started is zero in the state [TransactionEmpty].
	Started time.Time
	Timeout time.Duration
	// Partitions is empty once the transaction has ended.
	Partitions []TopicPartition
	// Coordinator is the id of the broker that decides the outcome.
	Coordinator int32
}

// ListTransactions returns the transactions that are open or still ending, sorted by ID.
func (c *Client) ListTransactions(ctx context.Context) ([]TransactionStatus, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListTransactions, &pb.ListTransactionsRequest{})
	var list []TransactionStatus
	for _, t := range resp.GetTransactions() {
		list = append(list, transactionStatusOf(t))
	}
	return list, err
}

// DescribeTransaction returns a transactional id's open transaction, or else its holder's last.
// The error matches [ErrUnknownTransaction] if the id has never been used, or has expired.
func (c *Client) DescribeTransaction(ctx context.Context, id string) (TransactionStatus, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeTransaction, &pb.DescribeTransactionRequest{TransactionalId: id})
	return transactionStatusOf(resp.GetStatus()), err
}

func transactionStatusOf(t *pb.TransactionStatus) TransactionStatus {
	ref := t.GetTransaction()
	s := TransactionStatus{
		ID: ref.GetTransactionalId(), ProducerID: ref.GetProducerId(), Epoch: ref.GetEpoch(), State: transactionStates[t.GetState()],
		Timeout: time.Duration(t.GetTimeoutMs()) * time.Millisecond, Coordinator: t.GetCoordinator(),
	}
	if t.GetStartedMs() != 0 {
		s.Started = time.UnixMilli(t.GetStartedMs())
	}
	for _, p := range t.GetPartitions() {
		s.Partitions = append(s.Partitions, TopicPartition{p.GetTopic(), p.GetPartition()})
	}
	return s
}

// ProducerStatus is what a partition remembers of an idempotent or transactional producer.
type ProducerStatus struct {
	ProducerID int64
	// Epoch is the least that may still write. LastSequence is that of its last record in the epoch, or -1.
	Epoch, LastSequence int32
	// Active is the append time of its last batch or transaction marker.
	Active time.Time
	// OpenOffset is the first offset of its open transaction, which committed reads do not pass, or -1.
	OpenOffset int64
}

// DescribeProducers returns the producers that a partition remembers, least recently active first.
func (c *Client) DescribeProducers(ctx context.Context, p TopicPartition) ([]ProducerStatus, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeProducers, &pb.DescribeProducersRequest{Topic: p.Topic, Partition: p.Partition})
	var list []ProducerStatus
	for _, status := range resp.GetProducers() {
		s := ProducerStatus{
			ProducerID: status.GetProducerId(), Epoch: status.GetEpoch(), LastSequence: status.GetLastSequence(),
			Active: time.UnixMilli(status.GetActiveMs()), OpenOffset: -1,
		}
		if status.OpenOffset != nil {
			s.OpenOffset = status.GetOpenOffset()
		}
		list = append(list, s)
	}
	return list, err
}

// AbortTransaction aborts a transaction that [Client.ListTransactions] returned,
// and never a later one. Its producer can go on with the next. The error matches
// [ErrTransactionEnded] if it has committed, and [ErrUnknownTransaction] if it is long over.
func (c *Client) AbortTransaction(ctx context.Context, t TransactionStatus) error {
	ref := &pb.Transaction{TransactionalId: t.ID, ProducerId: t.ProducerID, Epoch: t.Epoch}
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.AbortTransaction, &pb.AbortTransactionRequest{Transaction: ref})
	return err
}
