package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/wait"
)

// OpenJournal gives the pool's logs, which must all be directly in logsDir, a journal to share, and redoes
// what that holds. It precedes any other use of the pool. The caller closes the journal after the logs.
func (p *Pool) OpenJournal(logsDir string, config journal.Config) (_ *journal.Journal, err error) {
	// The journal's three descriptors take no slot, as they are needed to free the others.
	config.FS, config.OnSync = p.files.fs, p.onSync
	p.journal, err = journal.Open(config, storedLogs{pool: p, dir: logsDir})
	return p.journal, err
}

// restore precedes the opening of a log.
func (p *Pool) restore(d directory) error {
	if p.journal == nil {
		return nil
	}
	return hideNotExist(p.journal.Restore(d.name()))
}

// evict precedes the cutting of a log's files.
func (p *Pool) evict(d directory) error {
	if p.journal == nil {
		return nil
	}
	return p.journal.Evict(d.name())
}

// hideNotExist keeps an error about some other file from reading as "there is no log".
func hideNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New(err.Error())
	}
	return err
}

// redoLock keeps a log from being replaced while its records are redone. Logs share a few of them.
func (p *Pool) redoLock(d directory) *wait.Lock {
	return &p.redoLocks[crc32.ChecksumIEEE([]byte(d.name()))%uint32(len(p.redoLocks))]
}

// storedLogs implements journal.Logs.
type storedLogs struct {
	pool *Pool
	dir  string
}

func (s storedLogs) Names() ([]string, error) {
	names, err := s.pool.fs.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (s storedLogs) Redo(name string, records []journal.Record, incomplete bool) error {
	d := s.pool.directory(filepath.Join(s.dir, name))
	lock := s.pool.redoLock(d)
	lock.Lock()
	defer lock.Unlock()
	if err := s.redo(d, records, incomplete); err != nil {
		return fmt.Errorf("redo log %q: %w", d.path, err)
	}
	return nil
}

func (s storedLogs) redo(d directory, records []journal.Record, incomplete bool) error {
	base, err := d.readBase()
	switch {
	case errors.Is(err, syscall.EIO) && incomplete:
		// It has a loss either way, and every other log waits for this file to be emptied.
		return d.markLost()
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, ErrUnrepairable):
		// Nothing here can be opened. A removal that was killed may not be durable yet, though.
		if err := d.sync(); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	case err != nil:
		return err
	}
	for first, records := range recordsOf(base, records) {
		if err := d.redoSegment(first, records); err != nil {
			s.pool.suspects.Store(d.path, true)
			return err
		}
	}
	if incomplete {
		return d.markLost()
	}
	return nil
}

// recordsOf returns, by segment, the records that are of the log with this base. A reset or a new log has another salt.
// That base need not be durable yet: a reset begins by syncing the old log, and a new log by durably removing it.
func recordsOf(base *sidecar, records []journal.Record) map[uint64][]journal.Record {
	bySegment := map[uint64][]journal.Record{}
	for _, r := range records {
		if r.Salt == base.salt && r.Segment > base.Index {
			bySegment[r.Segment] = append(bySegment[r.Segment], r)
		}
	}
	return bySegment
}

// redoSegment writes records to their file. For one that is damaged it only makes the file long enough:
// the frames are then either there, or show as a loss when the log is opened.
func (d directory) redoSegment(first uint64, records []journal.Record) error {
	file, err := d.fs.Open(d.segmentPath(first), vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		// Nothing removes a segment that has records, and its absence may leave no other trace.
		return d.markLost()
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // Sync has reported on it.
	var end int64
	for len(records) > 0 {
		run := joinAdjacent(records)
		records = records[run.records:]
		end = max(end, run.Offset+run.Bytes)
		if err := file.WriteAt(run.Data, run.Offset); err != nil {
			return err
		}
	}
	size, err := file.Size()
	if err == nil && size < end {
		err = file.Truncate(end)
	}
	if err != nil {
		return err
	}
	return file.Sync()
}

// recordRun is some records as one.
type recordRun struct {
	journal.Record
	records int
}

// joinAdjacent joins the first of some records with those that carry on from it. A damaged one stands alone.
func joinAdjacent(records []journal.Record) recordRun {
	run := recordRun{Record: journal.Record{Offset: records[0].Offset}}
	for _, r := range records {
		if run.records > 0 && (r.Data == nil || run.Data == nil || r.Offset != run.Offset+run.Bytes) {
			break
		}
		run.Data, run.Bytes, run.records = append(run.Data, r.Data...), run.Bytes+r.Bytes, run.records+1
	}
	return run
}
