package segment

import (
	"errors"
	"fmt"
)

// Read returns entries from..to, inclusive, synced or not: at least one, and
// more only while their frames fit in maxBytes. It may return fewer.
//
// It fails with ErrDropped or ErrTruncated if from is outside the log, and
// with a *DamageError only if from itself is unreadable.
func (l *Log) Read(from, to uint64, maxBytes int) ([]Entry, error) {
	return l.ReadLeased(nil, from, to, maxBytes)
}

// ReadLeased is Read for a consumer. The entries are valid only until the lease, if there
// is one, is released. A large read under a lease does not add to the page cache.
func (l *Log) ReadLeased(lease *Lease, from, to uint64, maxBytes int) ([]Entry, error) {
	if to < from {
		return nil, fmt.Errorf("read log %q: the range %d to %d is empty", l.dir.path, from, to)
	}
	for {
		r := diskRead{from: from, to: to, maxBytes: int64(max(maxBytes, 0)), lease: lease}
		if cached, err := l.beginRead(&r); err != nil || cached != nil {
			return cached, err
		}
		if !l.readDisk(&r) {
			continue
		}
		if len(r.entries) > 0 {
			return r.entries, nil
		}
		return nil, r.err
	}
}

// beginRead answers from memory, or else prepares r.
func (l *Log) beginRead(r *diskRead) ([]Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, ErrClosed
	case r.from <= l.base.Index:
		return nil, fmt.Errorf("entry %d: %w", r.from, ErrDropped)
	case r.from > l.last.Index:
		return nil, fmt.Errorf("entry %d: %w", r.from, ErrTruncated)
	}
	if cached := l.pool.tail.get(&l.cached, r.from, r.to, r.maxBytes); cached != nil {
		return cached, nil
	}
	if l.failure != nil {
		// What was not synced is cut off the file.
		if r.to = min(r.to, l.synced.index-1); r.to < r.from {
			return nil, l.failure
		}
	}
	l.prepareLocked(r)
	return nil, nil
}

// Verify checks about maxBytes of synced entries in their file, starting at
// from or at the first entry, and returns where to go on: past Synced when it
// is done, and past the damage with a *DamageError.
func (l *Log) Verify(from uint64, maxBytes int) (next uint64, err error) {
	for {
		l.mu.Lock()
		r := diskRead{from: max(from, l.base.Index+1), to: l.synced.index - 1, maxBytes: int64(max(maxBytes, 0))}
		closed, done := l.closed, r.from > r.to
		if !done {
			l.prepareLocked(&r)
		}
		l.mu.Unlock()
		switch {
		case closed:
			return from, ErrClosed
		case done:
			return r.from, nil
		case !l.readDisk(&r):
			continue
		}
		if damage, ok := errors.AsType[*DamageError](r.err); ok {
			return damage.Last + 1, damage
		}
		return r.from + uint64(len(r.entries)), r.err
	}
}

// diskRead is one attempt to read from one segment file.
type diskRead struct {
	from, to uint64
	maxBytes int64
	lease    *Lease
	view     view
	// at is where from starts if a cursor knew that, and then where the read ended.
	at mark

	// entries are those before err.
	entries []Entry
	err     error
}

func (l *Log) prepareLocked(r *diskRead) {
	r.view = l.viewLocked(r.from)
	r.to = min(r.to, r.view.last)
	r.at = l.cursors.find(r.from)
}

// readDisk performs r. It returns false if the log changed under it.
func (l *Log) readDisk(r *diskRead) bool {
	if err := l.scanView(&r.view, r.scan); err != nil {
		r.err = fmt.Errorf("read log %q: %w", l.dir.path, err)
	}
	l.mu.Lock()
	current := l.currentLocked(&r.view)
	if current && r.err == nil && r.at.index <= r.view.last {
		l.cursors.advance(r.from, r.at)
	}
	orphaned := l.closed || l.id != r.view.key.logID
	l.mu.Unlock()
	if orphaned {
		l.forgetFile(r.view.key)
	}
	return current
}

func (r *diskRead) scan(s *scanner) {
	y := &r.view.layout
	s.at, s.lease = r.at, r.lease
	if s.at.index != r.from {
		if damage := s.seek(y, r.view.last, r.from); damage != nil {
			r.err = damage
			return
		}
	}
	s.aheadTo = y.readEnd(s.at, r.to, r.maxBytes)
	for room := r.maxBytes; s.at.index <= r.to; r.at = s.at {
		h, ok := s.header()
		if !ok {
			r.err, _ = s.skipDamage(y, r.view.last)
			return
		}
		room -= h.frameBytes()
		if room < 0 && len(r.entries) > 0 {
			return
		}
		e, ok := s.entry(h)
		if !ok {
			r.err = &DamageError{First: h.index, Last: h.index}
			return
		}
		r.entries = append(r.entries, e)
		s.skip(h)
	}
}

// cursors remember where recent reads ended, so that a few sequential readers
// need not walk from a mark each time.
type cursors struct {
	marks  [8]mark
	oldest int
}

// find returns the cursor at index, or the zero mark.
func (c *cursors) find(index uint64) mark {
	for _, m := range c.marks {
		if m.index == index {
			return m
		}
	}
	return mark{}
}

// advance moves the cursor at from, or else the oldest, to end.
func (c *cursors) advance(from uint64, end mark) {
	for i, m := range c.marks {
		if m.index == from {
			c.marks[i] = end
			return
		}
	}
	c.marks[c.oldest] = end
	c.oldest = (c.oldest + 1) % len(c.marks)
}
