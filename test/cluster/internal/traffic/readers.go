package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	billingGroup, copyGroup = "billing", "copying"
	// A session is short enough for some faults to evict a member. At a slow pace it is longer, for fewer heartbeats.
	minSession, maxSession = time.Second, 2 * time.Second
	maxMembership          = 6 * time.Second
)

// A cursor is a plain reader of one partition.
type cursor struct {
	partition   history.Partition
	uncommitted bool
	kafka       bool
	rack        string
}

func (c cursor) config(from client.Start) client.ReadConfig {
	config := client.ReadConfig{Topic: c.partition.Topic, Partitions: []int32{c.partition.Number}, From: from}
	if c.uncommitted {
		config.Isolation = client.ReadUncommitted
	}
	return config
}

func recordsOf(batch client.Batch) []history.Record {
	records := make([]history.Record, len(batch.Records))
	for i, r := range batch.Records {
		records[i] = recordOf(r)
	}
	return records
}

// record completes a poll with a batch, and adds it to the history.
func (a *actor) record(poll history.Poll, batch client.Batch) history.Poll {
	poll.End, poll.Reader, poll.Records = a.Recorder.Now(), cmp.Or(poll.Reader, a.name), recordsOf(batch)
	poll.Partition = history.Partition{Topic: batch.Topic, Number: batch.Partition}
	a.Recorder.With(func(h *history.History) { h.Polls = append(h.Polls, poll) })
	return poll
}

// advance notes the next offset that a reader is due.
func (w *Workload) advance(c cursor, next int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.positions[c] = next
}

func (w *Workload) startReader(c cursor, through *client.Client) {
	name := fmt.Sprint("reader of ", c.partition)
	if c.uncommitted {
		name = "uncommitted " + name
	}
	if c.rack != "" {
		name += " in " + c.rack
	}
	w.advance(c, 0)
	w.startClient(&w.readers, history.Client{Name: name, Role: history.Reader, Partitions: []history.Partition{c.partition}}, through, func(a *actor) { a.read(c) })
}

// read follows a partition from its beginning, and after an error goes on where it was.
func (a *actor) read(c cursor) {
	for next := int64(0); a.pace(retryPause); {
		start := a.Recorder.Now()
		ctx, stop := a.untilRest()
		for batch, err := range a.client.ReadBatches(ctx, c.config(client.AtOffset(next))) {
			if gone, ok := errors.AsType[*client.OutOfRangeError](err); ok && gone.Lost() > 0 && (c.partition == trimmed || c.partition == expiring) {
				next = gone.StartOffset // The checker knows how much may have been removed.
				a.advance(c, next)
				break
			} else if err != nil {
				a.note(err)
				break
			}
			start, next = a.record(history.Poll{Span: history.Span{Start: start}, Uncommitted: c.uncommitted}, batch).End, batch.Next.Offset
			a.advance(c, next)
		}
		stop()
	}
}

// serve joins a group again and again, each time for a while, so that partitions keep changing hands.
func (a *actor) serve(config client.GroupConfig, handle func(context.Context, client.Batch, history.Poll) error) {
	config.Topics, config.SessionTimeout, config.Logger = []string{eventsTopic}, a.stretch(minSession, maxSession), testkit.Quiet
	for a.pace(retryPause) {
		start := a.Recorder.Now()
		member, err := a.client.JoinGroup(a.ctx, config)
		if err != nil {
			a.note(err)
			continue
		}
		membership, stop := a.stay(a.upTo(maxMembership))
		err = member.Run(membership, func(ctx context.Context, batch client.Batch) error {
			poll := a.record(history.Poll{Span: history.Span{Start: start}, Group: config.Group}, batch)
			start = poll.End
			return handle(ctx, batch, poll)
		})
		a.note(err)
		stop()
		leaving, cancel := context.WithTimeout(context.Background(), config.SessionTimeout)
		a.note(member.Close(leaving))
		cancel()
	}
}

// gather holds up a member now and then, so that several batches share each commit.
func (a *actor) gather(last *time.Time) {
	if time.Since(*last) > 100*time.Millisecond {
		a.linger(40 * time.Millisecond)
		*last = time.Now()
	}
}

// bill reads at least once.
func (a *actor) bill() {
	var rested time.Time
	a.serve(client.GroupConfig{Group: billingGroup}, func(context.Context, client.Batch, history.Poll) error {
		a.gather(&rested)
		return nil
	})
}

// copyEvents copies exactly once. Run does not say how its transactions end, so only the log can.
func (a *actor) copyEvents() {
	var settling sync.WaitGroup
	defer settling.Wait()
	var current *client.Txn
	var name string
	config := client.GroupConfig{Group: copyGroup, Guarantee: client.ExactlyOnce, Transactions: client.TransactionConfig{
		Timeout: transactionTimeout, Partitioner: client.ExplicitPartition,
	}}
	a.serve(config, func(ctx context.Context, batch client.Batch, poll history.Poll) error {
		if batch.Txn() != current {
			current, name = batch.Txn(), a.unique()
			a.Recorder.With(func(h *history.History) {
				h.Transactions = append(h.Transactions, history.Transaction{Span: poll.Span, Producer: a.name, Name: name, Outcome: history.Unknown})
			})
			a.linger(40 * time.Millisecond)
		}
		for _, r := range poll.Records {
			settle := a.send(ctx, current, history.Write{Partition: copies, Transaction: name, CopyOf: r.Value})
			settling.Go(func() { _, _ = settle() }) // A failure aborts the transaction, and is in the history.
		}
		if a.oneIn(200) {
			return fmt.Errorf("%s: %w", name, errOnPurpose)
		}
		return nil
	})
}
