package budget

import (
	"io"
	"sync"
	"sync/atomic"
)

const (
	// idleReadBytes is the buffer that every connection keeps.
	idleReadBytes = 2 << 10
	// A few connections at a time get a large one. The others make more system calls.
	bulkReadBytes  = 256 << 10
	maxBulkReaders = 16
)

var bulkBuffers = sync.Pool{New: func() any { return new([bulkReadBytes]byte) }}

// The states of a readAhead.
const (
	idle = iota
	bulk
	finished
)

// readAhead turns the read of a large frame into a read of many. Only close may be called from another goroutine.
type readAhead struct {
	from io.Reader
	// readers counts those in the bulk state. It is nil if from has a buffer of its own.
	readers *atomic.Int64
	state   atomic.Int32
	buffer  *[bulkReadBytes]byte
	rest    []byte
}

func (r *readAhead) Read(p []byte) (int, error) {
	if r.buffer == nil {
		if len(p) <= idleReadBytes || !r.take() {
			return r.from.Read(p)
		}
		// A socket that has failed says so again.
		n, err := r.from.Read(r.buffer[:])
		if r.rest = r.buffer[:n]; n == 0 {
			r.release()
			return 0, err
		}
	}
	n := copy(p, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) == 0 {
		r.release()
	}
	return n, nil
}

func (r *readAhead) take() bool {
	if r.readers == nil {
		return false
	}
	if r.readers.Add(1) > maxBulkReaders || !r.state.CompareAndSwap(idle, bulk) {
		r.readers.Add(-1)
		return false
	}
	r.buffer = bulkBuffers.Get().(*[bulkReadBytes]byte)
	return true
}

func (r *readAhead) release() {
	bulkBuffers.Put(r.buffer)
	if r.buffer, r.rest = nil, nil; r.state.CompareAndSwap(bulk, idle) {
		r.readers.Add(-1)
	}
}

// close gives up the place among the readers, since gRPC may never read the rest.
func (r *readAhead) close() {
	if r.state.Swap(finished) == bulk {
		r.readers.Add(-1)
	}
}
