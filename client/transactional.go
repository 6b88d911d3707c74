package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// TransactionConfig holds the settings of a transactional producer.
type TransactionConfig struct {
	// ID names the producer across restarts. A new producer aborts what the last
	// one with the id left open, and fences it.
	ID string
	// Timeout is how long a transaction may stay open, from its first write, before
	// the cluster aborts it: a minute by default, and at most 24 hours.
	Timeout time.Duration

	// These are as in [ProducerConfig].
	Compression     Compression
	Partitioner     Partitioner
	Linger          time.Duration
	BufferBytes     int
	DeliveryTimeout time.Duration
}

// TransactionalProducer writes records and group offsets in transactions, one at
// a time. It is safe for concurrent use.
type TransactionalProducer struct {
	producer *Producer
	id       string
	ofRun    bool // it is the producer of a Run, which rewinds its own member

	// turn holds a token from the start of a transaction until its outcome is known. It guards the rest.
	turn chan struct{}
	next *pb.Transaction // nil once fenced
	// usual holds the partitions that the next transaction is likely to write to.
	usual []*pb.TopicPartition
}

// NewTransactionalProducer takes over a transactional id, and returns a producer that must be closed.
func (c *Client) NewTransactionalProducer(ctx context.Context, cfg TransactionConfig) (*TransactionalProducer, error) {
	if cfg.ID == "" {
		return nil, invalid("a transactional producer needs an ID")
	}
	if cfg.Timeout < 0 {
		return nil, invalid("transaction timeout %v is negative", cfg.Timeout)
	}
	p, err := c.newProducer(ProducerConfig{
		Compression: cfg.Compression, Partitioner: cfg.Partitioner, Linger: cfg.Linger,
		BufferBytes: cfg.BufferBytes, DeliveryTimeout: cfg.DeliveryTimeout, StopOnFailure: true,
	}, true)
	if err != nil {
		return nil, err
	}
	tp := &TransactionalProducer{producer: p, id: cfg.ID, turn: make(chan struct{}, 1)}
	req := &pb.InitTransactionsRequest{TransactionalId: cfg.ID, TimeoutMs: millisUp(cfg.Timeout), Holder: newRequestID()}
	resp, err := call(ctx, c, writing, pb.BrokerServiceClient.InitTransactions, req)
	if codeOf(err) == pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED {
		err = tp.fenced()
	}
	if err != nil {
		tp.Close()
		return nil, fmt.Errorf("take over transactional id %q: %w", cfg.ID, err)
	}
	tp.next = resp.GetNext()
	return tp, nil
}

// Close stops the producer. A transaction that is under way fails, and if it is
// open, stays so until its timeout or the id's next producer.
func (tp *TransactionalProducer) Close() {
	p := tp.producer
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	p.end()
	p.goroutines.Wait()
}

// Transact runs fn in a transaction, and commits it if fn returns nil and every
// write succeeded. An error or a panic aborts it. An error matches one of these,
// never both:
//
//   - [ErrAborted], with its cause: nothing took effect. The producer can go on
//     with the next transaction, unless the cause is [ErrFenced] or [ErrClosed].
//   - [ErrOutcomeUnknown]: all of it took effect or none, and the cluster did not
//     say which in time. The producer keeps asking, and the next Transact waits for that.
//
// After either, the client's group members hand out again what is not committed,
// except those that commit through another producer or [Group.Commit]. So a loop over
// [Group.Batches] can simply go on. Ending a transaction outlasts ctx by up to two seconds.
func (tp *TransactionalProducer) Transact(ctx context.Context, fn func(tx *Txn) error) (err error) {
	committed := false
	defer func() {
		if !committed {
			tp.rewindConsumers()
		}
	}()
	tx, err := tp.begin(ctx)
	if err != nil {
		return &abortedError{err}
	}
	returned := false
	defer func() {
		if !returned {
			_ = tp.finish(ctx, tx, errors.New("its function did not return"))
		}
	}()
	err = fn(tx)
	returned = true
	err = tp.finish(ctx, tx, err)
	committed = err == nil
	return err
}

