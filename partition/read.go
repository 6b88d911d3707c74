package partition

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// ReadRequest asks for the batches from an offset on.
type ReadRequest struct {
	Offset   int64
	MaxBytes int
	// Committed stops at the last stable offset and reports aborted transactions.
	Committed bool
	// Resume, from the result of an earlier read, saves a search. It is optional.
	Resume Mark
	// Leased reads into reused memory, and does not fill the page cache with bulk data. See ReadResult.Lease.
	Leased bool
	// NoWait returns at once, with ReadResult.Cold, if the batches must first be fetched from the object store.
	NoWait bool
}

// ReadResult holds whole batches. The first may begin before the offset asked for,
// or after it in a compacted partition.
type ReadResult struct {
	Status
	Batches []Batch
	// Aborted has the aborted transactions that overlap the batches, by first offset.
	Aborted []Aborted
	// Next is the offset after the batches.
	Next int64
	// WatermarkMs is as of Next, or of LastStable for a read that waits behind an open transaction.
	WatermarkMs int64
	Resume      Mark
	// Cold says that there are batches, and that Changed and Watch will tell when to ask for them again.
	Cold bool
	// Lease holds the batches' data until the caller releases it. It is at most half as large again as they are.
	Lease segment.Lease
}

// Bytes is the size of the batches.
func (r *ReadResult) Bytes() (bytes int) {
	for i := range r.Batches {
		bytes += len(r.Batches[i].Data)
	}
	return bytes
}

// Read returns at least one batch, whatever its size, if there is one to read.
func (p *Partition) Read(ctx context.Context, history statemachine.History, request ReadRequest) (ReadResult, error) {
	var lease *segment.Lease
	if request.Leased {
		lease = new(segment.Lease)
	}
	result, err := inspect(ctx, p, history, func(v *view) (ReadResult, error) {
		v.lease = lease
		return v.read(request)
	})
	if lease != nil {
		result.keep(lease)
	}
	return result, err
}

// keep copies batches that are a small part of what was read to find them, since a caller pays only for their size.
func (r *ReadResult) keep(lease *segment.Lease) {
	if 2*lease.Bytes() <= 3*r.Bytes() {
		r.Lease = *lease
		return
	}
	for i := range r.Batches {
		r.Batches[i].Data = slices.Clone(r.Batches[i].Data)
	}
	lease.Release()
}

func (v *view) read(request ReadRequest) (ReadResult, error) {
	result := ReadResult{Status: v.Status, Next: request.Offset, WatermarkMs: v.active.end.watermarkMs, Resume: request.Resume}
	if request.Offset < v.LogStart || request.Offset > v.HighWatermark {
		return result, errcode.OffsetOutOfRange(request.Offset, v.LogStart, v.HighWatermark)
	}
	limit := v.HighWatermark
	if request.Committed {
		limit, result.WatermarkMs = v.LastStable, v.StableWatermarkMs
	}
	if request.Offset >= limit {
		return result, nil
	}
	bytes := 0
	collect := func(b Batch) bool {
		if b.End() <= request.Offset {
			return true
		}
		bytes += len(b.Data)
		if len(result.Batches) > 0 && bytes > request.MaxBytes {
			return false
		}
		result.Batches, result.Next, result.Resume = append(result.Batches, b), b.End(), b.after
		result.WatermarkMs = b.after.watermarkMs
		// Going on would load another batch from disk that is unlikely to fit.
		return b.End() < limit && bytes+len(b.Data) <= request.MaxBytes
	}
	if request.Offset < v.localStart {
		err := remote{v, request.NoWait}.read(request, &result, collect)
		if len(result.Batches) == 0 {
			result.WatermarkMs = watermark.None // That of the end says nothing of what the reader has yet to see.
		}
		if result.Cold = errors.Is(err, tier.ErrCold); result.Cold {
			err = nil
		}
		return result, err
	}
	beyond := func(m Mark) bool { return m.offset > request.Offset }
	if request.Offset < v.firstDirtyOffset() {
		err := v.scanChunk(v.findChunk(beyond), collect)
		return result, err
	}
	number, s, mark, err := v.locate(beyond)
	if err != nil {
		return result, err
	}
	if request.Resume.offset <= request.Offset && request.Resume.index > mark.index {
		mark = request.Resume
	}
	// Each read of the log is of a whole result's size, so most of one more would be left over.
	readOn := func() bool { return bytes <= max(request.MaxBytes/2, markBytes) }
	err = v.scanWhile(s, mark, max(request.MaxBytes, markBytes), collect, readOn)
	// What came before a failure is served first. The next read meets the failure.
	if len(result.Batches) == 0 {
		return result, err
	}
	if request.Committed && slices.ContainsFunc(result.Batches, func(b Batch) bool { return b.Header.Transactional() }) {
		result.Aborted, err = v.aborted(number, request.Offset, result.Next)
		markAborted(result.Batches, result.Aborted)
		return result, err
	}
	return result, nil
}

// aborted returns the aborted transactions that overlap the offsets from..to,
// which begin in the given segment. Their markers can be in any later segment,
// up to the first at whose end nothing before to was open.
func (v *view) aborted(number int, from, to int64) ([]Aborted, error) {
	var found []Aborted
	for ; number <= len(v.segments); number++ {
		s, err := v.segmentIndex(number)
		if err != nil {
			return nil, err
		}
		first, _ := slices.BinarySearchFunc(s.aborted, from, func(a Aborted, offset int64) int { return cmp.Compare(a.MarkerOffset, offset) })
		for _, a := range s.aborted[first:] {
			if a.MarkerOffset-s.longestAborted >= to {
				break
			}
			if a.FirstOffset < to {
				found = append(found, a)
			}
		}
		if s.stableOffset >= to {
			break
		}
	}
	slices.SortFunc(found, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return found, nil
}

// Visible reports whether a consumer should see a batch of this result: it has
// records, and is neither a transaction marker nor part of a transaction listed as aborted.
func (ReadResult) Visible(b Batch) bool {
	return !b.Header.Control() && b.Header.Count != 0 && !b.aborted
}

// markAborted goes through both lists once. A producer's transactions do not overlap.
func markAborted(batches []Batch, aborted []Aborted) {
	markers := map[int64]int64{}
	for i := range batches {
		b := &batches[i]
		for ; len(aborted) > 0 && aborted[0].FirstOffset <= b.Offset; aborted = aborted[1:] {
			markers[aborted[0].ProducerID] = aborted[0].MarkerOffset
		}
		b.aborted = b.Header.Transactional() && b.Offset < markers[b.Header.ProducerID]
	}
}
