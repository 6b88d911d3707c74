package client

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// Partitioner returns a record's partition, from 0 to partitions-1, or
// [AnyPartition]. It is called by the goroutines that enqueue.
type Partitioner func(r Record, partitions int) int32

// AnyPartition leaves the choice to the producer. A record with a key goes to
// [PartitionForKey]. Records without one fill a batch for each partition in turn.
const AnyPartition int32 = -1

// ExplicitPartition is the [Partitioner] that sends a record to its own Partition.
func ExplicitPartition(r Record, _ int) int32 { return r.Partition }

// PartitionForKey returns the partition that Kafka's Java client picks for key.
func PartitionForKey(key []byte, partitions int) int32 {
	return batch.PartitionForKey(key, partitions)
}

// topicQueues spreads a topic's records over the queues of its partitions.
type topicQueues struct {
	producer *Producer
	name     string
	route    atomic.Pointer[route] // stored under the producer's lock, and loaded without it
	queues   []*sendQueue          // by partition; nil until used

	// Records without a key go to sticky until it seals another batch.
	sticky      *sendQueue
	stickySeals uint64
}

func newTopicQueues(p *Producer, route *route) *topicQueues {
	t := &topicQueues{producer: p, name: route.topic}
	t.route.Store(route)
	// Short-lived producers must not all favour partition 0.
	t.sticky = t.queue(rand.Int32N(int32(len(route.leaders))))
	return t
}

// batchFor returns the queue for r, its open batch if r fits there, and the size
// of that batch, or of a new one, with r in it.
func (t *topicQueues) batchFor(partition int32, r batch.Record) (q *sendQueue, open *pendingBatch, size int) {
	// A quarter of the buffer at most, so that one batch can fill while others travel.
	route := t.route.Load()
	limit := min(route.maxMessageBytes, t.producer.cfg.BufferBytes/4)
	for {
		q = t.queue(partition)
		if open = q.open(); open == nil {
			var empty batch.Builder
			return q, nil, empty.SizeWith(r)
		}
		if size = open.builder.SizeWith(r); size <= limit && open.count < route.batchRecordLimit {
			return q, open, size
		}
		q.seal()
		q.advance()
	}
}

func (t *topicQueues) queue(partition int32) *sendQueue {
	if partition == AnyPartition {
		return t.stickyQueue()
	}
	if missing := int(partition) + 1 - len(t.queues); missing > 0 {
		t.queues = append(t.queues, make([]*sendQueue, missing)...)
	}
	if t.queues[partition] == nil {
		t.queues[partition] = newSendQueue(t, partition)
	}
	return t.queues[partition]
}

// stickyQueue passes over partitions that are in trouble, unless all are.
func (t *topicQueues) stickyQueue() *sendQueue {
	if t.sticky.seals == t.stickySeals {
		return t.sticky
	}
	count := int32(len(t.route.Load().leaders))
	for range count {
		t.sticky = t.queue((t.sticky.Partition + 1) % count)
		if t.sticky.leader() != "" && (t.sticky.trouble == nil || len(t.sticky.batches) == 0) {
			break
		}
	}
	t.stickySeals = t.sticky.seals
	return t.sticky
}
