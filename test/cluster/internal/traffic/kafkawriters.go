package traffic

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// transactionLost is what a producer hears once its transaction has timed out, a late request has taken its id, or the id has expired.
var transactionLost = []error{
	kerr.InvalidProducerIDMapping, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
	kerr.TransactionAbortable,
}

// sendKafka records a write and enqueues it. Once its outcome is recorded too, it calls settled.
//
// No error means "not written". franz-go reports how the last attempt ended, and
// an earlier one may have been stored and lost its reply.
func (a *actor) sendKafka(k *kafkaClient, write history.Write, settled func(error)) {
	write.Kafka = true
	index, r := a.begin(&write)
	record := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(header))
	}
	k.Produce(context.Background(), record, func(r *kgo.Record, err error) {
		write.End = a.Recorder.Now()
		if err == nil {
			write.Outcome, write.Offset = history.Done, r.Offset
		} else {
			write.Error = err.Error()
		}
		a.Recorder.With(func(h *history.History) { h.Writes[index] = write })
		settled(err)
	})
}

// identify gets a producer id before the first record needs one. franz-go holds a sync.Mutex
// while it asks, and virtual time would stand still if two partitions' leaders waited for that.
func (a *actor) identify(k *kafkaClient) bool {
	_, _, err := k.ProducerID(a.ctx)
	a.noteKafka(err, transactionLost...)
	return err == nil
}

// produceKafka sends small bursts and retries for ever, so only closing the client may fail a record.
func (a *actor) produceKafka() {
	// By default franz-go would hide a broken sequence, by taking a new epoch.
	k, err := a.dialKafka(kgo.StopProducerOnDataLossDetected(), kgo.MaxBufferedRecords(maxUnsettled))
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.close()
	for !a.identify(k) {
		if !a.pace(retryPause) {
			return
		}
	}
	var settling sync.WaitGroup
	defer settling.Wait()
	for a.pace(40 * time.Millisecond) {
		partition := choose(a, sources)
		for range 1 + a.random.IntN(4) {
			settling.Add(1)
			a.sendKafka(k, history.Write{Partition: partition}, func(err error) {
				defer settling.Done()
				if err != nil && a.readers.ctx.Err() == nil {
					a.surprise(err)
				}
			})
		}
	}
}

// firstProtocol keeps franz-go from KIP-890's second transaction protocol, which it takes wherever that is offered.
func firstProtocol() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
	return kgo.MaxVersions(versions)
}

// transactKafka commits, aborts and abandons transactions, as transact does.
func (a *actor) transactKafka(options ...kgo.Opt) {
	first := true
	for id := a.unique(); a.pace(retryPause); id = pick(a.random, id, id, a.unique()) {
		k, err := a.dialKafka(append([]kgo.Opt{kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout)}, options...)...)
		if err != nil {
			a.surprise(err)
			return
		}
		for alive := a.identify(k); alive && a.pace(100*time.Millisecond); first = false {
			if err := k.BeginTransaction(); err != nil {
				a.noteKafka(err, transactionLost...)
				break
			}
			_, alive = a.transactKafkaOnce(k, first || a.oneIn(5), func(name string) error { return a.fillKafka(k, a.someWrites(name)) })
		}
		k.close()
	}
}

// transactKafkaOnce reports whether the client may go on. With a new epoch it always may, whatever is still on its way.
// In the first protocol a delayed request can join or end the next transaction, so a client that has lost a connection makes way for another.
func (a *actor) transactKafkaOnce(k *kafkaClient, abort bool, fill func(transaction string) error) (committed, alive bool) {
	// It stays refused unless a commit is sent.
	t := history.Transaction{Producer: a.name, Name: a.unique(), Outcome: history.Refused, Kafka: true}
	// A context that ended at the stop would leave the last transaction to time out.
	ctx := a.readers.ctx
	_, epoch, unidentified := k.ProducerID(ctx)
	if unidentified != nil {
		a.noteKafka(unidentified, transactionLost...)
		return false, false
	}
	err := fill(t.Name)
	a.linger(10 * time.Millisecond)
	t.Start = a.Recorder.Now()
	ended := errOnPurpose
	switch abandon := a.oneIn(30); {
	case abandon:
		t.Error = errOnPurpose.Error()
	case abort || err != nil:
		t.Error = errors.Join(errOnPurpose, err).Error()
		ended = k.EndTransaction(ctx, kgo.TryAbort)
		a.noteKafka(ended, transactionLost...)
	default:
		ended = k.EndTransaction(ctx, kgo.TryCommit)
		a.noteKafka(ended, transactionLost...)
		t.Outcome, t.Error = commitOutcome(ended)
	}
	t.End = a.Recorder.Now()
	if ended == nil {
		_, next, unknown := k.ProducerID(ctx)
		t.NewEpoch = unknown == nil && next != epoch
		alive = t.NewEpoch || (unknown == nil && err == nil && !k.disconnected.Load())
	}
	a.Recorder.With(func(h *history.History) { h.Transactions = append(h.Transactions, t) })
	return t.Outcome == history.Done, alive
}

// someWrites has one record that is never trimmed, so that an unknown outcome can be read off the log.
func (a *actor) someWrites(transaction string) []history.Write {
	writes := []history.Write{{Partition: pick(a.random, events...), Transaction: transaction}}
	for range 1 + a.random.IntN(3) {
		writes = append(writes, history.Write{Partition: pick(a.random, sources...), Transaction: transaction})
	}
	return writes
}

// fillKafka writes a transaction's records and waits for them all, as franz-go requires before the end.
func (a *actor) fillKafka(k *kafkaClient, writes []history.Write) (err error) {
	results := make(chan error, len(writes))
	for _, write := range writes {
		a.sendKafka(k, write, func(err error) { results <- err })
	}
	for range writes {
		result := <-results
		a.noteKafka(result, transactionLost...)
		err = errors.Join(err, result)
	}
	return err
}

// commitOutcome trusts only the error by which franz-go says that it sent nothing.
// Even a fencing may be the answer to the retry of a commit that took effect.
func commitOutcome(err error) (outcome history.Outcome, reason string) {
	switch {
	case err == nil:
		return history.Done, ""
	case errors.Is(err, kerr.OperationNotAttempted):
		return history.Refused, err.Error()
	}
	return history.Unknown, err.Error()
}
