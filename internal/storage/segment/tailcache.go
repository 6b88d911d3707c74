package segment

import (
	"container/list"
	"sync"
)

// cachedOverheadBytes is about what the cache itself spends on an entry.
const cachedOverheadBytes = 160

// tailCache keeps the entries most recently appended to any log, by reference. It counts
// their own bytes, so whoever appends must not pass a small slice of a large buffer.
type tailCache struct {
	maxBytes int64

	mu    sync.Mutex
	bytes int64
	order list.List // of *cachedEntry, oldest first
}

// cachedRun is one log's share of the cache: contiguous entries that end with
// the log's last. The cache's lock guards it.
type cachedRun struct{ elements []*list.Element }

type cachedEntry struct {
	Entry
	run *cachedRun
}

func (e *cachedEntry) cost() int64 { return int64(len(e.Head)+len(e.Body)) + cachedOverheadBytes }

func (r *cachedRun) at(i int) *cachedEntry { return r.elements[i].Value.(*cachedEntry) }

func (c *tailCache) add(run *cachedRun, entries []Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range entries {
		cached := &cachedEntry{Entry: e, run: run}
		run.elements = append(run.elements, c.order.PushBack(cached))
		c.bytes += cached.cost()
	}
	for c.bytes > c.maxBytes {
		oldest := c.order.Front().Value.(*cachedEntry).run
		c.evict(oldest, 0)
	}
}

// evict removes element i, which is the first or the last of its run.
func (c *tailCache) evict(run *cachedRun, i int) {
	c.bytes -= c.order.Remove(run.elements[i]).(*cachedEntry).cost()
	run.elements[i] = nil
	switch {
	case len(run.elements) == 1:
		run.elements = nil
	case i == 0:
		run.elements = run.elements[1:]
	default:
		run.elements = run.elements[:i]
	}
}

// keep evicts the run's entries outside from..to.
func (c *tailCache) keep(run *cachedRun, from, to uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(run.elements) > 0 && run.at(0).Index < from {
		c.evict(run, 0)
	}
	for n := len(run.elements); n > 0 && run.at(n-1).Index > to; n-- {
		c.evict(run, n-1)
	}
}

func (c *tailCache) clear(run *cachedRun) { c.keep(run, 1, 0) }

// get returns entries from..to within maxBytes, or nil if from is not cached.
func (c *tailCache) get(run *cachedRun, from, to uint64, maxBytes int64) []Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(run.elements) == 0 || from < run.at(0).Index {
		return nil
	}
	var entries []Entry
	for i := int(from - run.at(0).Index); i < len(run.elements); i++ {
		e := run.at(i).Entry
		maxBytes -= e.frameBytes()
		if e.Index > to || maxBytes < 0 && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries
}
