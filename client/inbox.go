package client

import (
	"iter"
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
)

// inbox holds what has been fetched for one claim and is yet to be handed out. Only the reader
// touches it. It lasts as long as the claim is fetching, so a seek discards it.
type inbox struct {
	claim  *claim
	open   *openSpan // nil only if queued is empty too
	queued []*span
	// cutOff means that the fetcher has given up on the partition. Once the inbox is empty the
	// reader asks again, so that an error never overtakes the records before it.
	cutOff bool

	// behind means that the leader has yet to answer, or has more to send and is being caught up with.
	behind bool
	// awaitedSince is when other partitions began to wait for this one's next span.
	awaitedSince time.Time
	// leastBacklog is the fewest offsets that it has been behind since it fell behind, and gainedAt is when.
	leastBacklog int64
	gainedAt     time.Time
}

func newInbox(c *claim) *inbox { return &inbox{claim: c, behind: true} }

// noteBacklog is told how many offsets follow the spans that have arrived.
func (in *inbox) noteBacklog(offsets int64, now time.Time) {
	if in.leastBacklog == 0 || offsets < in.leastBacklog {
		in.leastBacklog, in.gainedAt = offsets, now
	}
	in.behind = offsets > 0 && now.Sub(in.gainedAt) < gainPatience
}

func (in *inbox) heldBytes() (n int) {
	if in.open != nil {
		n = in.open.sizeBytes()
	}
	for _, s := range in.queued {
		n += s.sizeBytes()
	}
	return n
}

func (s *span) sizeBytes() (n int) {
	for _, b := range s.batches {
		n += len(b.GetData())
	}
	return n
}

// openSpan is a span whose decoding is suspended at a record, so that it can be handed out in parts
// while it holds no more than one decompressed batch.
type openSpan struct {
	*span
	head *Record // the next to be handed out, or nil at the end
	err  error   // why it ended early

	accept func(*Record) bool
	resume func() (struct{}, bool)
	stop   func()
}

// decodeFirst opens s. ownMs is the partition's watermark before it.
func decodeFirst(s *span, ownMs int64) *openSpan {
	// Decoding runs a record ahead, and must not move the reader's watermark: cut does that.
	s.watermark, s.own, s.others = newReaderWatermark(0), watermark.Partition{Ms: ownMs}, absentPartition
	o := &openSpan{span: s, accept: func(*Record) bool { return false }}
	o.resume, o.stop = iter.Pull(func(suspend func(struct{}) bool) {
		o.err = s.each(func(r *Record) bool {
			for !o.accept(r) {
				if o.head = r; !suspend(struct{}{}) {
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
func (o *openSpan) cut(lastMs int64, w *readerWatermark, others watermark.Partition) (b Batch, own watermark.Partition) {
	b = Batch{Topic: o.topic, Partition: o.partition, EndOffset: o.endOffset}
	if lastMs == noLimit {
		b.Records = make([]Record, 0, min(o.to-o.head.Offset, maxBatchRecords))
	}
	payloadBytes := 0
	o.accept = func(r *Record) bool {
		if n := len(b.Records); n == maxBatchRecords || payloadBytes >= maxBatchBytes || (n > 0 && r.EventTime.UnixMilli() > lastMs) {
			return false
		}
		own = o.own
		r.Watermark = w.advance(own, others)
		b.Records = append(b.Records, *r)
		payloadBytes += r.payloadBytes()
		return true
	}
	o.resume()
	o.accept = nil

	b.Next = GroupOffset{Topic: o.topic, TopicID: o.topicID, Partition: o.partition, Offset: o.to}
	switch {
	case o.head != nil:
		b.Next.Offset = o.head.Offset
	case o.err != nil: // the records before a damaged batch are good, but the rest of the span was not read
		b.Next.Offset = b.Records[len(b.Records)-1].Offset + 1
	default:
		own = o.own
	}
	b.Watermark = w.advance(own, others)
	return b, own
}
