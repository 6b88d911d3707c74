package boltlog

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

// log is a replication.Log of one segment, in which every write is synced.
type log struct {
	storage Storage

	// writing guards file and rewritten. Base and entries change only under it too.
	writing   wait.Lock
	file      *boltFile
	rewritten bool

	mu      sync.RWMutex
	base    segment.Checkpoint
	entries []segment.Entry // those after base
}

// write changes the file and then, if that worked, memory. Memory has the only good
// copy of a damaged file, so the file is written anew and not given up.
func (l *log) write(onDisk func() error, inMemory func()) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	err := l.file.Err()
	if err == nil {
		err = onDisk()
	}
	if errors.Is(err, boltfile.ErrDamaged) {
		err = l.file.Replace(holding(l.base, l.entries))
		if err == nil {
			l.rewritten = true
			err = onDisk()
		}
	}
	if failure := l.file.Err(); failure != nil && !errors.Is(failure, boltfile.ErrDamaged) {
		err = fmt.Errorf("%w: %w", replication.ErrLogFailed, err)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", l.storage.path, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	inMemory()
	return nil
}

func (l *log) Append(entries []segment.Entry) error {
	return l.write(func() error { return storeEntries(l.file, l.Last().Index, entries) },
		func() { l.entries = append(l.entries, entries...) })
}

func (l *log) TruncateFrom(index uint64) error {
	return l.write(func() error {
		if index <= l.BasePosition().Index {
			return segment.ErrDropped
		}
		if err := setEnd(l.file, index-1); err != nil {
			return err
		}
		return deleteEntries(l.file, index, l.Last().Index)
	}, func() { l.entries = slices.Clone(l.entries[:index-l.base.Index-1]) })
}

func (l *log) Reset(base segment.Checkpoint) error {
	return l.write(func() error { return l.file.Replace(holding(base, nil)) }, func() { l.base, l.entries = base, nil })
}

func (l *log) SaveCheckpoint(checkpoint segment.Checkpoint) error {
	return l.write(func() error {
		if term, held := l.Term(checkpoint.Index); !held || term != checkpoint.Term {
			return fmt.Errorf("entry %d is not in the log", checkpoint.Index)
		}
		if err := setBase(l.file, checkpoint); err != nil {
			return err
		}
		return deleteEntries(l.file, 0, checkpoint.Index)
	}, func() { l.base, l.entries = checkpoint, slices.Clone(l.entries[checkpoint.Index-l.base.Index:]) })
}

func (l *log) Last() segment.Position {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if n := len(l.entries); n > 0 {
		return l.entries[n-1].Position()
	}
	return l.base.Position()
}

func (l *log) Base() segment.Checkpoint {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.base
}

func (l *log) BasePosition() segment.Position { return l.Base().Position() }

func (l *log) Term(index uint64) (uint64, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case index == l.base.Index:
		return l.base.Term, true
	case index < l.base.Index || index-l.base.Index > uint64(len(l.entries)):
		return 0, false
	}
	return l.entries[index-l.base.Index-1].Term, true
}

func (l *log) ReadLeased(_ *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	return l.Read(from, to, maxBytes)
}

func (l *log) Read(from, to uint64, maxBytes int) ([]segment.Entry, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if from <= l.base.Index {
		return nil, segment.ErrDropped
	}
	if from-l.base.Index > uint64(len(l.entries)) {
		return nil, segment.ErrTruncated
	}
	entries := l.entries[from-l.base.Index-1:]
	count := 1
	for bytes := len(entries[0].Head); count < len(entries) && entries[count].Index <= to; count++ {
		bytes += len(entries[count].Head)
		if bytes > maxBytes {
			break
		}
	}
	return entries[:count:count], nil
}

// VerifyBase reads the whole file back, and writes it anew from memory if it is damaged.
// It also reports a rewrite that a write has made since the last call.
func (l *log) VerifyBase() (rewritten bool, err error) {
	err = l.write(l.verifyFile, func() { rewritten, l.rewritten = l.rewritten, false })
	return rewritten, err
}

// verifyFile takes a file that cannot be read for damaged.
func (l *log) verifyFile() error {
	if err := boltfile.CheckHeaders(l.storage.fs, l.storage.path); err != nil {
		return fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
	}
	return l.file.Transact(func(store raftnode.BoltStore) error {
		stored := new(log)
		if err := stored.readFrom(store); err != nil {
			return fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
		}
		if stored.Last() != l.Last() {
			return fmt.Errorf("%w: it ends at entry %d", boltfile.ErrDamaged, stored.Last().Index)
		}
		return nil
	})
}

func (l *log) Close() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.file.Close()
}

func (l *log) SyncTo(uint64) error       { return nil }
func (l *log) Synced() uint64            { return l.Last().Index }
func (l *log) Roll() error               { return nil }
func (l *log) Segments() []uint64        { return []uint64{l.Base().Index + 1} }
func (l *log) StartsSegment(uint64) bool { return false }
func (l *log) DropBefore(uint64) error   { return segment.ErrNoCheckpoint }
func (l *log) Uncache(uint64)            {}
func (l *log) Reopenable() bool          { return true }

func (l *log) LoadCheckpoint(uint64) (segment.Checkpoint, error) {
	return segment.Checkpoint{}, segment.ErrNoCheckpoint
}

// Verify has nothing left to do after VerifyBase, and Read never finds damage to Repair.
func (l *log) Verify(uint64, int) (uint64, error) { return l.Last().Index + 1, nil }
func (l *log) Repair([]segment.Entry) error       { return segment.ErrUnrepairable }
