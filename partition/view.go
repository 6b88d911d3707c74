package partition

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// view is a partition at one moment. Its methods do I/O and take no lock.
type view struct {
	Status
	// The offsets below localStart are read from the object store (remote.go).
	localStart int64
	tiered     tiered
	partition  *Partition
	trimmedMs  int64
	ctx        context.Context
	history    statemachine.History
	// lease, if set, supplies the memory that scan reads into.
	lease  *segment.Lease
	active segmentIndex
	sealed *sealedIndexes
	// compacted and compacting are nil until a run has written something.
	compacted, compacting *statepb.Compacted
	// segments has the first index of each sealed segment. The active one is number len(segments).
	segments []uint64
}

// inspect runs read on a view, again on a new one if retention takes a segment meanwhile.
func inspect[T any](ctx context.Context, p *Partition, history statemachine.History, read func(*view) (T, error)) (result T, err error) {
	const attempts = 5
	for range attempts {
		// The segments are listed second, so that they include every one before the active one.
		p.mu.RLock()
		v := &view{Status: p.status(), trimmedMs: p.trimmedMs, ctx: ctx, history: history, active: p.activeIndex(), sealed: p.sealed}
		v.compacted, v.compacting = p.compacted.current, p.compacted.pending
		v.localStart, v.tiered, v.partition = p.localStart(), p.tiered, p
		segments := history.Segments()
		p.mu.RUnlock()
		count, _ := slices.BinarySearch(segments, v.active.first.index)
		v.segments = segments[:count]
		if result, err = read(v); !errors.Is(err, segment.ErrDropped) {
			return result, err
		}
	}
	return result, errcode.New(errcode.Unavailable, "the log keeps changing under the read")
}

func (v *view) segmentIndex(number int) (segmentIndex, error) {
	if number == len(v.segments) {
		return v.active, nil
	}
	return v.sealed.segmentIndex(v.ctx, v.history, v.segments[number])
}

func (v *view) summary(number int) (summary, error) {
	if number == len(v.segments) {
		return v.active.summary, nil
	}
	return v.sealed.summary(v.ctx, v.history, v.segments[number])
}

// search returns the first segment that has reached something, or else the
// active one. Once reached holds for a segment it must hold for the later ones.
func (v *view) search(reached func(summary) bool) (number int, err error) {
	number = sort.Search(len(v.segments), func(i int) bool {
		s, failure := v.summary(i)
		if failure != nil {
			err = failure
		}
		return failure != nil || reached(s)
	})
	return number, err
}

// locate returns the last mark that has not passed something, with its segment.
func (v *view) locate(passed func(Mark) bool) (number int, s segmentIndex, mark Mark, err error) {
	number = len(v.segments)
	if passed(v.active.first) {
		if number, err = v.search(func(s summary) bool { return passed(s.end) }); err != nil {
			return 0, segmentIndex{}, Mark{}, err
		}
	}
	if s, err = v.segmentIndex(number); err != nil {
		return 0, segmentIndex{}, Mark{}, err
	}
	return number, s, s.markBefore(passed), nil
}

func (s segmentIndex) markBefore(passed func(Mark) bool) Mark {
	return s.marks[max(sort.Search(len(s.marks), func(i int) bool { return passed(s.marks[i]) })-1, 0)]
}

// Batch is a stored batch. Data is shared and must not be changed.
type Batch struct {
	Data         []byte
	Header       batch.Header
	Offset       int64
	AppendTimeMs int64
	// Term is the leader epoch in which the batch was written.
	Term uint64

	maxEventTimeMs int64
	compactedMs    int64 // when it was first compacted, or 0
	aborted        bool  // by a transaction that its ReadResult lists
	before, after  Mark
	outcome        *api.Outcome // of a marker that has not been compacted
}

// End returns the offset after the batch.
func (b Batch) End() int64 { return b.after.offset }

// scan visits the batches of s from a mark on, until visit returns false.
func (v *view) scan(s segmentIndex, at Mark, readBytes int, visit func(Batch) bool) error {
	return v.scanWhile(s, at, readBytes, visit, func() bool { return true })
}

// scanWhile is scan that also stops, before a read of the log, unless readOn holds.
func (v *view) scanWhile(s segmentIndex, at Mark, readBytes int, visit func(Batch) bool, readOn func() bool) error {
	for next := at.index; next < s.end.index && readOn(); {
		entries, err := v.history.ReadLeased(v.ctx, v.lease, next, s.end.index-1, readBytes)
		if damage, ok := errors.AsType[*segment.DamageError](err); ok {
			return s.damaged(at, damage)
		} else if err != nil {
			return err
		}
		next += uint64(len(entries))
		for _, entry := range entries {
			if _, refused := slices.BinarySearch(s.refused, entry.Index); refused || !statemachine.IsCommand(entry) || len(entry.Body) == 0 {
				continue
			}
			command, header, err := decode(entry)
			if err != nil {
				return err
			}
			if command.GetChunk() != nil {
				continue
			}
			times := eventTimesOf(command, header)
			b := Batch{Data: entry.Body, Header: header, Offset: at.offsetOf(command), Term: entry.Term, maxEventTimeMs: times.maxMs, before: at, outcome: outcomeOf(command)}
			at = at.after(entry, b.Offset, header, command.GetTimeMs(), times)
			b.after, b.AppendTimeMs = at, at.appendTimeMs
			if !visit(b) {
				return nil
			}
		}
	}
	return nil
}

// damaged names the offsets from at up to the next mark: they cannot be counted without the damaged entry.
func (s segmentIndex) damaged(at Mark, damage *segment.DamageError) error {
	resume := s.end.offset
	if i := sort.Search(len(s.marks), func(i int) bool { return s.marks[i].index > damage.Last }); i < len(s.marks) {
		resume = s.marks[i].offset
	}
	return errDamaged(at.offset, resume)
}

func errDamaged(from, resume int64) error {
	return errcode.New(errcode.DataDamaged,
		"offsets %d to %d cannot be read: the data is damaged and no replica has supplied a good copy; reading can resume at %d",
		from, resume-1, resume)
}
