package batch

import (
	"runtime"
	"sync"
)

const (
	maxScratches = 8
	// A scratch is large beyond smallScratchBytes. Few may be, and none is kept for reuse.
	smallScratchBytes = 4 << 20
	maxLargeScratches = 2
	// slackBytes lets a decoder write a little past its output, and tell the limit from one byte more.
	slackBytes = 64
)

// These are channels because they bound the memory of the whole process. Whoever holds
// a slot only computes, so waiting for one never depends on a timer, a disk or a peer.
var (
	scratchSlots = make(chan struct{}, min(runtime.GOMAXPROCS(0), maxScratches))
	largeSlots   = make(chan struct{}, maxLargeScratches)
	scratches    = sync.Pool{New: func() any { return &buffer{scratch: true} }}
)

// buffer holds compressed or decompressed records. The zero value is its user's to keep.
//
// A scratch is one that is borrowed. Only a few exist at a time, or many small
// batches that each expand to the limit could exhaust memory.
type buffer struct {
	data           []byte
	scratch, large bool
}

func acquireScratch() *buffer {
	scratchSlots <- struct{}{}
	s := scratches.Get().(*buffer)
	s.data = s.data[:0]
	return s
}

func (b *buffer) release() {
	if b.large {
		<-largeSlots
	} else if cap(b.data) <= smallScratchBytes {
		scratches.Put(b)
	}
	<-scratchSlots
}

// room is how many more bytes of records a batch may have.
func (b *buffer) room() int { return MaxDecompressedBytes - len(b.data) }

// grow makes space for n more bytes, or for all that the limit leaves. It doubles,
// so that a batch of many frames is copied a few times and not once for each.
func (b *buffer) grow(n int) {
	needed := len(b.data) + min(n, b.room()) + slackBytes
	if needed <= cap(b.data) {
		return
	}
	size := max(needed, 2*len(b.data))
	if size > MaxDecompressedBytes/2 {
		size = MaxDecompressedBytes + slackBytes // or the last step could be a copy for a few bytes
	}
	if b.scratch && !b.large && size > smallScratchBytes {
		largeSlots <- struct{}{}
		b.large = true
	}
	b.data = append(make([]byte, 0, size), b.data...)
}
