package rpccodec

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of the HTTP/2 frames that carry a large message.
const frameBytes = 16 << 10

var fullFrames = sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}

// FramePool is a mem.BufferPool that, unlike gRPC's own, does not clear a frame's
// buffer just before the frame is read into it.
type FramePool struct{}

// Get implements mem.BufferPool.
func (FramePool) Get(length int) *[]byte {
	if length <= frameBytes/4 || length > frameBytes {
		return mem.DefaultBufferPool().Get(length)
	}
	buffer := fullFrames.Get().(*[]byte)
	*buffer = (*buffer)[:length]
	return buffer
}

// Put implements mem.BufferPool.
func (FramePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		fullFrames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
