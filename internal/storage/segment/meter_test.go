package segment

import (
	"sync"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// usage is what a meteredFS has seen.
type usage struct {
	open, mostOpen, closedUnsynced int
	reads, readBytes, writes       int
	syncs                          int
}

// meteredFS counts I/O, and can have a sector that is unreadable until written.
type meteredFS struct {
	vfs.FS
	mu        sync.Mutex
	usage     usage
	badPath   string
	badOffset int64
}

func (m *meteredFS) update(change func(*usage)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.usage)
}

// take returns the usage so far, and restarts the counts of calls.
func (m *meteredFS) take() (taken usage) {
	m.update(func(u *usage) { taken, *u = *u, usage{open: u.open} })
	return taken
}

func (m *meteredFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := m.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	m.update(func(u *usage) { u.open++; u.mostOpen = max(u.mostOpen, u.open) })
	return &meteredFile{File: file, fs: m, path: path}, nil
}

type meteredFile struct {
	vfs.File
	fs       *meteredFS
	path     string
	unsynced bool
}

func (f *meteredFile) coversBadSector(offset int64, n int) bool {
	return f.path == f.fs.badPath && offset <= f.fs.badOffset && f.fs.badOffset < offset+int64(n)
}

func (f *meteredFile) ReadAt(b []byte, offset int64) (int, error) {
	var bad bool
	f.fs.update(func(u *usage) { u.reads++; u.readBytes += len(b); bad = f.coversBadSector(offset, len(b)) })
	if bad {
		return 0, syscall.EIO
	}
	return f.File.ReadAt(b, offset)
}

func (f *meteredFile) WriteAt(buffers [][]byte, offset int64) error {
	size := 0
	for _, b := range buffers {
		size += len(b)
	}
	f.fs.update(func(u *usage) {
		u.writes++
		f.unsynced = true
		if f.coversBadSector(offset, size) {
			f.fs.badPath = ""
		}
	})
	return f.File.WriteAt(buffers, offset)
}

func (f *meteredFile) Sync() error {
	f.fs.update(func(u *usage) { u.syncs++; f.unsynced = false })
	return f.File.Sync()
}

func (f *meteredFile) Close() error {
	f.fs.update(func(u *usage) {
		u.open--
		if f.unsynced {
			u.closedUnsynced++
		}
	})
	return f.File.Close()
}
