package segment

import (
	"math/bits"
	"sync"

	"github.com/millpond-log/millpond/internal/invariants"
)

const (
	// Buffers come in four sizes for each power of two, so that at most a fifth of one is unused.
	sizesPerDoubling = 4
	// The smallest is such that every size is a whole number of pages.
	minLeasedBytes = sizesPerDoubling * pageBytes
	maxLeasedBytes = 8 << 20
)

// spareBuffers holds *[]byte by sizeClass. It has no more of a size than were in use at once, and the collector empties it.
var spareBuffers [64]sync.Pool

// sizeClass rounds up a size of at least minLeasedBytes.
func sizeClass(bytes int) (class, classBytes int) {
	step := 1 << (bits.Len(uint(bytes-1)) - 1) / sizesPerDoubling
	steps := (bytes + step - 1) / step
	return bits.Len(uint(step/pageBytes))*sizesPerDoubling + steps - sizesPerDoubling, steps * step
}

// Lease is the buffers that some entries were read into. Fresh memory costs several times what filling it does,
// so a reader that knows when it is done with its entries gives their buffers back. The zero value holds nothing.
// A lease has one holder at a time. One that is never released is only collected.
type Lease struct {
	buffers []*[]byte
	// borrowed gives back the memory of other owners.
	borrowed []func()
	bytes    int
}

// Bytes is how much memory the lease holds.
func (l *Lease) Bytes() int { return l.bytes }

// Release may be repeated. The entries that were read under the lease must not be used afterwards.
func (l *Lease) Release() {
	for _, buffer := range l.buffers {
		if invariants.Enabled {
			clear(*buffer) // so that a use after the release shows
		}
		class, _ := sizeClass(len(*buffer))
		spareBuffers[class].Put(buffer)
	}
	for _, giveBack := range l.borrowed {
		giveBack()
	}
	*l = Lease{}
}

// Borrow adds memory that has another owner, who is told at the release.
func (l *Lease) Borrow(bytes int, giveBack func()) {
	l.borrowed, l.bytes = append(l.borrowed, giveBack), l.bytes+bytes
}

// Take returns a buffer that may have old contents. A large one starts on a page, as Go allocates it. l may be nil.
func (l *Lease) Take(bytes int) []byte {
	if l == nil {
		return make([]byte, bytes)
	}
	if bytes < minLeasedBytes || bytes > maxLeasedBytes {
		l.bytes += bytes
		return make([]byte, bytes)
	}
	class, classBytes := sizeClass(bytes)
	buffer, ok := spareBuffers[class].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, classBytes))
	}
	l.buffers, l.bytes = append(l.buffers, buffer), l.bytes+classBytes
	return (*buffer)[:bytes]
}
