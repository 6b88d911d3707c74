package partition

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Offsets are not records: markers and aborted transactions take offsets, and
// compaction and restores leave gaps. No index counts records, so whoever wants
// the last N, or the number in a range, walks back over the batches with StepBack.

// Step asks to go back over some records.
type Step struct {
	// The walk begins just below Before, and stops at Floor. Both are held to the log's bounds.
	Before, Floor int64
	Records       int64
	// Committed passes over the records of aborted and open transactions without counting them.
	Committed bool
	// MaxBytes ends the walk early. It makes progress whatever the limit.
	MaxBytes int
	// Local ends the walk early at the local start.
	Local bool
}

// Stepped says that there are Records records from Offset up to the step's Before.
type Stepped struct {
	Offset, Records int64
	// Unfinished means that MaxBytes or Local ended the walk, which can go on from Offset.
	Unfinished bool
}

// StepBack returns the offset of the Step.Records-th record before Step.Before, or the floor if there are fewer.
func (p *Partition) StepBack(ctx context.Context, history statemachine.History, step Step) (Stepped, error) {
	// The view is taken later, so it has the outcome of every transaction below this end that is not in open.
	open, end := p.openOffsets()
	step.Before = min(step.Before, end)
	return inspect(ctx, p, history, func(v *view) (Stepped, error) {
		w := &walk{view: v, step: step, open: open, segment: -1}
		return w.run()
	})
}

// walk is one StepBack. A log can be read only forwards, so it takes the stretches between marks from last to first.
type walk struct {
	*view
	step Step
	open map[int64]int64
	// abortedBy has the aborted transactions that overlap one segment, by producer and in order.
	segment   int
	abortedBy map[int64][]Aborted
}

func (w *walk) run() (Stepped, error) {
	floor := min(max(w.step.Floor, w.LogStart), w.HighWatermark)
	at := Stepped{Offset: max(w.step.Before, floor)}
	for bytes := 0; at.Offset > floor && at.Records < w.step.Records; {
		if bytes > w.step.MaxBytes || (w.step.Local && at.Offset <= w.localStart) {
			at.Unfinished = true
			break
		}
		first, batches, err := w.stretchBefore(at.Offset)
		if err != nil {
			return at, err
		}
		for _, b := range slices.Backward(batches) {
			bytes += len(b.Data)
			if !w.counts(b) {
				continue
			}
			offset, records, err := lastRecords(b, floor, at.Offset, w.step.Records-at.Records)
			at.Records += records
			if err != nil || at.Records == w.step.Records {
				return Stepped{Offset: offset, Records: at.Records}, err
			}
		}
		at.Offset = max(first, floor)
	}
	return at, nil
}

// stretchBefore returns every batch that has offsets from first up to end, for some first below end.
func (w *walk) stretchBefore(end int64) (first int64, batches []Batch, err error) {
	reached := func(m Mark) bool { return m.offset >= end }
	collect := func(b Batch) bool {
		if b.Offset < end {
			batches = append(batches, b)
		}
		return b.End() < end
	}
	if end <= w.localStart {
		r := remote{view: w.view}
		block, index, err := r.find(reached)
		if err != nil {
			return 0, nil, err
		}
		w.setAborted(-1, abortedIn(index, block.GetFirstOffset(), end))
		err = r.lookInBlock(block, collect)
		return block.GetFirstOffset(), batches, err
	}
	if end <= w.firstDirtyOffset() {
		number := w.findChunk(reached)
		if number > 0 {
			first = w.chunkEnd(number - 1).offset
		}
		w.segment, w.abortedBy = -1, nil // compaction has dropped what was aborted
		err = w.scanChunk(number, collect)
		first = max(first, w.localStart)
		return first, slices.DeleteFunc(batches, func(b Batch) bool { return b.End() <= first }), err
	}
	number, s, mark, err := w.locate(reached)
	if err == nil {
		err = w.loadAborted(number, s)
	}
	if err == nil {
		err = w.scan(s, mark, markBytes, collect)
	}
	// The log may still hold batches that the chunks have replaced.
	first = max(mark.offset, w.firstDirtyOffset())
	return first, slices.DeleteFunc(batches, func(b Batch) bool { return b.End() <= first }), err
}

func (w *walk) loadAborted(number int, s segmentIndex) error {
	if number == w.segment || !w.step.Committed {
		return nil
	}
	aborted, err := w.aborted(number, s.first.offset, s.end.offset)
	w.setAborted(number, aborted)
	return err
}

func (w *walk) setAborted(number int, aborted []Aborted) {
	w.segment, w.abortedBy = number, map[int64][]Aborted{}
	for _, a := range aborted {
		w.abortedBy[a.ProducerID] = append(w.abortedBy[a.ProducerID], a)
	}
}

// counts reports whether a batch holds records for the step's reader.
func (w *walk) counts(b Batch) bool {
	if b.Header.Control() {
		return false
	}
	if !w.step.Committed || !b.Header.Transactional() {
		return true
	}
	if first, open := w.open[b.Header.ProducerID]; open && b.Offset >= first {
		return false
	}
	aborted := w.abortedBy[b.Header.ProducerID]
	i, _ := slices.BinarySearchFunc(aborted, b.Offset, func(a Aborted, offset int64) int { return cmp.Compare(a.MarkerOffset, offset) })
	return i == len(aborted) || aborted[i].FirstOffset > b.Offset
}

// lastRecords counts a batch's records from floor up to end, and at most limit of them.
// When it reaches the limit, offset is that of the earliest that it counted.
func lastRecords(b Batch, floor, end, limit int64) (offset, records int64, err error) {
	floor, end = max(floor, b.Offset), min(end, b.End())
	count := int64(b.Header.Count)
	switch {
	case end <= floor:
		return 0, 0, nil
	case count == b.End()-b.Offset:
		records = min(end-floor, limit)
		return end - records, records, nil
	case count < limit && floor == b.Offset && end == b.End():
		return 0, count, nil
	}
	// Only the records say which offsets compaction has left.
	var offsets []int64
	for record, err := range batch.Scan(b.Data) {
		if err != nil {
			return 0, 0, errcode.New(errcode.DataDamaged, "the batch at offset %d cannot be decoded: %v", b.Offset, err)
		}
		if offset := b.Offset + int64(record.OffsetDelta); offset >= floor && offset < end {
			offsets = append(offsets, offset)
		}
	}
	if records = min(int64(len(offsets)), limit); records == 0 {
		return 0, 0, nil
	}
	return offsets[int64(len(offsets))-records], records, nil
}
