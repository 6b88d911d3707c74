package segment

import (
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Growing the page cache can cost the kernel ten times what writing to the disk does. At a modest rate that
// is well spent, on readers that are behind. Past it, large appends skip the cache, and only the tail cache has them.
const (
	largeAppendBytes = 64 << 10
	// Writes are bulk in the second in which large appends pass bulkBytesPerSecond, and in the next.
	bulkBytesPerSecond = 16 << 20
	// uncacheBytes is how much Uncache lets gather before it calls the kernel.
	uncacheBytes = 256 << 10
)

// bulkWriter writes the appends of all of a node's logs.
type bulkWriter struct {
	mu sync.Mutex
	// bytes counts the large appends in the second that ends at secondEnds.
	bytes                int
	secondEnds, bulkEnds time.Time
}

func (w *bulkWriter) write(file vfs.File, buffers [][]byte, offset int64) error {
	bytes := 0
	for _, b := range buffers {
		bytes += len(b)
	}
	if bytes >= largeAppendBytes && w.isBulk(bytes, time.Now()) {
		return file.WriteUncached(buffers, offset)
	}
	return file.WriteAt(buffers, offset)
}

func (w *bulkWriter) isBulk(bytes int, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !now.Before(w.secondEnds) {
		w.bytes, w.secondEnds = 0, now.Add(time.Second)
	}
	w.bytes += bytes
	if w.bytes > bulkBytesPerSecond {
		w.bulkEnds = w.secondEnds.Add(time.Second)
	}
	return now.Before(w.bulkEnds)
}

// Uncache says that nobody will soon read the synced entries up to index, as on a follower. They
// leave the tail cache and the page cache, which are then left to the partitions that have readers.
func (l *Log) Uncache(index uint64) {
	l.mu.Lock()
	var v view
	var end mark
	if !l.closed && index > l.base.Index {
		v = l.viewLocked(index)
	}
	if v.layout.marks != nil {
		end, _ = v.layout.around(index + 1)
	}
	if l.uncached.index <= v.key.first {
		l.uncached = mark{}
	}
	due := end.offset-l.uncached.offset >= uncacheBytes
	if due {
		l.uncached = end
		l.pool.tail.keep(&l.cached, end.index, maxIndex)
	}
	l.mu.Unlock()
	if !due {
		return
	}
	if file, err := l.acquire(v.key); err == nil {
		file.Uncache(end.offset)
		l.pool.files.release(file)
	}
}
