package batch

import "slices"

// Filter returns a batch with only the records that keep accepts, or nil if there
// are none. The batch still spans the same offsets, and its records keep theirs.
// The result is no longer part of a transaction. It is a new buffer.
// What a record points to is valid only until keep returns.
func Filter(b []byte, keep func(RecordView) bool) ([]byte, error) {
	h, err := VerifiedHeader(b)
	if err != nil {
		return nil, err
	}
	// Not a scratch, since keep may wait.
	body, err := new(buffer).decompress(h.Codec(), b[HeaderBytes:])
	if err != nil {
		return nil, err
	}
	var kept []byte
	if h.Codec() != None {
		kept = body[:0] // the survivors move down over records that have been read
	}
	var count int32
	var r RecordView
	c := cursor{rest: body}
	for i := range h.Count {
		before := c.rest
		if !c.record(&r, h.FirstTimeMs) || !r.Headers.wellFormed() {
			return nil, malformedRecord(i, h)
		}
		if keep(r) {
			kept, count = append(kept, before[:len(before)-len(c.rest)]...), count+1
		}
	}
	var out []byte
	switch {
	case count == 0:
		return nil, nil
	case count == h.Count:
		out = slices.Clone(b)
	case h.Codec() == None:
		out = slices.Concat(b[:HeaderBytes], kept)
	default:
		out = slices.Concat(b[:HeaderBytes], compress(h.Codec(), nil, kept))
	}
	be.PutUint32(out[lengthAt:], uint32(len(out)-leaderEpochAt))
	be.PutUint16(out[attributesAt:], uint16(h.Attributes&^transactionalBit))
	be.PutUint32(out[countAt:], uint32(count))
	SetProducer(out, Producer{h.ProducerID, h.ProducerEpoch, h.BaseSequence})
	return out, nil
}

// Empty returns a batch that spans one offset and holds no record. It takes a reader past a gap.
func Empty(timeMs int64) []byte {
	out := make([]byte, HeaderBytes)
	be.PutUint32(out[lengthAt:], HeaderBytes-leaderEpochAt)
	out[magicAt] = magic
	be.PutUint64(out[firstTimeAt:], uint64(timeMs))
	be.PutUint64(out[maxTimeAt:], uint64(timeMs))
	SetProducer(out, NoProducer)
	return out
}
