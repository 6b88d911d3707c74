package segment

import "fmt"

// Append writes entries that follow the last one, and does not sync them.
// Entries that are refused as invalid leave the log as it was.
func (l *Log) Append(entries []Entry) error {
	return l.write(func() error {
		if len(entries) == 0 {
			return nil
		}
		if err := checkSequence(l.last, entries); err != nil {
			return fmt.Errorf("append to log %q: %w", l.dir.path, err)
		}
		if err := l.removeLostTail(); err != nil {
			return err
		}
		for len(entries) > 0 {
			var err error
			if n := l.fitting(entries); n == 0 {
				err = l.roll()
			} else {
				err, entries = l.appendToActive(entries[:n]), entries[n:]
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func checkSequence(previous Position, entries []Entry) error {
	for _, e := range entries {
		switch size := len(e.Head) + len(e.Body); {
		case e.Index != previous.Index+1 || e.Index >= maxIndex:
			return fmt.Errorf("entry %d cannot follow entry %d", e.Index, previous.Index)
		case e.Term < previous.Term:
			return fmt.Errorf("entry %d of term %d cannot follow term %d", e.Index, e.Term, previous.Term)
		case size > MaxEntryBytes:
			return fmt.Errorf("entry %d has %d bytes, and the limit is %d", e.Index, size, MaxEntryBytes)
		}
		previous = e.Position()
	}
	return nil
}

// fitting counts the entries that start before the active segment is full.
func (l *Log) fitting(entries []Entry) int {
	room := max(l.segmentBytes.Load(), l.largeStateBytes.Load()) - l.active.end.offset
	n := 0
	for ; n < len(entries) && room > 0; n++ {
		room -= entries[n].frameBytes()
	}
	return n
}

func (l *Log) appendToActive(entries []Entry) error {
	buffers := encodeFrames(entries, l.salt, l.Synced())
	file, err := l.acquire(l.activeKey())
	if err != nil {
		return l.fail(err)
	}
	for _, e := range entries {
		l.writtenBytes += e.frameBytes()
	}
	kept := false
	if err = l.pool.bulk.write(file, buffers, l.active.end.offset); err == nil {
		kept, err = l.publish(entries, buffers, file)
	}
	if !kept {
		l.pool.files.release(file)
	}
	return l.fail(err)
}

// publish shows written entries to readers and syncers. It reports whether it
// kept the caller's use of file.
func (l *Log) publish(entries []Entry, frames [][]byte, file *handle) (kept bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return false, l.failure
	}
	for _, e := range entries {
		l.last = e.Position()
		l.terms = l.terms.with(l.last)
		l.active.add(l.active.end, e.frameBytes())
	}
	l.pool.tail.add(&l.cached, entries)
	l.recent.add(frames, l.active.end.offset)
	if l.unsynced != nil {
		return false, nil
	}
	l.unsynced = file
	// The log keeps the error of an early sync for its own next call.
	l.pool.files.setFlush(file, func() { _ = l.flushTo(maxIndex) })
	return true, nil
}

// Roll seals the active segment and starts another. It does nothing if the
// segment is empty, or while a lost tail is still on disk.
func (l *Log) Roll() error {
	return l.write(func() error {
		if l.lost != nil || l.active.end.offset == 0 {
			return nil
		}
		return l.roll()
	})
}

// roll syncs first, so that a segment's existence proves the earlier ones durable.
func (l *Log) roll() error {
	if err := l.syncAll(); err != nil {
		return err
	}
	first := l.last.Index + 1
	if err := l.dir.createSegment(first); err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	full := l.active
	l.firsts = append(l.firsts, first)
	l.activateLocked(&residentSegment{layout: emptyLayout(first)})
	l.retireLocked(full)
	return nil
}

// retireLocked lets go of a sealed segment's layout once its sidecar has it all.
func (l *Log) retireLocked(segment *residentSegment) {
	if segment != l.active && segment.saved+1 == segment.end.index {
		delete(l.resident, segment.first())
		l.pool.layouts.Add(segmentKey{logID: l.id, first: segment.first()}, segment.layout)
	}
}
