package segment

import (
	"errors"
	"io/fs"
	"slices"
)

// view is a snapshot of one segment, from which it can be read without a lock.
// What is read through it counts only if the view is still current afterwards.
type view struct {
	key        segmentKey
	salt       uint32
	generation uint64
	terms      termTable
	// last is the segment's last entry.
	last   uint64
	sealed bool
	// layout has no marks until loadLayout, unless the segment is resident.
	layout layout
}

// view returns the segment that holds index, which is past the base.
func (l *Log) view(index uint64) view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.viewLocked(index)
}

func (l *Log) viewLocked(index uint64) view {
	i, found := slices.BinarySearch(l.firsts, index)
	if !found {
		i--
	}
	v := view{
		key:  segmentKey{logID: l.id, first: l.firsts[i]},
		salt: l.salt, generation: l.generation, terms: l.terms, last: l.last.Index,
	}
	v.sealed = i+1 < len(l.firsts)
	if v.sealed {
		v.last = l.firsts[i+1] - 1
	}
	if segment := l.resident[v.key.first]; segment != nil {
		v.layout = segment.layout
	}
	return v
}

func (l *Log) currentLocked(v *view) bool {
	return v.generation == l.generation && v.key.first > l.base.Index
}

// loadLayout completes v from the pool's cache, the sidecar or the segment itself.
func (l *Log) loadLayout(v *view) error {
	if v.layout.marks != nil {
		return nil
	}
	var cached bool
	if v.layout, cached = l.pool.layouts.Get(v.key); cached {
		return nil
	}
	switch saved, err := l.dir.readSidecar(v.key.first, v.salt); {
	case err == nil:
		v.layout = saved.layout
	case errors.Is(err, ErrNoCheckpoint):
		v.layout = emptyLayout(v.key.first)
	default:
		return err
	}
	if v.layout.end.index <= v.last {
		err := l.scanFile(v.key, v.salt, func(s *scanner) {
			s.at, s.terms = v.layout.end, v.terms
			s.eachHeader(v.last, func(at mark, h header) { v.layout.add(at, h.frameBytes()) })
		})
		if err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.currentLocked(v) {
		l.pool.layouts.Add(v.key, v.layout)
	}
	return nil
}

// withScanner runs use on a segment file, which is empty if it is missing.
func (l *Log) withScanner(key segmentKey, salt uint32, use func(*scanner)) error {
	s := &scanner{salt: salt, at: mark{index: key.first}}
	switch file, err := l.acquire(key); {
	case err == nil:
		defer l.pool.files.release(file)
		s.file = file
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	use(s)
	return s.err
}

// scanFile runs use on all the bytes of a segment file.
func (l *Log) scanFile(key segmentKey, salt uint32, use func(*scanner)) error {
	return l.withScanner(key, salt, func(s *scanner) {
		if s.file != nil {
			s.limit, s.err = s.file.Size()
		}
		use(s)
	})
}

// scanView runs use on the frames that v covers.
func (l *Log) scanView(v *view, use func(*scanner)) error {
	if err := l.loadLayout(v); err != nil {
		return err
	}
	return l.withScanner(v.key, v.salt, func(s *scanner) {
		s.terms, s.limit = v.terms, v.layout.end.offset
		use(s)
	})
}

// locate returns where the frame of index starts, or would if it follows v.last.
func (l *Log) locate(v *view, index uint64) (mark, error) {
	var at mark
	var damage *DamageError
	err := l.scanView(v, func(s *scanner) {
		damage = s.seek(&v.layout, v.last, index)
		at = s.at
	})
	if err == nil && damage != nil {
		err = damage
	}
	return at, err
}
