package segment

// uncacheBytes is how much Uncache lets gather before it calls the kernel.
const uncacheBytes = 256 << 10

// Uncache says that nobody will soon read the synced entries before index, so
// that they can leave the page cache. A follower's pages are then used again at
// once, which costs the kernel far less than finding fresh ones, and the cache
// is left to the partitions that have readers.
func (l *Log) Uncache(index uint64) {
	l.mu.Lock()
	var v view
	var before mark
	if !l.closed && index > l.base.Index {
		if v = l.viewLocked(index); v.layout.marks != nil {
			before, _ = v.layout.around(index)
		}
	}
	if l.uncached.index < v.key.first {
		l.uncached = mark{}
	}
	due := before.offset-l.uncached.offset >= uncacheBytes
	if due {
		l.uncached = before
	}
	l.mu.Unlock()
	if !due {
		return
	}
	if file, err := l.acquire(v.key); err == nil {
		file.Uncache(before.offset)
		l.pool.files.release(file)
	}
}
