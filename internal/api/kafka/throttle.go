package kafka

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition/served"
)

const (
	firstThrottlePause = 10 * time.Millisecond
	maxThrottlePause   = 200 * time.Millisecond
	// repeatRefusalFor is how long a refusal is repeated: longer than a round trip, and shorter than clients wait to retry.
	repeatRefusalFor = 50 * time.Millisecond
)

// queueOrRefuse is queue for a producer that hears of a refusal. One without sequence numbers
// may have sent more batches before it heard, and those must not overtake the retry.
func (w write) queueOrRefuse(ctx context.Context, c *call, number int32, transactionalID string) {
	key := metadata.PartitionID{TopicID: w.topic.GetId(), Partition: number}
	if err := c.conn.throttled.repeat(key, time.Now()); err != nil && !w.sequenced() {
		w.outcome <- written{err: err}
		return
	}
	w.queue(ctx, c, number, transactionalID)
	if err := w.throttled(); err != nil {
		c.conn.throttled.note(key, err, time.Now())
	}
}

// queueOrWait is queue for acks=0. With no answer to carry a refusal, only not reading on can slow that producer.
func (w write) queueOrWait(ctx context.Context, c *call, number int32, transactionalID string) {
	backoff := wait.Backoff{First: firstThrottlePause, Max: maxThrottlePause}
	for {
		w.queue(ctx, c, number, transactionalID)
		if w.throttled() == nil || !backoff.Sleep(ctx) {
			return
		}
		<-w.outcome
	}
}

func (w write) sequenced() bool {
	header, err := batch.ParseHeader(w.data)
	return err == nil && header.ProducerID >= 0
}

// throttled returns the batch's refusal for a group that is behind or a partition that is stalled, or nil. That comes before queue returns.
func (w write) throttled() error {
	select {
	case result := <-w.outcome:
		w.outcome <- result
		if errcode.CodeOf(result.err) == errcode.GroupBehind || errors.Is(result.err, served.ErrStalled) {
			return result.err
		}
	default:
	}
	return nil
}

// recentRefusals has the partitions that have just refused a connection's write, to slow it.
// Only the goroutine that reads requests uses it.
type recentRefusals struct {
	byPartition map[metadata.PartitionID]recentRefusal
	sweptAt     time.Time
}

type recentRefusal struct {
	refusal error
	until   time.Time
}

func (r *recentRefusals) note(key metadata.PartitionID, refusal error, now time.Time) {
	if r.byPartition == nil {
		r.byPartition = map[metadata.PartitionID]recentRefusal{}
	}
	if now.Sub(r.sweptAt) > repeatRefusalFor {
		r.sweptAt = now
		maps.DeleteFunc(r.byPartition, func(_ metadata.PartitionID, old recentRefusal) bool { return !now.Before(old.until) })
	}
	r.byPartition[key] = recentRefusal{refusal, now.Add(repeatRefusalFor)}
}

func (r *recentRefusals) repeat(key metadata.PartitionID, now time.Time) error {
	if recent := r.byPartition[key]; now.Before(recent.until) {
		return recent.refusal
	}
	return nil
}
