package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	// keptRecords is few enough that a replica that was down for a moment needs a base.
	keptRecords = 10
	// A hold is looked at this many times, at this interval. So it spans a round of retention and of compaction.
	holdChecks, holdCheckInterval = 3, 600 * time.Millisecond
)

// shrinking has a partition for each way in which records are removed.
var shrinking = []history.Partition{trimmed, table, expiring}

func (a *actor) trim() {
	for a.pace(250 * time.Millisecond) {
		a.trimOnce()
	}
}

func (a *actor) trimOnce() {
	a.mu.Lock()
	before := a.acknowledged[trimmed] - keptRecords
	a.mu.Unlock()
	if before <= 0 {
		return
	}
	a.Recorder.With(func(h *history.History) {
		h.Trims = append(h.Trims, history.Trim{Start: a.Recorder.Now(), Partition: trimmed, Before: before})
	})
	if _, err := a.hasty.TrimPartition(a.ctx, trimmed.Topic, trimmed.Number, before); !errors.Is(err, client.ErrHeld) {
		a.note(err)
	}
}

// hold places a hold on each shrinking topic in turn, watches it and releases it.
func (a *actor) hold() {
	for turn := 0; a.pace(retryPause); turn++ {
		// A name is never used again, or a release that arrived late could end the next hold.
		p, name := shrinking[turn%len(shrinking)], a.unique()
		index, err := a.place(name, p.Topic)
		if err != nil {
			return
		}
		a.watchHeld(p)
		a.Recorder.With(func(h *history.History) { h.Holds[index].Released = a.Recorder.Now() })
		_ = a.await("a release", func() error { // It fails only at the end of the run.
			_, err := a.client.ReleaseHold(a.ctx, client.HoldRelease{Name: name, By: a.name})
			if errors.Is(err, client.ErrUnknownHold) { // An earlier attempt took effect.
				return nil
			}
			a.note(err)
			return err
		})
	}
}

// place tries until a hold is in force, and returns its index in the history.
func (a *actor) place(name, topic string) (index int, err error) {
	err = a.await(fmt.Sprintf("a hold on %q", topic), func() error {
		hold := history.Hold{Asked: a.Recorder.Now(), Released: history.Never, Topic: topic, Client: a.name}
		if _, err := a.client.AddHold(a.ctx, client.HoldSpec{Name: name, Topic: topic, By: a.name}); err != nil {
			a.note(err)
			return err
		}
		hold.Placed = a.Recorder.Now()
		a.Recorder.With(func(h *history.History) { index, h.Holds = len(h.Holds), append(h.Holds, hold) })
		return nil
	})
	return index, err
}

// watchHeld records what a held partition has, until the hold has lasted long enough or the mode changes.
func (a *actor) watchHeld(p history.Partition) {
	changed := a.conductor.changed.Next()
	for check := 1; ; check++ {
		if p == trimmed {
			a.trimOnce()
		}
		_, _ = a.readEnd(p) // A read that fails says nothing.
		if p == table || check == 1 {
			a.scanTable()
		}
		if check == holdChecks || !wait.For(a.ctx, changed, holdCheckInterval) || wait.Closed(changed) {
			return
		}
	}
}

// scanTable reads all that compaction has left, as a new reader. Those that follow the table seldom meet its work.
func (a *actor) scanTable() {
	ctx, cancel := context.WithTimeout(a.ctx, hastyTimeout)
	defer cancel()
	poll := history.Poll{Span: history.Span{Start: a.Recorder.Now()}, Reader: a.unique(), Uncommitted: true}
	config := cursor{partition: table, uncommitted: true}.config(client.Earliest)
	config.StopAtEnd = true
	for batch, err := range a.hasty.ReadBatches(ctx, config) {
		if err != nil {
			a.note(err)
			return
		}
		poll.Start = a.record(poll, batch).End
	}
}
