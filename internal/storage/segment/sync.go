package segment

import (
	"fmt"
	"time"
)

// SyncTo returns once the entries up to index, or all if there are fewer, are
// durable. Concurrent callers share one sync, which blocks neither Append nor Read.
// If there is little to sync, it is a commit to the journal, which other logs share too.
func (l *Log) SyncTo(index uint64) error {
	err := l.syncTo(index)
	if err != nil {
		l.settle()
	}
	return err
}

// Synced returns the last index that is durable.
func (l *Log) Synced() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.synced.index - 1
}

// syncAll, under writeMu, syncs the file, and ensures that no sync or commit runs until the next append.
func (l *Log) syncAll() error {
	err := l.flushTo(maxIndex)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSyncsLocked()
	return err
}

func (l *Log) awaitSyncsLocked() {
	for l.syncing || l.committing {
		l.syncEnded.Wait()
	}
}

func (l *Log) syncTo(index uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Later appends must not keep the caller here, and a truncation may let it go.
	index = min(index, l.last.Index)
	for {
		if err := l.writableLocked(); err != nil {
			return err
		}
		switch {
		case min(index, l.last.Index) < l.synced.index:
			return nil
		case l.committing:
			l.syncEnded.Wait()
		case l.pool.journal != nil && l.recent.from <= l.synced.offset:
			l.commitLocked()
		case l.syncing:
			l.syncEnded.Wait()
		default:
			l.syncLocked()
		}
	}
}

// flushTo is syncTo without the journal.
func (l *Log) flushTo(index uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	index = min(index, l.last.Index)
	for {
		if err := l.writableLocked(); err != nil {
			return err
		}
		switch {
		case min(index, l.last.Index) < l.flushed.index:
			return nil
		case l.syncing:
			l.syncEnded.Wait()
		default:
			l.syncLocked()
		}
	}
}

// syncLocked syncs all that has been appended, with mu released meanwhile.
func (l *Log) syncLocked() {
	end := l.active.end
	if err := l.syncFileLocked(); err != nil {
		l.failLocked(err)
	} else {
		l.flushed = end
		l.advanceLocked(end)
	}
	if l.failure != nil || l.flushed == l.active.end {
		l.releaseUnsyncedLocked()
	}
}

func (l *Log) syncFileLocked() error {
	file := l.unsynced
	l.syncing = true
	l.mu.Unlock()
	began := time.Now()
	err := file.Sync()
	if l.pool.onSync != nil {
		l.pool.onSync(began)
	}
	l.mu.Lock()
	l.syncing = false
	l.syncEnded.Broadcast()
	return err
}

// advanceLocked records that all before end is durable.
func (l *Log) advanceLocked(end mark) {
	if end.index > l.synced.index {
		l.synced = end
	}
	if l.synced == l.active.end {
		l.recent = recentFrames{from: l.synced.offset}
	}
}

// releaseUnsyncedLocked releases mu for a moment, as it may close the file.
func (l *Log) releaseUnsyncedLocked() {
	file := l.unsynced
	if file == nil {
		return
	}
	l.unsynced = nil
	l.pool.files.setFlush(file, nil)
	l.mu.Unlock()
	l.pool.files.release(file)
	l.mu.Lock()
}

// write runs op under writeMu, if the log can still be written.
func (l *Log) write(op func() error) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	err := l.writable()
	if err == nil {
		err = op()
	}
	if err != nil {
		l.rollBack()
	}
	return err
}

// rewrite is write for an op that changes what is already there. It starts
// from a fully synced log, so that no sync can race with it.
func (l *Log) rewrite(op func() error) error {
	l.historyMu.Lock()
	defer l.historyMu.Unlock()
	return l.write(func() error {
		if err := l.syncAll(); err != nil {
			return err
		}
		return op()
	})
}

func (l *Log) writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writableLocked()
}

func (l *Log) writableLocked() error {
	if l.failure == nil && l.closed {
		return ErrClosed
	}
	return l.failure
}

// fail fails the log for good unless err is nil, and returns its first failure.
// A rollBack has to follow.
func (l *Log) fail(err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failLocked(err)
	return l.failure
}

func (l *Log) failLocked(err error) {
	if l.failure == nil {
		l.failure = fmt.Errorf("log %q has failed: %w", l.dir.path, err)
		l.invalidateReadsLocked()
	}
}

// rollBack, under writeMu, cuts a failed log back to what was synced. The
// kernel may have marked the rest clean without writing it, and a later Open
// would then read it from the page cache and take it for durable.
func (l *Log) rollBack() {
	l.mu.Lock()
	if l.failure == nil {
		l.mu.Unlock()
		return
	}
	// A sync that began before the failure may yet make more entries durable.
	l.awaitSyncsLocked()
	// The file is still held only if no sync of it has failed. This one saves the journal a redo.
	if l.unsynced != nil && l.flushed != l.synced && l.syncFileLocked() == nil {
		l.flushed = l.synced
	}
	// The journal should mend the rest, but its copy may be damaged.
	if l.flushed != l.synced {
		l.pool.suspects.Store(l.dir.path, true)
	}
	l.releaseUnsyncedLocked()
	size := l.synced.offset
	l.mu.Unlock()
	if l.writtenBytes == size {
		return
	}
	l.writtenBytes = size
	file, err := l.acquire(l.activeKey())
	if err == nil {
		err = file.Truncate(size)
		l.pool.files.release(file)
	}
	if err != nil {
		l.tainted = true
		l.pool.suspects.Store(l.dir.path, true)
	}
}

// settle is rollBack for callers without writeMu. It returns tainted.
func (l *Log) settle() bool {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.rollBack()
	return l.tainted
}

// Reopenable is false if the log failed and its unsynced bytes could not be
// cut off, so that its file may show more than the disk holds.
func (l *Log) Reopenable() bool { return !l.settle() }
