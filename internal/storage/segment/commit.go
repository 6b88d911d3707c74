package segment

import "github.com/millpond-log/millpond/internal/storage/journal"

// recentFrames holds the active file's bytes from an offset to its end, while they are few enough for the journal.
// They can be committed only if all before them is durable, so after a large append the file has to be synced.
type recentFrames struct {
	from    int64
	buffers [][]byte
}

// add takes frames that have made the file end at end.
func (r *recentFrames) add(buffers [][]byte, end int64) {
	switch {
	case end-r.from > journal.MaxRecordBytes:
		*r = recentFrames{from: end}
	case r.buffers == nil:
		r.buffers = buffers
	default:
		r.buffers = append(r.buffers, buffers...)
	}
}

// commitLocked offers the recent frames to the journal, with mu released meanwhile. Either way
// they are no longer recent, so if it declines, the file is synced next.
func (l *Log) commitLocked() {
	end := l.active.end
	record := journal.Record{
		Log: l.dir.name(), Salt: l.salt, Segment: l.active.first(),
		Offset: l.recent.from, Bytes: end.offset - l.recent.from, Data: l.recent.buffers,
	}
	l.recent, l.committing = recentFrames{from: end.offset}, true
	l.mu.Unlock()
	durable := l.pool.journal.Commit(record, journalSource{l})
	l.mu.Lock()
	l.committing = false
	l.syncEnded.Broadcast()
	if durable {
		l.advanceLocked(end)
	}
}

// journalSource implements journal.Source.
type journalSource struct{ log *Log }

func (s journalSource) SyncSegment() error {
	l := s.log
	err := l.flushTo(maxIndex)
	if err == nil {
		return nil
	}
	// A log that is closed or has failed may still have synced its file.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitSyncsLocked()
	if l.flushed == l.synced {
		return nil
	}
	return err
}
