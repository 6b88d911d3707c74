package batch

import (
	"runtime"
	"sync"
)

// scratch is a temporary buffer for compressed or decompressed records. Only a
// few exist at a time, or many small batches that each expand to the limit
// could exhaust memory.
type scratch struct{ buf []byte }

const (
	maxScratches        = 8
	maxIdleScratchBytes = 4 << 20
)

var (
	scratchSlots = make(chan struct{}, min(runtime.GOMAXPROCS(0), maxScratches))
	scratches    = sync.Pool{New: func() any { return new(scratch) }}
)

func acquireScratch() *scratch {
	scratchSlots <- struct{}{}
	return scratches.Get().(*scratch)
}

func (s *scratch) release() {
	if cap(s.buf) <= maxIdleScratchBytes {
		scratches.Put(s)
	}
	<-scratchSlots
}
