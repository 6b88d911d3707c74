package kafka

import (
	"context"
	"maps"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	firstHoldPause = 10 * time.Millisecond
	maxHoldPause   = 200 * time.Millisecond
	// echoTime is how long a refusal is repeated: longer than a round trip, and shorter than clients wait to retry.
	echoTime = 50 * time.Millisecond
)

// queueOrRefuse is queue for a producer that hears of a refusal. One without sequence numbers
// may have sent more batches before it heard, and those must not overtake the retry.
func (w write) queueOrRefuse(ctx context.Context, c *call, number int32, transactionalID string) {
	key := metadata.PartitionID{TopicID: w.topic.GetId(), Partition: number}
	if err := c.echoes.repeat(key, time.Now()); err != nil && !w.sequenced() {
		w.outcome <- written{err: err}
		return
	}
	w.queue(ctx, c, number, transactionalID)
	if err := w.heldBack(); err != nil {
		c.echoes.note(key, err, time.Now())
	}
}

// queueOrWait is queue for acks=0. With no answer to carry a refusal, only not reading on can slow that producer.
func (w write) queueOrWait(ctx context.Context, c *call, number int32, transactionalID string) {
	backoff := wait.Backoff{First: firstHoldPause, Max: maxHoldPause}
	for {
		w.queue(ctx, c, number, transactionalID)
		if w.heldBack() == nil || !backoff.Sleep(ctx) {
			return
		}
		<-w.outcome
	}
}

func (w write) sequenced() bool {
	header, err := batch.ParseHeader(w.data)
	return err == nil && header.ProducerID >= 0
}

// heldBack returns the batch's refusal for a group that is behind, or nil. That comes before queue returns.
func (w write) heldBack() error {
	select {
	case result := <-w.outcome:
		if w.outcome <- result; errcode.CodeOf(result.err) == errcode.GroupBehind {
			return result.err
		}
	default:
	}
	return nil
}

// echoes has a connection's recent refusals. Only the goroutine that reads requests uses it.
type echoes struct {
	byPartition map[metadata.PartitionID]echo
	sweptAt     time.Time
}

type echo struct {
	refusal error
	until   time.Time
}

func (e *echoes) note(key metadata.PartitionID, refusal error, now time.Time) {
	if e.byPartition == nil {
		e.byPartition = map[metadata.PartitionID]echo{}
	}
	if now.Sub(e.sweptAt) > echoTime {
		e.sweptAt = now
		maps.DeleteFunc(e.byPartition, func(_ metadata.PartitionID, old echo) bool { return !now.Before(old.until) })
	}
	e.byPartition[key] = echo{refusal, now.Add(echoTime)}
}

func (e *echoes) repeat(key metadata.PartitionID, now time.Time) error {
	if recent := e.byPartition[key]; now.Before(recent.until) {
		return recent.refusal
	}
	return nil
}
