package client

import (
	"iter"
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
)

// fetchBuffer holds what has been fetched for one assignment and is yet to be handed out. Only the reader
// touches it. It lasts as long as the assignment is fetching, so a seek discards it.
type fetchBuffer struct {
	assignment *assignment
	open       *openFetch // nil only if queued is empty too
	queued     []*completedFetch
	// cutOff means that the fetcher has given up on the partition. Once the buffer is empty the
	// reader asks again, so that an error never overtakes the records before it.
	cutOff bool

	// behind means that the leader has yet to answer, or has more to send and is being caught up with.
	behind bool
	// awaitedSince is when other partitions began to wait for this one's next fetch.
	awaitedSince time.Time
	// leastBacklog is the fewest offsets that it has been behind since it fell behind, and gainedAt is when.
	leastBacklog int64
	gainedAt     time.Time
}

func newFetchBuffer(a *assignment) *fetchBuffer { return &fetchBuffer{assignment: a, behind: true} }

// noteBacklog is told how many offsets follow the fetches that have arrived.
func (buf *fetchBuffer) noteBacklog(offsets int64, now time.Time) {
	if buf.leastBacklog == 0 || offsets < buf.leastBacklog {
		buf.leastBacklog, buf.gainedAt = offsets, now
	}
	buf.behind = offsets > 0 && now.Sub(buf.gainedAt) < gainPatience
}

func (buf *fetchBuffer) heldBytes() (n int) {
	if buf.open != nil {
		n = buf.open.sizeBytes()
	}
	for _, cf := range buf.queued {
		n += cf.sizeBytes()
	}
	return n
}

func (cf *completedFetch) sizeBytes() (n int) {
	for _, b := range cf.batches {
		n += len(b.GetData())
	}
	return n
}

// openFetch is a fetch whose decoding is suspended at a record, so that it can be handed out in parts
// while it holds no more than one decompressed batch.
type openFetch struct {
	*completedFetch
	head *Record // the next to be handed out, or nil at the end
	err  error   // why it ended early

	accept func(*Record) bool
	resume func() (struct{}, bool)
	stop   func()
}

// decodeFirst opens cf. ownMs is the partition's watermark before it.
func decodeFirst(cf *completedFetch, ownMs int64) *openFetch {
	// Decoding runs a record ahead, and must not move the reader's watermark: cut does that.
	cf.watermark, cf.own, cf.others = newReaderWatermark(0), watermark.Partition{Ms: ownMs}, absentPartition
	o := &openFetch{completedFetch: cf, accept: func(*Record) bool { return false }}
	o.resume, o.stop = iter.Pull(func(suspend func(struct{}) bool) {
		o.err = cf.each(func(r *Record) bool {
			for !o.accept(r) {
				o.head = r
				if !suspend(struct{}{}) {
					return false
				}
			}
			return true
		})
		o.head = nil
	})
	o.resume()
	return o
}

// noLimit is a time that no record is after.
const noLimit = math.MaxInt64

// cut takes a batch off the front: the head, and the records that follow it up to the first whose event
// time is after lastMs. It advances w, and returns how the partition stands after the batch.
func (o *openFetch) cut(lastMs int64, w *readerWatermark, others watermark.Partition) (b Batch, own watermark.Partition) {
	b = Batch{Topic: o.Topic, Partition: o.Partition, EndOffset: o.endOffset}
	if lastMs == noLimit {
		b.Records = make([]Record, 0, min(o.to-o.head.Offset, maxBatchRecords))
	}
	decodedBytes := 0
	o.accept = func(r *Record) bool {
		if n := len(b.Records); n == maxBatchRecords || decodedBytes >= maxBatchBytes || (n > 0 && r.EventTime.UnixMilli() > lastMs) {
			return false
		}
		own = o.own
		r.Watermark = w.advance(own, others)
		b.Records = append(b.Records, *r)
		decodedBytes += r.decodedBytes()
		return true
	}
	o.resume()
	o.accept = nil

	b.Next = GroupOffset{Topic: o.Topic, TopicID: o.topicID, Partition: o.Partition, Offset: o.to}
	switch {
	case o.head != nil:
		b.Next.Offset = o.head.Offset
	case o.err != nil: // the records before a damaged batch are good, but the rest of the fetch was not read
		b.Next.Offset = b.Records[len(b.Records)-1].Offset + 1
	default:
		own = o.own
	}
	b.Watermark = w.advance(own, others)
	return b, own
}
