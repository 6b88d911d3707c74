package budget

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

const (
	// idleReadBytes is the buffer that every connection keeps.
	idleReadBytes = 2 << 10
	// A few connections at a time get a large one, in each direction. The others make more system calls.
	bulkBytes      = 256 << 10
	maxBulkBuffers = 16
)

var bulkBuffers = sync.Pool{New: func() any { return new([bulkBytes]byte) }}

// The states of a bulk.
const (
	idle = iota
	holding
	finished
)

// bulk is a claim on one of the large buffers. Only close may be called from another goroutine.
type bulk struct {
	// holders is nil under TLS, which makes a system call for each record whatever it is given.
	holders *atomic.Int64
	state   atomic.Int32
	buffer  *[bulkBytes]byte
	data    []byte // within buffer
}

func (b *bulk) take() bool {
	if b.holders == nil {
		return false
	}
	if b.holders.Add(1) > maxBulkBuffers || !b.state.CompareAndSwap(idle, holding) {
		b.holders.Add(-1)
		return false
	}
	b.buffer = bulkBuffers.Get().(*[bulkBytes]byte)
	b.data = b.buffer[:0]
	return true
}

func (b *bulk) release() {
	bulkBuffers.Put(b.buffer)
	b.buffer, b.data = nil, nil
	if b.state.CompareAndSwap(holding, idle) {
		b.holders.Add(-1)
	}
}

// close gives up the claim, since gRPC may never come back for the rest.
func (b *bulk) close() {
	if b.state.Swap(finished) == holding {
		b.holders.Add(-1)
	}
}

// readAhead turns the read of a large frame into a read of many.
type readAhead struct {
	bulk
	from io.Reader
}

func (r *readAhead) Read(p []byte) (int, error) {
	if r.buffer == nil {
		if len(p) <= idleReadBytes || !r.take() {
			return r.from.Read(p)
		}
		// A socket that has failed says so again.
		n, err := r.from.Read(r.buffer[:])
		r.data = r.buffer[:n]
		if n == 0 {
			r.release()
			return 0, err
		}
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	if len(r.data) == 0 {
		r.release()
	}
	return n, nil
}

// writeBehind joins small writes into large ones.
type writeBehind struct {
	bulk
	to io.Writer
}

// write may keep p back if another write is sure to follow at once.
func (w *writeBehind) write(p []byte, more bool) error {
	if more && (w.buffer != nil || w.take()) && len(w.data)+len(p) <= bulkBytes {
		w.data = append(w.data, p...)
		return nil
	}
	if w.buffer == nil {
		_, err := w.to.Write(p)
		return err
	}
	defer w.release()
	_, err := (&net.Buffers{w.data, p}).WriteTo(w.to)
	return err
}
