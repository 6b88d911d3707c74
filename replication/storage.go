package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// SegmentStorage keeps a log in a directory of segment files.
type SegmentStorage struct {
	pool *segment.Pool
	dir  string

	mu           sync.Mutex
	segmentBytes int64
	log          *segment.Log
}

// NewSegmentStorage returns the storage in dir.
func NewSegmentStorage(pool *segment.Pool, dir string) *SegmentStorage {
	return &SegmentStorage{pool: pool, dir: dir}
}

// SetSegmentBytes sets the size at which segments are sealed.
func (s *SegmentStorage) SetSegmentBytes(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.segmentBytes = bytes
	if s.log != nil {
		s.log.SetSegmentBytes(bytes)
	}
}

func (s *SegmentStorage) adopt(log *segment.Log, err error) (Log, error) {
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = log
	log.SetSegmentBytes(s.segmentBytes)
	return log, nil
}

// Open implements Storage.
func (s *SegmentStorage) Open() (Log, segment.Recovery, error) {
	opened, recovery, err := s.pool.Open(s.dir)
	// Only a leader elsewhere can tell a lost base from a removal that was interrupted.
	if errors.Is(err, fs.ErrNotExist) && s.pool.HoldsEntries(s.dir) {
		err = fmt.Errorf("%w: %q has segments and no base", segment.ErrUnrepairable, s.dir)
	}
	log, err := s.adopt(opened, err)
	return log, recovery, err
}

// Create implements Storage.
func (s *SegmentStorage) Create(base segment.Checkpoint) (Log, error) {
	return s.adopt(s.pool.Create(s.dir, base))
}

// Remove implements Storage.
func (s *SegmentStorage) Remove() error { return s.pool.Remove(s.dir) }
