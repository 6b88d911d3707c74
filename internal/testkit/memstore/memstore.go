// Package memstore is an object store in memory, whose requests a test can watch, delay and fail.
package memstore

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

// Op is a kind of request.
type Op string

// The requests. Get and ReadAt are both a Read.
const (
	Put    Op = "put"
	Read   Op = "read"
	List   Op = "list"
	Delete Op = "delete"
)

// Filter stands before every request, which takes effect only if it calls do.
type Filter func(ctx context.Context, op Op, name string, do func() error) error

// Store is an objectstore.Store. The zero value is empty.
type Store struct {
	mu       sync.Mutex
	objects  map[string][]byte
	filter   Filter
	requests map[Op]int
}

// Intercept replaces the filter. nil lets everything through.
func (s *Store) Intercept(filter Filter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filter = filter
}

// Requests counts those of a kind so far.
func (s *Store) Requests(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[op]
}

// Objects returns what is stored. The bytes must not be changed.
func (s *Store) Objects() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.objects)
}

func (s *Store) request(ctx context.Context, op Op, name string, locked func() error) error {
	s.mu.Lock()
	if s.objects == nil {
		s.objects, s.requests = map[string][]byte{}, map[Op]int{}
	}
	s.requests[op]++
	filter := s.filter
	s.mu.Unlock()
	do := func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return locked()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if filter == nil {
		return do()
	}
	return filter(ctx, op, name, do)
}

// Put implements objectstore.Store.
func (s *Store) Put(ctx context.Context, name string, parts ...[]byte) error {
	data := slices.Concat(parts...)
	return s.request(ctx, Put, name, func() error {
		s.objects[name] = data
		return nil
	})
}

// Delete removes an object, if there is one.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.request(ctx, Delete, name, func() error {
		delete(s.objects, name)
		return nil
	})
}

func (s *Store) read(ctx context.Context, name string) (data []byte, err error) {
	err = s.request(ctx, Read, name, func() error {
		var found bool
		if data, found = s.objects[name]; !found {
			return &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
		}
		return nil
	})
	return data, err
}

// Get implements objectstore.Store.
func (s *Store) Get(ctx context.Context, name string, maxBytes int) ([]byte, error) {
	data, err := s.read(ctx, name)
	if err != nil {
		return nil, err
	} else if len(data) > maxBytes {
		return nil, objectstore.ErrTooLarge
	}
	return slices.Clone(data), nil
}

// ReadAt implements objectstore.Store.
func (s *Store) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	data, err := s.read(ctx, name)
	if err == nil && copy(into, data[min(offset, int64(len(data))):]) < len(into) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// List implements objectstore.Store.
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var names []string
		if err := s.request(ctx, List, prefix, func() error {
			names = slices.Sorted(maps.Keys(s.objects))
			return nil
		}); err != nil {
			yield("", err)
			return
		}
		for _, name := range names {
			if name > after && strings.HasPrefix(name, prefix) && !yield(name, nil) {
				return
			}
		}
	}
}

func (*Store) String() string { return "memory" }

// Close does nothing.
func (*Store) Close() {}
