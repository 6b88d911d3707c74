package segment

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// unknownEnd is where a loss ends when nothing bounds it.
var unknownEnd = Position{Term: math.MaxUint64, Index: math.MaxUint64}

// findings is what reading a log's files revealed.
type findings struct {
	Recovery
	// tornBytes is the size of a last frame that the end of the file cuts short.
	tornBytes int64
	// scannedFrom is where the scan of the active file began.
	scannedFrom int64
}

// load builds a log from its files, and changes none of them.
func (p *Pool) load(d directory, base *sidecar, names []string) (*Log, findings, error) {
	start, err := asBase(base.Checkpoint)
	if err != nil {
		return nil, findings{}, fmt.Errorf("%w: %w", err, ErrUnrepairable)
	}
	l := p.newLog(d, start, base.salt)
	// A sidecar without its segment file also proves that the segment exists.
	for _, name := range names {
		if first, ok := parseName(name); ok && first > base.Index {
			l.firsts = append(l.firsts, first)
		}
	}
	slices.Sort(l.firsts)
	l.firsts = slices.Compact(l.firsts)

	var found findings
	if found.Checkpoint, err = l.resumeAtCheckpoint(); err == nil {
		err = l.scanTail(&found)
	}
	if err != nil {
		l.forgetFiles(l.id)
		return nil, findings{}, err
	}
	if slices.Contains(names, lostName) {
		found.Loss = &Loss{Through: unknownEnd, Synced: found.Loss != nil && found.Loss.Synced, Presumed: found.Loss == nil}
		l.lost = cmp.Or(l.lost, &lostTail{})
		l.lost.marked = true
	}
	return l, found, nil
}

// resumeAtCheckpoint ends the log, for now, at its newest valid checkpoint.
func (l *Log) resumeAtCheckpoint() (Checkpoint, error) {
	for i, first := range slices.Backward(l.firsts) {
		s, err := l.dir.readSidecar(first, l.salt)
		if errors.Is(err, ErrNoCheckpoint) {
			continue
		} else if err != nil {
			return Checkpoint{}, err
		}
		next, followed := slices.BinarySearch(l.firsts, s.Index+1)
		if next != i+1 || s.terms[0].Index > l.base.Index || s.terms.at(l.base.Index) != l.base.Term {
			return Checkpoint{}, fmt.Errorf("the checkpoint at entry %d does not fit the other files: %w", s.Index, ErrUnrepairable)
		}
		l.terms, l.last, l.checkpointed = s.terms.from(l.base.Index), s.Position(), s.Index
		clear(l.resident)
		if s.sealed && !followed {
			l.firsts = slices.Insert(l.firsts, next, s.Index+1)
		}
		if s.sealed || followed {
			l.activateLocked(&residentSegment{layout: emptyLayout(s.Index + 1)})
		} else {
			l.activateLocked(&residentSegment{layout: s.layout, saved: s.Index})
		}
		return s.Checkpoint, nil
	}
	return l.base, nil
}

// scanTail extends the log over the intact frames that follow the checkpoint.
func (l *Log) scanTail(found *findings) error {
	for i, _ := slices.BinarySearch(l.firsts, l.active.first()); ; i++ {
		later := l.firsts[i+1:]
		found.scannedFrom = l.active.end.offset
		var whole bool
		err := l.scanFile(l.activeKey(), l.salt, func(s *scanner) {
			found.tornBytes, whole = l.scanActive(s, later)
		})
		l.activateLocked(l.active)
		switch {
		case err != nil:
			return err
		case !whole:
			l.firsts, l.lost = slices.Clip(l.firsts[:i+1]), &lostTail{laterSegments: later}
			found.Loss, err = l.measureLoss(later)
			return err
		case len(later) == 0:
			return nil
		}
		l.activateLocked(&residentSegment{layout: emptyLayout(later[0])})
	}
}

// scanActive adds the active file's intact frames to the log, and reports
// whether they are all there is, but for a torn write.
func (l *Log) scanActive(s *scanner, later []uint64) (tornBytes int64, whole bool) {
	s.at = l.active.end
	if s.limit < s.at.offset && s.err == nil {
		s.err = fmt.Errorf("segment %d ends before its checkpoint: %w", l.active.first(), ErrUnrepairable)
	}
	for len(later) == 0 || s.at.index < later[0] {
		h, ok := s.header()
		left := s.limit - s.at.offset
		if left < headerBytes || ok && left < h.frameBytes() {
			if len(later) > 0 || s.file == nil {
				return 0, false
			}
			return left, true
		}
		if !ok {
			if headerVersion(s.bytes(s.at.offset, headerBytes), l.salt) > frameVersion {
				s.err = ErrNewerFormat
			}
			return 0, false
		}
		if _, ok := s.entry(h); !ok || h.term < l.last.Term {
			return 0, false
		}
		l.last = h.Position()
		l.terms = l.terms.with(l.last)
		l.active.add(s.at, h.frameBytes())
		s.skip(h)
	}
	return 0, true
}

// measureLoss learns what it can from the headers past the end of the log.
func (l *Log) measureLoss(later []uint64) (*Loss, error) {
	// A segment is created only once those before it are synced.
	loss := &Loss{Through: l.last, Synced: len(later) > 0}
	endIsKnown := false
	for i, first := range append([]uint64{l.active.first()}, later...) {
		err := l.scanFile(segmentKey{logID: l.id, first: first}, l.salt, func(s *scanner) {
			if i == 0 {
				s.at = l.active.end
			}
			explained := s.eachHeader(maxIndex, func(_ mark, h header) {
				loss.Through = Position{Term: max(h.term, loss.Through.Term), Index: h.index}
				loss.Synced = loss.Synced || h.synced > l.last.Index
			})
			// No power cut removes a segment file that is known to have existed.
			loss.Synced = loss.Synced || s.file == nil
			endIsKnown = explained && s.file != nil && loss.Through.Index+1 >= first
		})
		if err != nil {
			return nil, err
		}
	}
	if !endIsKnown {
		loss.Through = unknownEnd
	}
	return loss, nil
}
