package traffic

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	// A tombstone has no value, so its name goes in this header.
	nameHeader = "name"
	tableKeys  = 24
	// A value is a unique name and then padding, which the history leaves out.
	padding         = "."
	maxPaddingBytes = 400
	// maxUnsettled is more than a producer sends during the longest outage.
	maxUnsettled = 1000
	// An abandoned transaction holds up readers for this long.
	transactionTimeout = 1500 * time.Millisecond
)

// A sink is a producer or a transaction.
type sink interface {
	Enqueue(context.Context, client.Record) (client.Ack, error)
}

// begin records a write as of unknown outcome. It returns its index in the history, and the record to send.
func (a *actor) begin(write *history.Write) (index int, record client.Record) {
	write.Producer, write.Value, write.Outcome, write.Start = a.name, a.unique(), history.Unknown, a.Recorder.Now()
	record = client.Record{Topic: write.Partition.Topic, Partition: write.Partition.Number}
	if write.Partition == table {
		// Low keys are often superseded, and high ones live through many compactions.
		write.Key, write.Tombstone = fmt.Sprint("key", a.random.IntN(1+a.random.IntN(tableKeys))), a.oneIn(4)
		record.Key = []byte(write.Key)
	}
	if write.Tombstone {
		record.Headers = []client.Header{{Key: nameHeader, Value: []byte(write.Value)}}
	} else {
		record.Value = []byte(write.Value + strings.Repeat(padding, a.random.IntN(maxPaddingBytes)))
	}
	a.Recorder.With(func(h *history.History) { index, h.Writes = len(h.Writes), append(h.Writes, *write) })
	return index, record
}

// recordOf is the inverse of begin.
func recordOf(r client.Record) history.Record {
	record := history.Record{Offset: r.Offset, AppendMs: r.AppendTime.UnixMilli(), Key: string(r.Key), Tombstone: r.Value == nil}
	record.Value = strings.TrimRight(string(r.Value), padding)
	if record.Tombstone && len(r.Headers) == 1 && r.Headers[0].Key == nameHeader {
		record.Value = string(r.Headers[0].Value)
	}
	return record
}

// send records a write, enqueues it, and returns a function that waits for its outcome and records that.
func (a *actor) send(ctx context.Context, to sink, write history.Write) (settle func() (offset int64, err error)) {
	index, record := a.begin(&write)
	ack, err := to.Enqueue(ctx, record)
	return func() (int64, error) {
		var position client.Position
		if err == nil {
			// The delivery timeout bounds this, and so does closing the producer.
			position, err = ack.Wait(context.Background())
		}
		write.End, write.Offset = a.Recorder.Now(), position.Offset
		write.Outcome, write.Error = outcomeOf(err)
		a.Recorder.With(func(h *history.History) { h.Writes[index] = write })
		a.note(err)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.acknowledged[write.Partition] = max(a.acknowledged[write.Partition], position.Offset)
		return position.Offset, err
	}
}

func (w *Workload) startProducer(name string, through *client.Client, to []history.Partition, interval time.Duration) {
	w.startClient(&w.writers, history.Client{Name: name, Role: history.Producer, Partitions: to}, through, func(a *actor) { a.produce(to, interval) })
}

// produce sends small bursts, and does not wait for one before it sends the next.
func (a *actor) produce(to []history.Partition, interval time.Duration) {
	producer, err := a.client.NewProducer(client.ProducerConfig{
		Partitioner: client.ExplicitPartition, Compression: pick(a.random, client.NoCompression, client.NoCompression, client.Snappy),
	})
	if err != nil {
		a.note(err)
		return
	}
	var settling sync.WaitGroup
	room := make(chan struct{}, maxUnsettled)
	for a.pace(interval) {
		partition := choose(a, to)
		for range 1 + a.random.IntN(4) {
			room <- struct{}{}
			settle := a.send(a.ctx, producer, history.Write{Partition: partition})
			settling.Go(func() {
				_, _ = settle() // It is in the history.
				<-room
			})
		}
	}
	settling.Wait()
	a.note(producer.Close(a.ctx))
}

// transact commits, aborts and abandons transactions. After abandoning one it either
// takes the id over, as a restarted service does, or leaves it to time out.
func (a *actor) transact() {
	first := true
	for id := a.unique(); a.pace(retryPause); id = pick(a.random, id, id, a.unique()) {
		producer, err := a.client.NewTransactionalProducer(a.ctx, client.TransactionConfig{
			ID: id, Timeout: transactionTimeout, Partitioner: client.ExplicitPartition,
		})
		if err != nil {
			a.note(err)
			continue
		}
		// A run's first transaction aborts, so that even a short one has both outcomes.
		for alive := true; alive && a.pace(100*time.Millisecond); first = false {
			alive = a.transactOnce(producer, first || a.oneIn(5))
		}
		producer.Close()
	}
}

func (a *actor) transactOnce(producer *client.TransactionalProducer, abort bool) (alive bool) {
	t := history.Transaction{Producer: a.name, Name: a.unique()}
	abandon := a.oneIn(30)
	var unsettled []func() (int64, error)
	// A context that ended at the stop would leave the last transaction to time out.
	ctx := context.WithoutCancel(a.ctx)
	err := producer.Transact(ctx, func(tx *client.Txn) error {
		// One record goes where it is never trimmed, so that an unknown outcome can be read off the log.
		for i := range 2 + a.random.IntN(3) {
			partition := pick(a.random, sources...)
			if i == 0 {
				partition = pick(a.random, events...)
			}
			unsettled = append(unsettled, a.send(ctx, tx, history.Write{Partition: partition, Transaction: t.Name}))
		}
		// The rest may still be on their way when the end is asked for.
		_, err := unsettled[0]()
		unsettled = unsettled[1:]
		a.linger(10 * time.Millisecond)
		if abandon {
			producer.Close()
		}
		t.Start = a.Recorder.Now()
		if abort || abandon {
			return errOnPurpose
		}
		return err
	})
	t.End = a.Recorder.Now()
	t.Outcome, t.Error = outcomeOf(err)
	a.Recorder.With(func(h *history.History) { h.Transactions = append(h.Transactions, t) })
	a.note(err)
	for _, settle := range unsettled {
		_, _ = settle() // It is in the history.
	}
	// An attempt to take the id that timed out can arrive late, and fence its successor.
	return !abandon && !errors.Is(err, client.ErrFenced)
}
