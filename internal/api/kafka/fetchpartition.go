package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/partition"
)

// read is one partition of a fetch session.
type read struct {
	*partitionLog
	// topic is as the client gives it. With an id, TopicName is empty unless that is known.
	topic   topicRef
	request partition.ReadRequest
	// currentEpoch is the leader epoch that the client expects.
	currentEpoch int32
	// confirmed says that the reader has passed the read barrier since the client last chose its position or epoch.
	confirmed bool
	// sentEnd follows the last batch that has been sent since then.
	sentEnd int64
	// told is the bounds that the client last heard.
	told   partition.Offsets
	result partition.ReadResult
	// preferred is the replica that the next response sends the client to, or noBroker.
	preferred int32
	// lastBatchBytes is the size of the last batch that was read.
	lastBatchBytes int

	stopWatching func()
	// active says that it is in its session's list of that name, and served that the last response had its records.
	active, served bool
	// cold says that its records are on their way from the object store. Their arrival is news.
	cold bool
	// forgotten says that it is not in its session, or no longer.
	forgotten bool
	// queued says that it is in its session's news, whose lock guards it.
	queued bool
}

// untold differs from any partition's bounds.
var untold = partition.Offsets{HighWatermark: -1}

func newRead(topic topicRef, number int32) *read {
	return &read{partitionLog: &partitionLog{TopicName: topic.name, Partition: number}, topic: topic, preferred: noBroker}
}

// update takes in what a request says of the partition. A position that the client
// has not reached by reading is a seek, which may rest on what a later leader told it.
func (r *read) update(p *kmsg.FetchRequestTopicPartition) {
	if p.FetchOffset < r.request.Offset || p.FetchOffset > r.sentEnd || p.CurrentLeaderEpoch != r.currentEpoch {
		r.confirmed = false
	}
	r.request.Offset, r.request.MaxBytes, r.currentEpoch = p.FetchOffset, max(int(p.PartitionMaxBytes), 0), p.CurrentLeaderEpoch
}

func (r *read) unwatch() {
	if r.stopWatching != nil {
		r.stopWatching()
		r.stopWatching = nil
	}
}

// look brings the read's bounds up to date, and reports whether there are records or an error to send.
func (r *read) look() bool {
	if r.Err == nil {
		r.result = partition.ReadResult{Next: r.request.Offset, Resume: r.request.Resume}
		r.result.Offsets, r.Err = r.Offsets()
	}
	return r.Err != nil || r.hasMore() || r.referred() || r.request.Offset < r.result.LogStart || r.request.Offset > r.result.HighWatermark
}

func (r *read) hasMore() bool {
	return !r.cold && r.result.Next < visibleEnd(r.result.Offsets, r.request.Committed)
}

func (r *read) referred() bool { return r.preferred != noBroker }

func (r *read) boundsMoved() bool { return r.result.Offsets != r.told }

// within returns the read that fits into the rest of a response, and whether that is worth making.
// One that has no room for a batch like the last would be in vain, and go to the disk again for the next response.
func (r *read) within(roomBytes int) (_ partition.ReadRequest, fits bool) {
	request := r.request
	request.MaxBytes, request.Leased, request.NoWait = min(request.MaxBytes, roomBytes), true, true
	return request, request.MaxBytes >= max(r.lastBatchBytes, 1)
}

// read lets only the first batch of a response exceed the limits, so that a consumer is never stuck behind one (KIP-74).
func (r *read) read(ctx context.Context, ahead *readAhead, roomBytes int, first bool) (bytes int) {
	request, fits := r.within(roomBytes)
	if !first && !fits {
		return 0
	}
	result, err := ahead.read(ctx, r, request)
	r.Err, r.cold, bytes = err, result.Cold, result.Bytes()
	if len(result.Batches) > 0 {
		r.lastBatchBytes = len(result.Batches[len(result.Batches)-1].Data)
	}
	if err != nil || (bytes > request.MaxBytes && !first) {
		result.Lease.Release()
		return 0
	}
	r.result = result
	return bytes
}

func (r *read) dropBatches() {
	r.result.Lease.Release()
	r.result.Batches, r.result.Aborted = nil, nil
}

// answered notes that a response has the result.
func (r *read) answered() {
	if r.Err == nil {
		r.CountSent(r.result, r.request.Offset, r.result.Next)
		r.request.Resume, r.sentEnd = r.result.Resume, max(r.sentEnd, r.result.Next)
		r.told, r.served = r.result.Offsets, len(r.result.Batches) > 0
	}
	if r.referred() {
		// The client may leave the partition in the session, and come back to it without a word.
		r.preferred, r.told, r.confirmed = noBroker, untold, false
	}
	r.dropBatches()
}
