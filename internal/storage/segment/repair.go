package segment

import (
	"errors"
	"fmt"
)

// Repair overwrites damaged committed entries with a peer's copies, syncs them
// and reads them back. The entries are contiguous and begin at or before a
// DamageError's First. Those that are intact, or outside the log, are passed
// over. It fails with ErrUnrepairable if they are not the entries that were here.
func (l *Log) Repair(entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	err := checkSequence(Position{Index: entries[0].Index - 1}, entries)
	if err == nil {
		err = l.rewrite(func() error { return l.repair(entries) })
	}
	if err != nil {
		return fmt.Errorf("repair log %q: %w", l.dir.path, err)
	}
	return nil
}

func (l *Log) repair(entries []Entry) error {
	entries = within(entries, l.BasePosition().Index+1, l.last.Index)
	for _, e := range entries {
		if term, _ := l.Term(e.Index); term != e.Term {
			return fmt.Errorf("entry %d has term %d, and its copy %d: %w", e.Index, term, e.Term, ErrUnrepairable)
		}
	}
	for len(entries) > 0 {
		v := l.view(entries[0].Index)
		part := within(entries, v.key.first, v.last)
		if err := l.repairSegment(v, part); err != nil {
			return err
		}
		entries = entries[len(part):]
	}
	return nil
}

// within returns those of the contiguous entries that lie in from..to.
func within(entries []Entry, from, to uint64) []Entry {
	for len(entries) > 0 && entries[0].Index < from {
		entries = entries[1:]
	}
	for len(entries) > 0 && entries[len(entries)-1].Index > to {
		entries = entries[:len(entries)-1]
	}
	return entries
}

// patch is a frame to rewrite.
type patch struct {
	offset int64
	entry  Entry
}

func (l *Log) repairSegment(v view, entries []Entry) error {
	// Judge the file that the directory holds, not one deleted from outside.
	l.forgetFile(v.key)
	patches, err := l.planRepair(v, entries)
	if err != nil || len(patches) == 0 {
		return err
	}
	if err := l.applyPatches(v, patches); err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	l.invalidateReadsLocked()
	// A layout that was rebuilt around the damage is out of date.
	if v.layout.marks == nil {
		l.pool.layouts.Remove(v.key)
	}
	v = l.viewLocked(v.key.first)
	l.mu.Unlock()
	if patches, err = l.planRepair(v, entries); err == nil && len(patches) > 0 {
		return fmt.Errorf("entry %d is still damaged after rewriting it: %w", patches[0].entry.Index, ErrUnrepairable)
	}
	return err
}

// planRepair finds the frames to rewrite. It leaves intact ones alone, which a
// crash during the repair could otherwise tear.
func (l *Log) planRepair(v view, entries []Entry) (patches []patch, err error) {
	var refusal error
	err = l.scanView(&v, func(s *scanner) {
		if damage := s.seek(&v.layout, v.last, entries[0].Index); damage != nil {
			refusal = fmt.Errorf("the copies begin at entry %d, but the damage at %d", entries[0].Index, damage.First)
			return
		}
		patches, refusal = s.patchesFor(&v.layout, entries)
	})
	if err == nil && refusal != nil {
		return nil, fmt.Errorf("%w: %w", refusal, ErrUnrepairable)
	}
	return patches, err
}

var errCopyDiffers = errors.New("the copy differs from what was written")

// patchesFor compares entries with the frames from the current one on.
func (s *scanner) patchesFor(y *layout, entries []Entry) ([]patch, error) {
	var patches []patch
	// bound is the next certain place after a destroyed header.
	var bound mark
	for _, e := range entries {
		at, next := s.at, s.at.after(e.frameBytes())
		intact, matches := false, true
		if h, ok := s.header(); ok {
			_, intact = s.entry(h)
			matches = h == headerOf(e, h.synced)
		} else if at.index < y.end.index {
			if bound.index <= at.index {
				_, after := y.around(at.index)
				s.resync(after)
				bound = s.at
			}
			matches = next == bound || next.index < bound.index && next.offset < bound.offset
		}
		if !matches {
			return nil, fmt.Errorf("entry %d: %w", e.Index, errCopyDiffers)
		}
		if !intact {
			patches = append(patches, patch{offset: at.offset, entry: e})
		}
		s.at = next
	}
	return patches, nil
}

func (l *Log) applyPatches(v view, patches []patch) error {
	file, err := l.acquireOrCreate(v.key)
	if err != nil {
		return err
	}
	defer l.pool.files.release(file)
	for _, p := range patches {
		if err := file.WriteAt(encodeFrames([]Entry{p.entry}, v.salt, p.entry.Index-1), p.offset); err != nil {
			return err
		}
	}
	return file.Sync()
}
