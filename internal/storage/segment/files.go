package segment

import (
	"container/list"
	"sync"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// segmentKey names a segment in the pool's caches. A log gets a new id when it
// is opened or reset, so nothing cached outlives the files it came from.
type segmentKey struct{ logID, first uint64 }

// handle is an open segment file.
type handle struct {
	vfs.File // nil while it is being opened
	key      segmentKey
	users    int
	// idle is its place in the eviction order, while it has no users.
	idle *list.Element
	// flush, set while the file has unsynced writes, syncs and releases it.
	flush func()
}

// fileCache bounds the descriptors of all logs. Each takes one slot. To rule
// out deadlock, nobody asks for a second slot while holding one.
type fileCache struct {
	fs       vfs.FS
	openMode vfs.Mode

	mu        sync.Mutex
	changed   sync.Cond
	freeSlots int
	handles   map[segmentKey]*handle
	idle      list.List // of *handle, least recently used first
}

func newFileCache(fs vfs.FS, slots int) *fileCache {
	c := &fileCache{fs: fs, openMode: vfs.ReadWrite, freeSlots: slots, handles: map[segmentKey]*handle{}}
	c.changed.L = &c.mu
	return c
}

// acquire returns the open file, which stays open until release.
func (c *fileCache) acquire(key segmentKey, path func() string) (*handle, error) {
	h, isNew := c.claim(key)
	if !isNew {
		return h, nil
	}
	c.takeSlot()
	file, err := c.fs.Open(path(), c.openMode)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Broadcast()
	if err != nil {
		c.freeSlots++
		if c.handles[key] == h {
			delete(c.handles, key)
		}
		return nil, err
	}
	h.File = file
	return h, nil
}

// claim uses the cached handle, or lists a new one for the caller to open.
// Listing it first lets forget catch a file that is removed meanwhile.
func (c *fileCache) claim(key segmentKey) (h *handle, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for h = c.handles[key]; h != nil && h.File == nil; h = c.handles[key] {
		c.changed.Wait()
	}
	if h == nil {
		h, isNew = &handle{key: key}, true
		c.handles[key] = h
	}
	if h.idle != nil {
		c.idle.Remove(h.idle)
		h.idle = nil
	}
	h.users++
	return h, isNew
}

func (c *fileCache) release(h *handle) {
	c.mu.Lock()
	h.users--
	unused, listed := h.users == 0, c.handles[h.key] == h
	if unused && listed {
		h.idle = c.idle.PushBack(h)
		c.changed.Broadcast()
	}
	c.mu.Unlock()
	if unused && !listed {
		c.close(h)
	}
}

// setFlush says how to make the user with unsynced writes let go of h.
func (c *fileCache) setFlush(h *handle, flush func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.flush = flush
	c.changed.Broadcast()
}

// forget closes the matching files, each once its users are done. It must
// follow the removal of a file, or a reader could slip the old one back in.
func (c *fileCache) forget(match func(segmentKey) bool) {
	var unused []*handle
	c.mu.Lock()
	for key, h := range c.handles {
		if !match(key) {
			continue
		}
		delete(c.handles, key)
		if h.idle != nil {
			c.idle.Remove(h.idle)
			unused = append(unused, h)
		}
	}
	c.changed.Broadcast()
	c.mu.Unlock()
	for _, h := range unused {
		c.close(h)
	}
}

func (c *fileCache) close(h *handle) {
	_ = h.Close() // All its writes were synced or given up.
	c.returnSlot()
}

// takeSlot closes an idle file if it has to. If none is idle it syncs one
// early, since its writer might be the very goroutine that is waiting here.
func (c *fileCache) takeSlot() {
	c.mu.Lock()
	for c.freeSlots == 0 {
		if oldest := c.idle.Front(); oldest != nil {
			h := c.idle.Remove(oldest).(*handle)
			delete(c.handles, h.key)
			c.mu.Unlock()
			_ = h.Close() // An idle file has no unsynced writes.
			return
		}
		if flush := c.anyFlush(); flush != nil {
			c.mu.Unlock()
			flush()
			c.mu.Lock()
		} else {
			c.changed.Wait()
		}
	}
	c.freeSlots--
	c.mu.Unlock()
}

func (c *fileCache) anyFlush() func() {
	for _, h := range c.handles {
		if h.flush != nil {
			return h.flush
		}
	}
	return nil
}

func (c *fileCache) returnSlot() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.freeSlots++
	c.changed.Broadcast()
}

// slottedFS counts short-lived descriptors, of sidecars and directories,
// against the same bound.
type slottedFS struct {
	vfs.FS
	files *fileCache
}

func (s slottedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	s.files.takeSlot()
	file, err := s.FS.Open(path, mode)
	if err != nil {
		s.files.returnSlot()
		return nil, err
	}
	return slottedFile{File: file, files: s.files}, nil
}

func (s slottedFS) ReadDir(dir string) ([]string, error) {
	s.files.takeSlot()
	defer s.files.returnSlot()
	return s.FS.ReadDir(dir)
}

func (s slottedFS) SyncDir(dir string) error {
	s.files.takeSlot()
	defer s.files.returnSlot()
	return s.FS.SyncDir(dir)
}

func (s slottedFS) RemoveAll(path string) error {
	s.files.takeSlot()
	defer s.files.returnSlot()
	return s.FS.RemoveAll(path)
}

type slottedFile struct {
	vfs.File
	files *fileCache
}

func (f slottedFile) Close() error {
	defer f.files.returnSlot()
	return f.File.Close()
}
