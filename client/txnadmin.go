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
)

var transactionStates = map[pb.TransactionState]TransactionState{
	pb.TransactionState_TRANSACTION_STATE_OPEN:       TransactionOpen,
	pb.TransactionState_TRANSACTION_STATE_COMMITTING: TransactionCommitting,
	pb.TransactionState_TRANSACTION_STATE_ABORTING:   TransactionAborting,
}

// TransactionStatus describes a transaction that is open or still ending.
type TransactionStatus struct {
	// ID is the transactional id. ProducerID and Epoch tell its transactions apart.
	ID         string
	ProducerID int64
	Epoch      int32

	State      TransactionState
	Started    time.Time
	Timeout    time.Duration
	Partitions []TopicPartition
	// Coordinator is the id of the broker that decides the outcome.
	Coordinator int32
}

// ListTransactions returns the transactions that are open or still ending, sorted by ID.
func (c *Client) ListTransactions(ctx context.Context) ([]TransactionStatus, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListTransactions, &pb.ListTransactionsRequest{})
	var list []TransactionStatus
	for _, t := range resp.GetTransactions() {
		ref := t.GetTransaction()
		s := TransactionStatus{
			ID: ref.GetTransactionalId(), ProducerID: ref.GetProducerId(), Epoch: ref.GetEpoch(), State: transactionStates[t.GetState()],
			Started: time.UnixMilli(t.GetStartedMs()), Timeout: time.Duration(t.GetTimeoutMs()) * time.Millisecond, Coordinator: t.GetCoordinator(),
		}
		for _, p := range t.GetPartitions() {
			s.Partitions = append(s.Partitions, TopicPartition{p.GetTopic(), p.GetPartition()})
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
