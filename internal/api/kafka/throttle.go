package kafka

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition/served"
	"github.com/millpond-log/millpond/replication"
)

const (
	firstThrottlePause = 10 * time.Millisecond
	maxThrottlePause   = 200 * time.Millisecond
	// repeatRefusalFor is how long a refusal is repeated once it has been answered: longer than a round trip, and shorter than clients wait to retry.
	repeatRefusalFor = 50 * time.Millisecond
)

// queueOrRefuse is queue for a producer that hears of a refusal. One without sequence numbers
// may have sent more batches before it heard, and those must not overtake the retry.
// It returns a new refusal, which is repeated until the caller says that it is answered.
func (w write) queueOrRefuse(ctx context.Context, c *call) *recentRefusal {
	key := metadata.PartitionID{TopicID: w.topic.GetId(), Partition: w.partition}
	if err := c.conn.throttled.repeat(key, time.Now()); err != nil && !w.sequenced() {
		w.outcome <- written{err: err}
		return nil
	}
	w.queue(ctx, c)
	if err := w.throttled(); err != nil {
		return c.conn.throttled.note(key, err, time.Now())
	}
	return nil
}

// queueOrWait is queue for acks=0. With no answer to carry a refusal, only not reading on can slow that producer.
func (w write) queueOrWait(ctx context.Context, c *call) {
	backoff := wait.Backoff{First: firstThrottlePause, Max: maxThrottlePause}
	for {
		w.queue(ctx, c)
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

// throttled returns the batch's refusal for a group that is behind or a partition that is stalled or short of replicas, or nil. That comes before queue returns.
func (w write) throttled() error {
	select {
	case result := <-w.outcome:
		w.outcome <- result
		if errcode.CodeOf(result.err) == errcode.GroupBehind || errors.Is(result.err, served.ErrStalled) || errors.Is(result.err, replication.ErrTooFewInSync) {
			return result.err
		}
	default:
	}
	return nil
}

// recentRefusals has the partitions that have just refused a connection's write, to slow it.
// Only the goroutine that reads requests uses it.
type recentRefusals struct {
	byPartition map[metadata.PartitionID]*recentRefusal
	sweptAt     time.Time
}

type recentRefusal struct {
	refusal error
	// answeredAt is nil while the answer waits behind those of earlier requests, as it does for a stalled partition.
	answeredAt atomic.Pointer[time.Time]
}

// answered may be called on any goroutine.
func (r *recentRefusal) answered(now time.Time) { r.answeredAt.Store(&now) }

func (r *recentRefusal) over(now time.Time) bool {
	at := r.answeredAt.Load()
	return at != nil && now.Sub(*at) >= repeatRefusalFor
}

func (r *recentRefusals) note(key metadata.PartitionID, refusal error, now time.Time) *recentRefusal {
	if r.byPartition == nil {
		r.byPartition = map[metadata.PartitionID]*recentRefusal{}
	}
	if now.Sub(r.sweptAt) > repeatRefusalFor {
		r.sweptAt = now
		maps.DeleteFunc(r.byPartition, func(_ metadata.PartitionID, old *recentRefusal) bool { return old.over(now) })
	}
	r.byPartition[key] = &recentRefusal{refusal: refusal}
	return r.byPartition[key]
}

func (r *recentRefusals) repeat(key metadata.PartitionID, now time.Time) error {
	if recent := r.byPartition[key]; recent != nil && !recent.over(now) {
		return recent.refusal
	}
	return nil
}