func (tp *TransactionalProducer) begin(ctx context.Context) (*Txn, error) {
	p := tp.producer
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case tp.turn <- struct{}{}:
	case <-p.life.Done():
		return nil, errProducerClosed
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the previous transaction to end: %w", ctx.Err())
	case <-time.After(p.client.timeout):
		return nil, failure(fmt.Sprintf("the previous transaction of %q did not end within %v", tp.id, p.client.timeout), ErrUnavailable)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closing || p.life.Err() != nil:
		<-tp.turn
		return nil, errProducerClosed
	case tp.next == nil:
		<-tp.turn
		return nil, tp.fenced()
	}
	// The last transaction left no batch behind, so its failures end with it.
	p.txn = &Txn{owner: tp, ref: tp.next, usual: tp.usual, written: map[*sendQueue]bool{}, staged: map[*Group]positions{}}
	p.halted, p.failures = nil, failureLog{}
	return p.txn, nil
}

func (tp *TransactionalProducer) fenced() error {
	return failure(fmt.Sprintf("another producer has taken transactional id %q, or it expired after a week without use", tp.id), ErrFenced)
}

// finish commits tx, or aborts it for cause, and gives up the turn once the cluster knows.
func (tp *TransactionalProducer) finish(ctx context.Context, tx *Txn, cause error) error {
	cause = tx.seal(ctx, cause)
	commit := cause == nil
	var outcome error
	if !commit {
		outcome = &abortedError{cause}
	}
	if len(tx.written) == 0 && len(tx.staged) == 0 && !tx.stagedLone { // the cluster has not heard of it
		<-tp.turn
		return outcome
	}
	tp.usual = tx.broadPartitions()

	ctx, cancel := wait.Outlast(ctx, windDown)
	defer cancel()
	resp, err := tp.end(ctx, tx.ref, commit)
	answered := err == nil || codeOf(err) == pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED
	switch {
	case resp.GetCommitted():
		for g, reached := range tx.staged {
			g.noteCommitted(reached)
		}
	case commit && (!answered || errors.Is(err, ErrOutcomeUnknown)):
		tx.markUnsure()
		outcome = failure("the transaction may or may not have committed: "+err.Error(), ErrOutcomeUnknown, err)
		if answered {
			outcome = failure("the transaction may or may not have committed: "+tp.fenced().Error(), ErrOutcomeUnknown, ErrFenced)
		}
	case answered && tp.next == nil:
		outcome = abortedBy(tp.fenced(), cause)
	case resp.GetAbortReason() != "":
		outcome = abortedBy(errors.New(resp.GetAbortReason()), cause)
	case commit:
		outcome = &abortedError{errors.New("the coordinator gave no reason")}
	}
	tx.unstage()
	if answered {
		<-tp.turn
	} else {
		tp.keepAsking(tx.ref, commit)
	}
	return outcome
}

// abortedBy puts the cluster's reason first, since the caller's error usually follows from it.
func abortedBy(reason, cause error) error {
	message := reason.Error()
	if errors.Is(cause, ErrGroupBehind) { // here it is the other way round
		message += ": " + cause.Error()
	}
	return &abortedError{failure(message, reason, cmp.Or(cause, reason))}
}

func (tp *TransactionalProducer) end(ctx context.Context, ref *pb.Transaction, commit bool) (*pb.EndTransactionResponse, error) {
	req := &pb.EndTransactionRequest{Transaction: ref, Commit: commit}
	resp, err := call(ctx, tp.producer.client, writing, pb.BrokerServiceClient.EndTransaction, req)
	if err == nil || codeOf(err) == pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED {
		tp.next = resp.GetNext()
	}
	return resp, err
}

// keepAsking ends a transaction in the background. It cannot be left to the next
// Transact, whose batch may be waiting for the offsets that this one holds.
func (tp *TransactionalProducer) keepAsking(ref *pb.Transaction, commit bool) {
	p := tp.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing {
		return
	}
	p.goroutines.Go(func() {
		for pause := retryPause; wait.Sleep(p.life, pause); {
			_, err := tp.end(p.life, ref, commit)
			if err == nil || codeOf(err) == pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED {
				<-tp.turn
				return
			} else if forbidden(err) {
				pause = time.Second // a wrong password is costly to check
			}
		}
	})
}

// rewindConsumers rewinds every member whose batches may have been meant for a
// transaction that failed, perhaps before it could name them. A needless rewind
// or a missed one costs only time: Txn.CommitOffsets takes no gap and no overlap.
func (tp *TransactionalProducer) rewindConsumers() {
	if tp.ofRun {
		return
	}
	for member := range tp.producer.client.groups.Range {
		g := member.(*Group)
		g.mu.Lock()
		unattached := g.loop != runLoop && !g.commitsAlone && (g.partner == nil || g.partner.producer.life.Err() != nil)
		ours := unattached || g.partner == tp
		g.mu.Unlock()
		if ours {
			g.rewind()
		}
	}
}
