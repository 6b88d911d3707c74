// Package votes keeps the term and vote of every Raft group of a node in one
// Bolt file, and commits concurrent writes together.
package votes

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
)

var (
	// The bucket's name is the format version.
	bucketName = []byte("ballots-v1")
	// digestKey holds a sum over all hard states, which shows that none is missing or stale.
	digestKey = []byte("/digest")
)

// Store holds the hard states. It is safe for concurrent use.
type Store struct {
	db *bbolt.DB

	mu     sync.Mutex
	states map[string][]byte // as committed, sealed
	next   *commit

	writing sync.Mutex
}

// commit is the writes that share one transaction. A nil value deletes.
type commit struct {
	writes map[string][]byte
	done   bool
	err    error
}

// Create makes an empty store, replacing any other.
func Create(path string) (*Store, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	s, err := open(path, map[string][]byte{})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.write(nil), vfs.OS.SyncDir(filepath.Dir(path))); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Open opens an existing store. A missing or damaged one gives boltfile.ErrDamaged.
func Open(path string) (*Store, error) {
	states, err := load(path)
	if err != nil {
		return nil, err
	}
	if err := boltfile.Renew(path); err != nil {
		return nil, err
	}
	return open(path, states)
}

// Verify checks a store without changing it.
func Verify(path string) error {
	_, err := load(path)
	return err
}

func open(path string, states map[string][]byte) (*Store, error) {
	db, err := bbolt.Open(path, 0o600, boltfile.Options())
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &Store{db: db, states: states}, nil
}

func load(path string) (map[string][]byte, error) {
	if err := boltfile.CheckHeaders(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", boltfile.ErrDamaged, path)
	} else if err != nil {
		return nil, err
	}
	states := map[string][]byte{}
	err := boltfile.Guard(func() error {
		db, err := bbolt.Open(path, 0o600, boltfile.ReadOnly())
		if err != nil {
			return err
		}
		defer func() { _ = db.Close() }()
		return db.View(func(tx *bbolt.Tx) error { return readAll(tx, states) })
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return states, nil
}

func readAll(tx *bbolt.Tx, states map[string][]byte) error {
	bucket := tx.Bucket(bucketName)
	if bucket == nil {
		return fmt.Errorf("%w: it holds no hard states", boltfile.ErrDamaged)
	}
	err := bucket.ForEach(func(key, sealed []byte) error {
		if _, err := boltfile.Unseal(key, sealed); err != nil {
			return err
		}
		states[string(key)] = append([]byte(nil), sealed...)
		return nil
	})
	if err != nil {
		return err
	}
	stored := states[string(digestKey)]
	delete(states, string(digestKey))
	if string(stored) != string(digest(states)) {
		return fmt.Errorf("%w: a hard state is missing or out of date", boltfile.ErrDamaged)
	}
	return nil
}

func digest(states map[string][]byte) []byte {
	var sum uint64
	for _, sealed := range states {
		sum += 1<<32 + uint64(binary.BigEndian.Uint32(sealed))
	}
	return boltfile.Seal(digestKey, binary.BigEndian.AppendUint64(nil, sum))
}

// Get returns a group's hard state, or nil if the node has never had one.
func (s *Store) Get(group string) (*statepb.HardState, error) {
	s.mu.Lock()
	sealed, ok := s.states[group]
	s.mu.Unlock()
	if !ok {
		return nil, nil
	}
	state := new(statepb.HardState)
	return state, proto.Unmarshal(sealed[crc32.Size:], state)
}

// Put stores a group's hard state durably.
func (s *Store) Put(group string, state *statepb.HardState) error {
	value, err := proto.Marshal(state)
	if err != nil {
		return err
	}
	return s.submit(group, boltfile.Seal([]byte(group), value))
}

// Delete forgets a group, which must never run again.
func (s *Store) Delete(group string) error { return s.submit(group, nil) }

func (s *Store) submit(group string, sealed []byte) error {
	s.mu.Lock()
	if s.next == nil {
		s.next = &commit{writes: map[string][]byte{}}
	}
	c := s.next
	c.writes[group] = sealed
	s.mu.Unlock()

	s.writing.Lock()
	defer s.writing.Unlock()
	if !c.done {
		s.mu.Lock()
		s.next = nil
		s.mu.Unlock()
		c.done, c.err = true, s.write(c.writes)
	}
	return c.err
}

func (s *Store) write(writes map[string][]byte) error {
	after := maps.Clone(s.states) // only write changes s.states
	maps.Copy(after, writes)
	maps.DeleteFunc(after, func(_ string, sealed []byte) bool { return sealed == nil })
	err := boltfile.Guard(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists(bucketName)
			if err != nil {
				return err
			}
			for group, sealed := range writes {
				if sealed == nil {
					err = errors.Join(err, bucket.Delete([]byte(group)))
				} else {
					err = errors.Join(err, bucket.Put([]byte(group), sealed))
				}
			}
			return errors.Join(err, bucket.Put(digestKey, digest(after)))
		})
	})
	if err != nil {
		return fmt.Errorf("store votes: %w", err)
	}
	s.mu.Lock()
	s.states = after
	s.mu.Unlock()
	return nil
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }
