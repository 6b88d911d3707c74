package batch

import "iter"

// RecordView is a record as it lies in a batch. Making one allocates nothing, however many headers it has.
type RecordView struct {
	OffsetDelta int32 // from the batch's base offset
	TimeMs      int64 // event time
	Key, Value  []byte
	Headers     HeadersView
	Bytes       int // that it takes once decompressed, without its length
}

// HeadersView is a record's headers, well formed and still encoded.
type HeadersView struct {
	count   int
	encoded []byte
}

// Len returns the number of headers. A batch that 0.1.0 stored can have far more than
// MaxHeaders, so whoever builds something for each must check this first.
func (v HeadersView) Len() int { return v.count }

// Bytes returns the size of the headers in the batch.
func (v HeadersView) Bytes() int { return len(v.encoded) }

// All yields the name and the value of each header.
func (v HeadersView) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := cursor{rest: v.encoded}
		for range v.count {
			key := c.bytes()
			if !yield(key, c.bytes()) {
				return
			}
		}
	}
}

// Records verifies the checksum of b and yields its records. An error is the
// last thing yielded. Keys and values point into b or, when b is compressed,
// into a new buffer that is never reused. Whatever runs for a client's request calls Scan instead.
func Records(b []byte) iter.Seq2[RecordView, error] {
	return func(yield func(RecordView, error) bool) { eachRecord(b, false, yield) }
}

// Scan is Records within the process's bound on decompressed batches. What a record points to
// is valid only until the loop ends. The loop's body must not wait, nor decode another batch.
func Scan(b []byte) iter.Seq2[RecordView, error] {
	return func(yield func(RecordView, error) bool) { eachRecord(b, true, yield) }
}

func eachRecord(b []byte, borrow bool, yield func(RecordView, error) bool) {
	h, err := VerifiedHeader(b)
	if err != nil {
		yield(RecordView{}, err)
		return
	}
	body := b[HeaderBytes:]
	if h.Codec() != None {
		into := new(buffer)
		if borrow {
			into = acquireScratch()
			defer into.release()
		}
		body, err = into.decompress(h.Codec(), body)
	}
	if err != nil {
		yield(RecordView{}, err)
		return
	}
	c := cursor{rest: body}
	var r RecordView
	for i := range h.Count {
		if !c.record(&r, h.FirstTimeMs) || !r.Headers.wellFormed() {
			yield(RecordView{}, malformedRecord(i, h))
			return
		}
		if !yield(r, nil) {
			return
		}
	}
	if err := c.end(); err != nil {
		yield(RecordView{}, err)
	}
}
