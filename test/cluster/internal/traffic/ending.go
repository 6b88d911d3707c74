package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// The methods in this file are for one goroutine at a time.

const salvageTimeout = 2 * time.Second

// await calls attempt until it succeeds or the actor's context ends.
func (a *actor) await(what string, attempt func() error) error {
	return testkit.Await(a.ctx, what, a.stretch(retryPause, maxUrgentPause), attempt)
}

// WarmUp waits until traffic of every kind is under way, for the faults to meet.
func (w *Workload) WarmUp(ctx context.Context) error {
	a := w.newActor(ctx, "warm-up", w.patient)
	defer close(w.warm)
	if err := errors.Join(a.awaitGroups(map[history.Partition]int64{events[0]: 0, events[1]: 0}), a.awaitDoomedObjects()); err != nil {
		return err
	}
	return a.await("traffic of every kind", func() error {
		_, _ = a.readEnd(expiring) // A read that fails says nothing.
		var untried []string
		a.Recorder.With(func(h *history.History) { untried = checker.Untried(h) })
		if len(untried) > 0 {
			return fmt.Errorf("these have yet to succeed: %q", untried)
		}
		return nil
	})
}

func (a *actor) awaitGroups(past map[history.Partition]int64) error {
	for _, group := range a.groups {
		err := a.await(fmt.Sprintf("group %q to catch up", group.Name), func() error {
			offsets, err := a.fetchProgress(group.Name)
			for _, p := range events {
				if err == nil && offsets[p.Number] <= past[p] {
					err = fmt.Errorf("it is at %d in %v, which holds %d", offsets[p.Number], p, past[p])
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Touch gets a new record acknowledged in each partition, and returns their offsets.
func (w *Workload) Touch(ctx context.Context) (map[history.Partition]int64, error) {
	w.touches++
	a := w.newActor(ctx, fmt.Sprint("latecomer", w.touches), w.patient)
	producer, err := a.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, DeliveryTimeout: 5 * time.Second})
	if err != nil {
		return nil, err
	}
	defer producer.Close(ctx)
	offsets := map[history.Partition]int64{}
	for _, p := range partitions {
		err := a.await(fmt.Sprintf("%v to take a write", p), func() (err error) {
			offsets[p], err = a.send(ctx, producer, history.Write{Partition: p})()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

// Drain ends the traffic in good order, once a majority is healthy. It
// fails unless every partition takes a new record, every reader and group that
// lived through the faults gets that far, and every transaction ends. It leaves
// holds in force, so that the logs stay as they are for ReadBack.
func (w *Workload) Drain(ctx context.Context) error {
	defer context.AfterFunc(ctx, w.Close)()
	a := w.newActor(ctx, "drain", w.patient)
	w.conductor.enter(urgent)
	w.writers.stop()
	fresh, err := w.Touch(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(a.awaitGroups(fresh), a.awaitReaders(fresh)); err != nil {
		return err
	}
	w.members.stop()
	w.readers.stop()
	for _, p := range shrinking {
		if _, err := a.place("final", p.Topic); err != nil {
			return err
		}
	}
	return a.await("the transactions to end", func() error {
		open, err := a.client.ListTransactions(ctx)
		if len(open) > 0 {
			return fmt.Errorf("%+v", open)
		}
		return err
	})
}

func (a *actor) awaitReaders(past map[history.Partition]int64) error {
	return a.await("the readers to catch up", func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		for c, next := range a.positions {
			if next <= past[c.partition] {
				return fmt.Errorf("the reader %+v is at %d, and the partition holds %d", c, next, past[c.partition])
			}
		}
		return nil
	})
}

// ReadBack records, after Drain, every group's offsets and every partition's whole log from its present leader.
func (w *Workload) ReadBack(ctx context.Context) error {
	a := w.newActor(ctx, "read-back", w.patient)
	var errs []error
	for _, group := range storeGroups {
		errs = append(errs, a.await(fmt.Sprintf("the offsets of %q", group), func() error { return a.fetchStored(group) }))
	}
	for _, group := range a.groups {
		errs = append(errs, a.await(fmt.Sprintf("the offsets of %q", group.Name), func() error {
			_, err := a.fetchProgress(group.Name)
			return err
		}))
	}
	for _, p := range partitions {
		for _, uncommitted := range []bool{false, true} {
			errs = append(errs, a.await(fmt.Sprintf("the whole of %v", p), func() error { return a.readLog(cursor{partition: p, uncommitted: uncommitted}) }))
		}
	}
	return errors.Join(errs...)
}

// Salvage closes the workload and records the logs that can still be read. After
// a failure to recover, they show whether the cause is that records were lost.
func (w *Workload) Salvage() {
	w.Close()
	defer w.direct.close()
	c, err := w.newClient(patientTimeout)
	if err != nil {
		return
	}
	defer c.Close()
	for _, p := range partitions {
		ctx, cancel := context.WithTimeout(context.Background(), salvageTimeout)
		a := w.newActor(ctx, "salvage", c)
		_ = a.await("a log", func() error { return a.readLog(cursor{partition: p, uncommitted: true}) }) // The checker misses what is not there.
		cancel()
	}
}

func (a *actor) readLog(c cursor) error {
	start := a.Recorder.Now()
	offsets, err := a.readEnd(c.partition)
	if err != nil {
		return err
	}
	if !c.uncommitted && offsets.GetStableOffset() != offsets.GetEndOffset() {
		return fmt.Errorf("a transaction is still open at offset %d", offsets.GetStableOffset())
	}
	var records []history.Record
	config := c.config(client.Earliest)
	config.StopAtEnd = true
	for batch, err := range a.client.ReadBatches(a.ctx, config) {
		if err != nil {
			return err
		}
		records = append(records, recordsOf(batch)...)
	}
	topic, err := a.client.DescribeTopic(a.ctx, c.partition.Topic)
	if err != nil {
		return err
	}
	log := history.Log{
		Span: a.Recorder.Since(start), Partition: c.partition, Uncommitted: c.uncommitted, Records: records,
		Reader: fmt.Sprint("the log on broker ", topic.Partitions[c.partition.Number].Leader),
	}
	a.Recorder.With(func(h *history.History) { h.Logs = append(h.Logs, log) })
	return nil
}
