package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

// TruncateFrom durably removes the entries from index on, which must lie past
// every checkpoint. A crash leaves some prefix of them.
func (l *Log) TruncateFrom(index uint64) error {
	return l.rewrite(func() error {
		l.mu.Lock()
		checkpointed := l.checkpointed
		l.mu.Unlock()
		if index <= checkpointed {
			return fmt.Errorf("truncate log %q from entry %d: entries up to %d are committed", l.dir.path, index, checkpointed)
		}
		if err := l.removeLostTail(); err != nil || index > l.last.Index {
			return err
		}
		if err := l.pool.evict(l.dir); err != nil {
			return l.fail(err)
		}
		v := l.view(index)
		end, err := l.locate(&v, index)
		if err != nil {
			// The entries must go and cannot. Open will cut the log at the damage.
			return l.fail(err)
		}
		return l.fail(l.cutFiles(l.cutMemory(v.key.first, end)))
	})
}

// cutMemory ends the log at end, in the segment that starts at first, and
// returns the later segments. It precedes cutFiles, so that no reader takes a
// missing byte for damage.
func (l *Log) cutMemory(first uint64, end mark) (later []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, _ := slices.BinarySearch(l.firsts, first)
	l.firsts, later = slices.Clip(l.firsts[:i+1]), l.firsts[i+1:]
	for _, gone := range later {
		delete(l.resident, gone)
	}
	// It is resident, because no checkpoint reaches its last entry.
	segment := l.resident[first]
	segment.layout = segment.upTo(end)
	l.activateLocked(segment)
	l.terms = l.terms.upTo(end.index - 1)
	l.last = Position{Term: l.terms.at(end.index - 1), Index: end.index - 1}
	l.pool.tail.keep(&l.cached, 0, l.last.Index)
	l.invalidateReadsLocked()
	return later
}

// cutFiles removes the later segments and what follows the end of the active
// one. Each step is durable before the next, so that a crash leaves no hole.
func (l *Log) cutFiles(later []uint64) error {
	for _, first := range slices.Backward(later) {
		err := l.dir.removeSegment(first)
		l.forgetFile(segmentKey{logID: l.id, first: first})
		if err != nil {
			return err
		}
		if err := l.dir.sync(); err != nil {
			return err
		}
	}
	file, err := l.acquireOrCreate(l.activeKey())
	if err != nil {
		return err
	}
	defer l.pool.files.release(file)
	if err := file.Truncate(l.active.end.offset); err != nil {
		return err
	}
	return file.Sync()
}

// acquireOrCreate goes by the directory, not by a cached descriptor, which
// might belong to a file that was deleted from outside.
func (l *Log) acquireOrCreate(key segmentKey) (*handle, error) {
	l.forgetFile(key)
	file, err := l.acquire(key)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := l.dir.createSegment(key.first); err != nil {
		return nil, err
	}
	return l.acquire(key)
}

// lostTail is what follows the first damaged frame that Open found.
type lostTail struct {
	laterSegments []uint64
	// marked says that the directory has the file lostName.
	marked bool
}

func (l *Log) removeLostTail() error {
	if l.lost == nil {
		return nil
	}
	lost := l.lost
	l.lost = nil
	err := l.pool.evict(l.dir)
	if err == nil {
		err = l.cutFiles(lost.laterSegments)
	}
	if err == nil && lost.marked {
		if err = l.dir.remove(l.dir.join(lostName)); err == nil {
			err = l.dir.sync()
		}
	}
	return l.fail(err)
}

// Reset drops every entry and checkpoint and starts the log after base.
// A crash leaves the old log or the new.
func (l *Log) Reset(base Checkpoint) error {
	base, err := asBase(base)
	if err != nil {
		return fmt.Errorf("reset log %q: %w", l.dir.path, err)
	}
	return l.rewrite(func() error {
		salt, oldID := newSalt(), l.id
		// This decides the reset: from here on, Open would finish it.
		if err := l.dir.writeBase(&sidecar{Checkpoint: base, salt: salt, wiping: true}); err != nil {
			return l.fail(err)
		}
		l.lost = nil
		l.mu.Lock()
		l.startAfterLocked(base, salt)
		l.mu.Unlock()
		l.forgetFiles(oldID)
		return l.fail(l.dir.finishWipe(base, salt))
	})
}
