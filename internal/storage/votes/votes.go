// Package votes keeps the term and vote of every Raft group of a node in one
// Bolt file, and commits concurrent writes together.
package votes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"sync"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/wait"
)

var (
	// The bucket's name is the format version.
	bucketName = []byte("ballots-v1")
	// digestKey holds a sum over all hard states, which shows that none is missing or stale.
	digestKey = []byte("/digest")
)

// Store holds the hard states. It is safe for concurrent use.
type Store struct {
	fs   vfs.FS
	path string

	mu     sync.Mutex
	states map[string][]byte // as committed, sealed
	next   *commit

	// writing guards the rest.
	writing wait.Lock
	file    *boltfile.File[*bbolt.DB]
	closed  bool
	sum     checksum // of states
}

// commit is the writes that share one transaction. A nil value deletes.
type commit struct {
	writes map[string][]byte
	done   chan struct{} // closed once err is set
	err    error
}

// Create makes an empty store, and atomically replaces any other.
func Create(fs vfs.FS, path string) (*Store, error) {
	file, err := boltfile.Create(fs, path, boltfile.Plain, func(fresh *boltfile.File[*bbolt.DB]) error { return update(fresh, nil, 0) })
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	return &Store{fs: fs, path: path, file: file, states: map[string][]byte{}}, nil
}

// Open opens an existing store. A missing or damaged one gives boltfile.ErrDamaged.
func Open(fs vfs.FS, path string) (*Store, error) {
	states, err := load(fs, path)
	if err != nil {
		return nil, err
	}
	file, err := boltfile.Open(fs, path, boltfile.Plain)
	if err != nil {
		return nil, err
	}
	return &Store{fs: fs, path: path, file: file, states: states, sum: sumOf(states)}, nil
}

// Verify checks a store without changing it.
func Verify(fs vfs.FS, path string) error {
	_, err := load(fs, path)
	return err
}

// Read returns a store that refuses writes, and needs no Close. It does not change the file.
func Read(fs vfs.FS, path string) (*Store, error) {
	states, err := load(fs, path)
	if err != nil {
		return nil, err
	}
	return &Store{states: states, closed: true}, nil
}

func load(fs vfs.FS, path string) (map[string][]byte, error) {
	states := map[string][]byte{}
	err := boltfile.Read(fs, path, boltfile.Plain, func(db *bbolt.DB) error {
		return db.View(func(tx *bbolt.Tx) error { return readAll(tx, states) })
	})
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", boltfile.ErrDamaged, path)
	} else if err != nil {
		return nil, err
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
	if string(stored) != string(sumOf(states).digest()) {
		return fmt.Errorf("%w: a hard state is missing or out of date", boltfile.ErrDamaged)
	}
	return nil
}

// checksum counts hard states in its upper half, and adds up their CRCs. So a write can amend it.
type checksum uint64

// shareOf is what one hard state adds to a checksum. Nil adds nothing.
func shareOf(sealed []byte) checksum {
	if sealed == nil {
		return 0
	}
	return 1<<32 + checksum(binary.BigEndian.Uint32(sealed))
}

func sumOf(states map[string][]byte) (sum checksum) {
	for _, sealed := range states {
		sum += shareOf(sealed)
	}
	return sum
}

func (sum checksum) digest() []byte {
	return boltfile.Seal(digestKey, binary.BigEndian.AppendUint64(nil, uint64(sum)))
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

// Put stores a group's hard state durably. After an error, Get returns the
// earlier state, and a restart may find either.
func (s *Store) Put(group string, state *statepb.HardState) error {
	value, err := proto.Marshal(state)
	if err != nil {
		return err
	}
	return s.submit(map[string][]byte{group: boltfile.Seal([]byte(group), value)})
}

// Delete forgets a group, which must never run again.
func (s *Store) Delete(group string) error {
	return s.submit(map[string][]byte{group: nil, appliedPrefix + group: nil})
}

// submit adds writes to the next commit. The first caller to do so writes it, and the others wait for that.
func (s *Store) submit(writes map[string][]byte) error {
	s.mu.Lock()
	first := s.next == nil
	if first {
		s.next = &commit{writes: map[string][]byte{}, done: make(chan struct{})}
	}
	c := s.next
	maps.Copy(c.writes, writes)
	s.mu.Unlock()
	if !first {
		<-c.done
		return c.err
	}

	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	s.next = nil
	s.mu.Unlock()
	c.err = s.write(c.writes)
	close(c.done)
	return c.err
}

func (s *Store) write(writes map[string][]byte) error {
	sum := s.sum
	for group, sealed := range writes {
		sum += shareOf(sealed) - shareOf(s.states[group]) // only write changes s.states
	}
	var err error
	switch {
	case s.closed:
		err = os.ErrClosed
	case s.file.Err() != nil:
		after := maps.Clone(s.states)
		amend(after, writes)
		err = s.rewrite(after)
	default:
		err = update(s.file, writes, sum)
	}
	if err != nil {
		return fmt.Errorf("store votes: %w", err)
	}
	s.sum = sum
	s.mu.Lock()
	amend(s.states, writes)
	s.mu.Unlock()
	return nil
}

func amend(states, writes map[string][]byte) {
	for group, sealed := range writes {
		if sealed == nil {
			delete(states, group)
		} else {
			states[group] = sealed
		}
	}
}

// rewrite makes the file hold exactly states, after a failed write that it may or may not hold.
func (s *Store) rewrite(states map[string][]byte) error {
	_ = s.file.Close() // It has failed already.
	reopened, err := Open(s.fs, s.path)
	if errors.Is(err, boltfile.ErrDamaged) {
		return s.file.Replace(func(fresh *boltfile.File[*bbolt.DB]) error { return update(fresh, states, sumOf(states)) })
	} else if err != nil {
		return err
	}
	// Writing only the difference needs no room on a full disk.
	writes := maps.Clone(states)
	for group, stored := range reopened.states {
		if bytes.Equal(stored, states[group]) {
			delete(writes, group)
		} else {
			writes[group] = states[group]
		}
	}
	s.file = reopened.file
	return update(s.file, writes, sumOf(states))
}

// update commits writes, which leave the hard states with the given sum.
func update(file *boltfile.File[*bbolt.DB], writes map[string][]byte, sum checksum) error {
	return file.Transact(func(db *bbolt.DB) error {
		return db.Update(func(tx *bbolt.Tx) error {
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
			return errors.Join(err, bucket.Put(digestKey, sum.digest()))
		})
	})
}

// Close releases the file.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.closed = true
	return s.file.Close()
}
