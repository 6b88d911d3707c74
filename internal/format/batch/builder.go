package batch

import (
	"encoding/binary"
	"math/bits"
)

// Options are the properties of a batch as a whole.
type Options struct {
	// Codec is used only if it makes the batch smaller.
	Codec Codec
	// Producer is written as given: use NoProducer for a batch that is not idempotent.
	Producer      Producer
	Transactional bool
}

// Builder encodes records into a batch. The zero value is an empty batch.
type Builder struct {
	buf         []byte // room for the header, then the records; empty until the first Add
	count       int32
	firstTimeMs int64
	maxTimeMs   int64
}

// Size returns the size of the batch without compression, which Finish never exceeds.
func (b *Builder) Size() int { return max(len(b.buf), HeaderBytes) }

// SizeWith returns what Size would be after Add(r).
func (b *Builder) SizeWith(r Record) int {
	n := b.recordBytes(&r)
	return b.Size() + varintBytes(int64(n)) + n
}

// Cap returns the Size that the batch can reach without allocating.
func (b *Builder) Cap() int { return cap(b.buf) }

// MoveTo continues the batch in buf, and returns the buffer used so far. It lets
// a caller recycle buffers.
func (b *Builder) MoveTo(buf []byte) (old []byte) {
	old, b.buf = b.buf, append(buf[:0], b.buf...)
	return old
}

// Add copies r into the batch. It ignores r.OffsetDelta.
func (b *Builder) Add(r Record) {
	buf := b.buf
	if b.count == 0 {
		buf = append(buf, make([]byte, HeaderBytes)...)
		b.firstTimeMs, b.maxTimeMs = r.TimeMs, r.TimeMs
	}
	buf = binary.AppendVarint(buf, int64(b.recordBytes(&r)))
	buf = append(buf, 0) // attributes
	buf = binary.AppendVarint(buf, r.TimeMs-b.firstTimeMs)
	buf = binary.AppendVarint(buf, int64(b.count))
	buf = appendField(buf, r.Key)
	buf = appendField(buf, r.Value)
	buf = binary.AppendVarint(buf, int64(len(r.Headers)))
	for _, h := range r.Headers {
		buf = binary.AppendVarint(buf, int64(len(h.Key)))
		buf = append(buf, h.Key...)
		buf = appendField(buf, h.Value)
	}
	b.buf = buf
	b.count++
	b.maxTimeMs = max(b.maxTimeMs, r.TimeMs)
}

// Finish returns the encoded batch, in the builder's own buffer, and leaves the
// builder empty. It returns nil when no record was added.
func (b *Builder) Finish(o Options) []byte { return b.finish(o, 0) }

func (b *Builder) finish(o Options, attributes uint16) []byte {
	if b.count == 0 {
		return nil
	}
	buf := b.buf
	if o.Codec != None {
		s := acquireScratch()
		s.data = compress(o.Codec, s.data, buf[HeaderBytes:])
		if len(s.data) < len(buf)-HeaderBytes {
			buf = append(buf[:HeaderBytes], s.data...)
			attributes |= uint16(o.Codec)
		}
		s.release()
	}
	if o.Transactional {
		attributes |= transactionalBit
	}
	Stamp(buf, 0, -1)
	be.PutUint32(buf[lengthAt:], uint32(len(buf)-leaderEpochAt))
	buf[magicAt] = magic
	be.PutUint16(buf[attributesAt:], attributes)
	be.PutUint32(buf[lastOffsetDeltaAt:], uint32(b.count-1))
	be.PutUint64(buf[firstTimeAt:], uint64(b.firstTimeMs))
	be.PutUint64(buf[maxTimeAt:], uint64(b.maxTimeMs))
	be.PutUint32(buf[countAt:], uint32(b.count))
	SetProducer(buf, o.Producer)
	*b = Builder{}
	return buf
}

// Marker returns the control batch that ends a producer's transaction.
func Marker(producerID int64, epoch int16, commit bool, timeMs int64) []byte {
	key := []byte{0, 0, 0, 0} // int16 version, int16 type: 0 aborts and 1 commits
	if commit {
		key[3] = 1
	}
	value := make([]byte, 6) // int16 version, int32 coordinator epoch
	var b Builder
	b.Add(Record{TimeMs: timeMs, Key: key, Value: value})
	return b.finish(Options{Producer: Producer{producerID, epoch, -1}, Transactional: true}, controlBit)
}

// recordBytes returns the size of r as the next record, without its length prefix.
func (b *Builder) recordBytes(r *Record) int {
	var timeDeltaMs int64
	if b.count > 0 {
		timeDeltaMs = r.TimeMs - b.firstTimeMs
	}
	n := 1 + varintBytes(timeDeltaMs) + varintBytes(int64(b.count)) +
		fieldBytes(len(r.Key)) + fieldBytes(len(r.Value)) + varintBytes(int64(len(r.Headers)))
	for _, h := range r.Headers {
		n += fieldBytes(len(h.Key)) + fieldBytes(len(h.Value))
	}
	return n
}

func appendField(buf, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(buf, -1)
	}
	return append(binary.AppendVarint(buf, int64(len(field))), field...)
}

// fieldBytes holds for nil too, because the lengths -1 and 0 both take one byte.
func fieldBytes(n int) int { return varintBytes(int64(n)) + n }

func varintBytes(v int64) int {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}
