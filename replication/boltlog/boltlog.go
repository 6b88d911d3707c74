// Package boltlog keeps the metadata group's log in raft-boltdb. Each checkpoint
// becomes the base, so the log stays short enough to be held in memory too.
// It is a part of the broker, and carries no promise.
package boltlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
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
)

// Storage is the path of a log's file. It implements replication.Storage.
type Storage string

// Open implements replication.Storage.
func (s Storage) Open() (replication.Log, segment.Recovery, error) {
	l, err := s.load()
	if err == nil {
		err = boltfile.Renew(string(s))
	}
	if errors.Is(err, boltfile.ErrDamaged) {
		err = fmt.Errorf("%w: %w", segment.ErrUnrepairable, err)
	}
	if err != nil {
		return nil, segment.Recovery{}, err
	}
	if l.store, err = raftnode.OpenBoltStore(string(s), boltfile.Options()); err != nil {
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
	if err := boltfile.CheckHeaders(string(s)); err != nil {
		return nil, err
	}
	l := &log{storage: s}
	err := boltfile.Guard(func() error {
		store, err := raftnode.OpenBoltStore(string(s), boltfile.ReadOnly())
		if err != nil {
			return err
		}
		defer func() { _ = store.Close() }()
		if err := l.readFrom(store); err != nil {
			return fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s, err)
	}
	return l, nil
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

func setBase(store raftnode.BoltStore, base segment.Checkpoint) error {
	value := append(binary.BigEndian.AppendUint64(number(base.Index), base.Term), base.State...)
	return store.Set(baseKey, boltfile.Seal(baseKey, value))
}

func setEnd(store raftnode.BoltStore, index uint64) error {
	return store.Set(endKey, boltfile.Seal(endKey, number(index)))
}

// storeEntries writes the entries that follow previous.
func storeEntries(store raftnode.BoltStore, previous uint64, entries []segment.Entry) error {
	for _, entry := range entries {
		if len(entry.Body) > 0 || entry.Index != previous+1 {
			return fmt.Errorf("entry %d has a body or does not follow entry %d", entry.Index, previous)
		}
		previous = entry.Index
	}
	if err := store.PutEntries(entries, encodeEntry); err != nil {
		return err
	}
	return setEnd(store, previous)
}

// Create implements replication.Storage.
func (s Storage) Create(base segment.Checkpoint) (replication.Log, error) {
	store, err := s.replace(base)
	if err != nil {
		return nil, err
	}
	return &log{storage: s, store: store, base: base}, nil
}

// replace atomically swaps the file for one that holds base and the entries after it.
func (s Storage) replace(base segment.Checkpoint, entries ...segment.Entry) (store raftnode.BoltStore, err error) {
	fresh := string(s) + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return store, err
	}
	if store, err = raftnode.OpenBoltStore(fresh, boltfile.Options()); err != nil {
		return store, err
	}
	err = errors.Join(setBase(store, base), storeEntries(store, base.Index, entries))
	if err == nil {
		err = os.Rename(fresh, string(s))
	}
	if err == nil {
		err = vfs.OS.SyncDir(filepath.Dir(string(s)))
	}
	if err != nil {
		return store, errors.Join(err, store.Close())
	}
	return store, nil
}

// Remove implements replication.Storage.
func (s Storage) Remove() error {
	if err := os.Remove(string(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
