package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// memoryFreeBytes is the room that a Disk reports until SetFreeBytes is called.
const memoryFreeBytes = 1 << 40

// memory is a medium in memory, with the errors of Linux.
type memory struct {
	// mu guards every inode and open file.
	mu     sync.Mutex
	root   *inode
	inodes uint64
}

type inode struct {
	number uint64
	// entries is nil for a file.
	entries map[string]*inode
	data    []byte
	locked  bool
}

func newMemory() *memory { return &memory{root: &inode{entries: map[string]*inode{}}} }

func (m *memory) clone() *memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &memory{root: m.root.clone(), inodes: m.inodes}
}

func (n *inode) clone() *inode {
	c := &inode{number: n.number, entries: maps.Clone(n.entries), data: slices.Clone(n.data)}
	for name, child := range c.entries {
		c.entries[name] = child.clone()
	}
	return c
}

func (m *memory) usedBytes() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.root.usedBytes()
}

func (n *inode) usedBytes() int64 {
	used := int64(len(n.data))
	for _, child := range n.entries {
		used += child.usedBytes()
	}
	return used
}

// entry is a name in a directory. Its inode is nil if the name is not there.
type entry struct {
	dir   *inode
	name  string
	inode *inode
}

// lookUp fails if a directory on the way is missing.
func (m *memory) lookUp(path string) (entry, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return entry{}, err
	}
	e := entry{dir: m.root, inode: m.root}
	if path == "/" {
		return e, nil
	}
	for name := range strings.SplitSeq(path[1:], "/") {
		if e.inode == nil {
			return entry{}, syscall.ENOENT
		}
		if e.inode.entries == nil {
			return entry{}, syscall.ENOTDIR
		}
		e = entry{dir: e.inode, name: name, inode: e.inode.entries[name]}
	}
	return e, nil
}

// at runs action under the lock, on the entry for a path.
func (m *memory) at(op Op, path string, action func(entry) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, err := m.lookUp(path)
	if err == nil {
		err = action(e)
	}
	return pathError(op, path, err)
}

// existing is at for a path that must exist.
func (m *memory) existing(op Op, path string, action func(entry) error) error {
	return m.at(op, path, func(e entry) error {
		if e.inode == nil {
			return syscall.ENOENT
		}
		return action(e)
	})
}

func (m *memory) create(e entry) *inode {
	m.inodes++
	e.dir.entries[e.name] = &inode{number: m.inodes}
	return e.dir.entries[e.name]
}

func (m *memory) Open(path string, mode vfs.Mode) (opened vfs.File, err error) {
	err = m.at(OpOpen, path, func(e entry) error {
		switch {
		case e.inode == nil && mode != vfs.Create:
			return syscall.ENOENT
		case e.inode == nil:
			e.inode = m.create(e)
		case e.inode.entries != nil:
			return syscall.EISDIR
		case mode == vfs.Create:
			e.inode.data = nil
		}
		opened = &memoryFile{memory: m, inode: e.inode, path: path, readOnly: mode == vfs.ReadOnly}
		return nil
	})
	return opened, err
}

func (m *memory) Stat(path string) (info vfs.Info, err error) {
	err = m.existing(OpStat, path, func(e entry) error {
		info = vfs.Info{IsDir: e.inode.entries != nil, Size: int64(len(e.inode.data))}
		return nil
	})
	return info, err
}

func (m *memory) identify(path string) (id identity, isDir bool, err error) {
	err = m.existing(OpStat, path, func(e entry) error {
		id, isDir = identity{inode: e.inode.number}, e.inode.entries != nil
		return nil
	})
	return id, isDir, err
}

func (m *memory) Exists(path string) (bool, error) {
	_, err := m.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (m *memory) MkdirAll(dir string) error {
	err := m.at(OpMkdir, dir, func(e entry) error {
		if e.inode == nil {
			m.create(e).entries = map[string]*inode{}
		} else if e.inode.entries == nil {
			return syscall.ENOTDIR
		}
		return nil
	})
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.MkdirAll(filepath.Join(dir, "..")); err != nil {
		return err
	}
	return m.MkdirAll(dir)
}

func (m *memory) ReadDir(dir string) (names []string, err error) {
	err = m.existing(OpReadDir, dir, func(e entry) error {
		if e.inode.entries == nil {
			return syscall.ENOTDIR
		}
		names = slices.Sorted(maps.Keys(e.inode.entries))
		return nil
	})
	return names, err
}

func (m *memory) Remove(path string) error {
	return m.existing(OpRemove, path, func(e entry) error {
		if len(e.inode.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		delete(e.dir.entries, e.name)
		return nil
	})
}

func (m *memory) RemoveAll(path string) error {
	err := m.at(OpRemove, path, func(e entry) error {
		delete(e.dir.entries, e.name)
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (m *memory) Rename(oldPath, newPath string) error {
	return m.existing(OpRename, oldPath, func(from entry) error {
		to, err := m.lookUp(newPath)
		if err != nil {
			return err
		}
		if to.inode != nil && to.inode.entries != nil {
			return syscall.EISDIR
		}
		delete(from.dir.entries, from.name)
		to.dir.entries[to.name] = from.inode
		return nil
	})
}

func (m *memory) SyncDir(string) error { return nil }

func (m *memory) FreeBytes(dir string) (int64, error) {
	if _, err := m.Stat(dir); err != nil {
		return 0, err
	}
	return memoryFreeBytes, nil
}

func (m *memory) TotalBytes(dir string) (int64, error) { return m.FreeBytes(dir) }

func (m *memory) Lock(dir string) (held io.Closer, err error) {
	err = m.at(OpLock, filepath.Join(dir, vfs.LockName), func(e entry) error {
		if e.inode == nil {
			e.inode = m.create(e)
		}
		if e.inode.locked {
			return vfs.ErrLocked
		}
		e.inode.locked = true
		held = memoryLock{m, e.inode}
		return nil
	})
	return held, err
}

type memoryLock struct {
	memory *memory
	inode  *inode
}

func (l memoryLock) Close() error {
	l.memory.mu.Lock()
	defer l.memory.mu.Unlock()
	l.inode.locked = false
	return nil
}
