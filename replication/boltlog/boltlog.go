// Package boltlog keeps the metadata group's log in raft-boltdb. Each checkpoint
// becomes the base, so the log stays short enough to be held in memory too.
// It is a part of the broker, and carries no promise.
package boltlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

var (
	// The key's name is the format version. Its value is index, term, state.
	baseKey = []byte("base-v1")
	// endKey holds an index that the log is known to have reached, which shows a lost tail.
	endKey = []byte("end-v1")
	// Bolt writes a whole leaf to change one of its keys, and splits only a leaf of five keys or more, after the second. These
	// hold nothing, and sort so that the end gets another leaf than a large base. Otherwise each append would write the base again.
	spacerKeys = []string{"base-v1-spacer", "end-v1-spacer-1", "end-v1-spacer-2"}
)

// A base of up to smallBaseBytes costs less to write again than the spacers do.
const smallBaseBytes = 4 * vfs.BoltPageBytes

// boltFile is raft-boltdb's store in a file. Each of the store's writes is a transaction.
type boltFile = boltfile.File[raftnode.BoltStore]

// Storage is a log's file. It implements replication.Storage.
type Storage struct {
	fs   vfs.FS
	path string
}

// NewStorage returns the storage at path, which need not exist.
func NewStorage(fs vfs.FS, path string) Storage { return Storage{fs, path} }

// Open implements replication.Storage.
func (s Storage) Open() (replication.Log, segment.Recovery, error) {
	l, err := s.load()
	if err == nil {
		l.file, err = boltfile.Open(s.fs, s.path, raftnode.OpenBoltStore)
	}
	if errors.Is(err, boltfile.ErrDamaged) {
		err = fmt.Errorf("%w: %w", segment.ErrUnrepairable, err)
	}
	if err != nil {
		return nil, segment.Recovery{}, err
	}
	return l, segment.Recovery{Checkpoint: l.base}, nil
}

// Verify checks the file without changing it.
func (s Storage) Verify() error {
	_, err := s.load()
	return err
}

func (s Storage) load() (*log, error) {
	l := &log{storage: s}
	return l, boltfile.Read(s.fs, s.path, raftnode.OpenBoltStore, func(store raftnode.BoltStore) error {
		if err := l.readFrom(store); err != nil {
			return fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
		}
		return nil
	})
}

func (l *log) readFrom(store raftnode.BoltStore) error {
	base, err := getSealed(store, baseKey, 16)
	if err != nil {
		return err
	}
	l.base = segment.Checkpoint{Index: binary.BigEndian.Uint64(base), Term: binary.BigEndian.Uint64(base[8:]), State: base[16:]}
	end, err := getSealed(store, endKey, 8)
	if err != nil {
		return err
	}
	last, err := store.LastIndex()
	if err != nil {
		return err
	}
	for index := l.base.Index + 1; index <= max(last, binary.BigEndian.Uint64(end)); index++ {
		stored, err := store.Entry(index)
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		entry, err := decodeEntry(index, stored)
		if err != nil {
			return err
		}
		l.entries = append(l.entries, entry)
	}
	return nil
}

func getSealed(store raftnode.BoltStore, key []byte, minBytes int) ([]byte, error) {
	sealed, err := store.Get(key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	value, err := boltfile.Unseal(key, sealed)
	if err == nil && len(value) < minBytes {
		err = fmt.Errorf("%s is too short", key)
	}
	return value, err
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// An entry's data is term, kind, head, sealed with its index. Metadata entries have no body.
func encodeEntry(e segment.Entry) []byte {
	return boltfile.Seal(number(e.Index), append(append(number(e.Term), e.Kind), e.Head...))
}

func decodeEntry(index uint64, sealed []byte) (segment.Entry, error) {
	value, err := boltfile.Unseal(number(index), sealed)
	if err != nil || len(value) < 9 {
		return segment.Entry{}, fmt.Errorf("entry %d fails its checksum", index)
	}
	return segment.Entry{Index: index, Term: binary.BigEndian.Uint64(value), Kind: value[8], Head: value[9:]}, nil
}

func set(file *boltFile, key, value []byte) error {
	return file.Transact(func(store raftnode.BoltStore) error { return store.Set(key, boltfile.Seal(key, value)) })
}

func setBase(file *boltFile, base segment.Checkpoint) error {
	if len(base.State) > smallBaseBytes {
		if err := addSpacers(file); err != nil {
			return err
		}
	}
	return set(file, baseKey, append(binary.BigEndian.AppendUint64(number(base.Index), base.Term), base.State...))
}

func addSpacers(file *boltFile) error {
	for _, key := range spacerKeys {
		err := file.Transact(func(store raftnode.BoltStore) error {
			if _, err := store.Get([]byte(key)); err == nil {
				return nil
			}
			return store.Set([]byte(key), []byte{0})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func setEnd(file *boltFile, index uint64) error { return set(file, endKey, number(index)) }

func deleteEntries(file *boltFile, first, last uint64) error {
	return file.Transact(func(store raftnode.BoltStore) error { return store.DeleteRange(first, last) })
}

// storeEntries writes the entries that follow previous.
func storeEntries(file *boltFile, previous uint64, entries []segment.Entry) error {
	for _, entry := range entries {
		if len(entry.Body) > 0 || entry.Index != previous+1 {
			return fmt.Errorf("entry %d has a body or does not follow entry %d", entry.Index, previous)
		}
		previous = entry.Index
	}
	if err := file.Transact(func(store raftnode.BoltStore) error { return store.PutEntries(entries, encodeEntry) }); err != nil {
		return err
	}
	return setEnd(file, previous)
}

// holding returns a function that fills an empty file with base and the entries after it.
func holding(base segment.Checkpoint, entries []segment.Entry) func(*boltFile) error {
	return func(file *boltFile) error {
		if err := setBase(file, base); err != nil {
			return err
		}
		return storeEntries(file, base.Index, entries)
	}
}

// Create implements replication.Storage.
func (s Storage) Create(base segment.Checkpoint) (replication.Log, error) {
	file, err := boltfile.Create(s.fs, s.path, raftnode.OpenBoltStore, holding(base, nil))
	if err != nil {
		return nil, err
	}
	return &log{storage: s, file: file, base: base}, nil
}

// Remove implements replication.Storage.
func (s Storage) Remove() error {
	if err := s.fs.RemoveAll(s.path); err != nil {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(s.path))
}
