package faultfs

import (
	"io"
	"io/fs"
	"syscall"
)

// memoryFile is an open file of a memory. It keeps its contents when it loses its name.
type memoryFile struct {
	memory   *memory
	inode    *inode
	path     string
	readOnly bool
	closed   bool
}

func (f *memoryFile) use(op Op, action func() error) error {
	f.memory.mu.Lock()
	defer f.memory.mu.Unlock()
	switch {
	case f.closed:
		return pathError(op, f.path, fs.ErrClosed)
	case f.readOnly && (op == OpWrite || op == OpTruncate):
		return pathError(op, f.path, syscall.EBADF)
	}
	return action()
}

func (f *memoryFile) ReadUncached(b []byte, offset int64) (int, error) { return f.ReadAt(b, offset) }

func (f *memoryFile) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.use(OpRead, func() error {
		if offset < 0 {
			return pathError(OpRead, f.path, syscall.EINVAL)
		}
		n = copy(b, f.inode.data[min(offset, int64(len(f.inode.data))):])
		if n < len(b) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *memoryFile) WriteAt(buffers [][]byte, offset int64) error {
	return f.use(OpWrite, func() error {
		for _, b := range buffers {
			if len(b) > 0 {
				f.inode.growTo(offset)
				overwritten := copy(f.inode.data[offset:], b)
				f.inode.data = append(f.inode.data, b[overwritten:]...)
				offset += int64(len(b))
			}
		}
		return nil
	})
}

func (f *memoryFile) WriteUncached(buffers [][]byte, offset int64) error {
	return f.WriteAt(buffers, offset)
}

func (f *memoryFile) Truncate(size int64) error {
	return f.use(OpTruncate, func() error {
		f.inode.growTo(size)
		f.inode.data = f.inode.data[:size]
		return nil
	})
}

func (n *inode) growTo(size int64) {
	n.data = append(n.data, make([]byte, max(size-int64(len(n.data)), 0))...)
}

func (f *memoryFile) Size() (size int64, err error) {
	err = f.use(OpStat, func() error {
		size = int64(len(f.inode.data))
		return nil
	})
	return size, err
}

func (f *memoryFile) Sync() error   { return nil }
func (f *memoryFile) Uncache(int64) {}

func (f *memoryFile) Close() error {
	return f.use("close", func() error {
		f.closed = true
		return nil
	})
}

// copyTo returns a nameless file of another memory, with the same contents.
func (f *memoryFile) copyTo(other *memory) *memoryFile {
	f.memory.mu.Lock()
	defer f.memory.mu.Unlock()
	return &memoryFile{memory: other, inode: f.inode.clone(), path: f.path, readOnly: f.readOnly}
}
