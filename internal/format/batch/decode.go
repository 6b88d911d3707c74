package batch

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Record is a record to put in a batch. A nil key or value differs from an empty one.
type Record struct {
	OffsetDelta int32 // from the batch's base offset
	TimeMs      int64 // event time
	Key, Value  []byte
	Headers     []RecordHeader
}

// RecordHeader is a named value attached to a record.
type RecordHeader struct {
	Key   string
	Value []byte
}

// EventTimes come from a batch's records, because nothing forces its header to be right about them.
type EventTimes struct {
	MaxMs int64
	// MaxWithinMs is the greatest that is not above the limit, or math.MinInt64.
	MaxWithinMs int64
}

// Validate checks that b is exactly one batch that a producer may send: intact,
// within the limits, readable by every client, and holding one or more well-formed records with
// consecutive offsets. An uncompressed batch costs no allocation.
func Validate(b []byte, limitMs int64) (h Header, times EventTimes, err error) {
	h, err = VerifiedHeader(b)
	switch {
	case err != nil:
		return Header{}, times, err
	case h.Count < 1:
		return Header{}, times, corrupt("record count is %d", h.Count)
	case h.Count > MaxRecords:
		return Header{}, times, fmt.Errorf("%w: it has %d records, and the limit is %d", ErrTooLarge, h.Count, MaxRecords)
	case h.LastOffsetDelta != h.Count-1:
		return Header{}, times, corrupt("last offset delta is %d with %d records", h.LastOffsetDelta, h.Count)
	case h.Attributes&appendTimeBit != 0:
		// Kafka's consumers would ignore the records' own times.
		return Header{}, times, corrupt("times are marked as append times, which a producer cannot set")
	}

	body := b[HeaderBytes:]
	if h.Codec() != None {
		if err := checkPortable(h.Codec(), body); err != nil {
			return Header{}, times, err
		}
		s := acquireScratch()
		defer s.release()
		if body, err = s.decompress(h.Codec(), body); err != nil {
			return Header{}, times, err
		}
	}
	if times, err = validateRecords(h, body, limitMs); err != nil {
		return Header{}, times, err
	}
	return h, times, nil
}

func validateRecords(h Header, body []byte, limitMs int64) (EventTimes, error) {
	times := EventTimes{math.MinInt64, math.MinInt64}
	c := cursor{rest: body}
	var r RecordView
	for i := range h.Count {
		switch ok := c.record(&r, h.FirstTimeMs); {
		case ok && r.Headers.Len() > MaxHeaders:
			return times, fmt.Errorf("%w: record %d has %d headers, and the limit is %d", ErrTooLarge, i, r.Headers.Len(), MaxHeaders)
		case !ok || !r.Headers.wellFormed():
			return times, malformedRecord(i, h)
		case r.OffsetDelta != i:
			return times, corrupt("record %d has offset delta %d", i, r.OffsetDelta)
		}
		times.MaxMs = max(times.MaxMs, r.TimeMs)
		if r.TimeMs <= limitMs {
			times.MaxWithinMs = max(times.MaxWithinMs, r.TimeMs)
		}
	}
	return times, c.end()
}

func malformedRecord(i int32, h Header) error {
	return corrupt("record %d of %d is malformed", i, h.Count)
}

// cursor reads the fields of records. After a bad field it holds no more bytes,
// so callers can read on and check once.
type cursor struct {
	rest []byte
	bad  bool
}

// record reads the next record into r, and leaves it to the caller to check its headers.
// Every number is a zigzag varint, and a length of -1 means nil:
//
//	length | attributes (1 byte) | time delta | offset delta |
//	key length | key | value length | value |
//	header count | { key length | key | value length | value }...
func (c *cursor) record(r *RecordView, firstTimeMs int64) bool {
	f := cursor{rest: c.bytes()}
	if len(f.rest) == 0 {
		return false
	}
	r.Bytes = len(f.rest)
	f.rest = f.rest[1:]
	r.TimeMs = firstTimeMs + f.int64(binary.MaxVarintLen64)
	r.OffsetDelta = f.int32()
	r.Key = f.bytes()
	r.Value = f.bytes()
	r.Headers.count = int(f.int32())
	r.Headers.encoded = f.rest
	// A header takes two bytes or more.
	return !f.bad && r.Headers.count >= 0 && r.Headers.count <= len(f.rest)/2
}

func (v *HeadersView) wellFormed() bool {
	return len(v.encoded) == 0 || holdsHeaders(v.encoded, v.count)
}

func holdsHeaders(encoded []byte, count int) bool {
	c := cursor{rest: encoded}
	for range count {
		if key := c.bytes(); key == nil {
			return false
		}
		c.bytes()
	}
	return !c.bad && len(c.rest) == 0
}

// int64 refuses a padded varint longer than maxBytes, as Kafka's consumers do.
func (c *cursor) int64(maxBytes int) int64 {
	v, n := binary.Varint(c.rest)
	if n <= 0 || n > maxBytes {
		*c = cursor{bad: true}
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

func (c *cursor) int32() int32 {
	// Nearly all take one or two bytes.
	if r := c.rest; len(r) > 1 && r[0]&r[1] < 0x80 {
		zigzag, n := int32(r[0]), 1
		if zigzag >= 0x80 {
			zigzag, n = zigzag&0x7f|int32(r[1])<<7, 2
		}
		c.rest = r[n:]
		return zigzag>>1 ^ -(zigzag & 1)
	}
	v := c.int64(binary.MaxVarintLen32)
	if v != int64(int32(v)) {
		*c = cursor{bad: true}
		return 0
	}
	return int32(v)
}

// bytes caps its result, so that appending to a key cannot overwrite the value.
func (c *cursor) bytes() []byte {
	n := int(c.int32())
	if n == -1 {
		return nil
	}
	if n < 0 || n > len(c.rest) {
		*c = cursor{bad: true}
		return nil
	}
	b := c.rest[:n:n]
	c.rest = c.rest[n:]
	return b
}

func (c *cursor) end() error {
	if len(c.rest) > 0 {
		return corrupt("%d bytes follow the last record", len(c.rest))
	}
	return nil
}
