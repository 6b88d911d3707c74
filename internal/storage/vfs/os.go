package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// OS is the real file system.
var OS FS = osFS{}

const (
	filePermissions = 0o600
	dirPermissions  = 0o700
	// maxVectors is IOV_MAX on Linux and macOS.
	maxVectors = 1024
)

type osFS struct{}

func openFile(path string, mode Mode) (*os.File, error) {
	flags := os.O_RDONLY
	switch mode {
	case ReadOnly:
	case ReadWrite:
		flags = os.O_RDWR
	case Create:
		flags = os.O_RDWR | os.O_CREATE | os.O_TRUNC
	case Direct:
		if file, err := os.OpenFile(path, os.O_RDWR|directFlag, 0); !errors.Is(err, unix.EINVAL) {
			return file, err
		}
		flags = os.O_RDWR
	}
	return os.OpenFile(path, flags, filePermissions)
}

func (osFS) Open(path string, mode Mode) (File, error) {
	file, err := openFile(path, mode)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

func (osFS) OpenBolt(path string, mode Mode) (BoltFile, error) {
	file, err := openFile(path, mode)
	if err != nil {
		return nil, err
	}
	return osBoltFile{file}, nil
}

type osBoltFile struct{ file *os.File }

func (f osBoltFile) Descriptor() (*os.File, bool)    { return f.file, false }
func (f osBoltFile) Transact(use func() error) error { return use() }

// Close has work to do only if Bolt could not be closed. Its mapping would then keep its lock.
func (f osBoltFile) Close() error {
	if err := (heldLock(f)).Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func (osFS) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{IsDir: info.IsDir(), Size: info.Size()}, nil
}

func (osFS) Exists(path string) (bool, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (osFS) ReadDir(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, errors.Join(err, file.Close())
}

func (osFS) MkdirAll(dir string) error            { return os.MkdirAll(dir, dirPermissions) }
func (osFS) Remove(path string) error             { return os.Remove(path) }
func (osFS) RemoveAll(path string) error          { return os.RemoveAll(path) }
func (osFS) Rename(oldPath, newPath string) error { return os.Rename(oldPath, newPath) }

func (osFS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// unsizedBytes is what a file system that reports no size is taken to have free. Only a failed write shows that it is full.
const unsizedBytes = 1 << 50

func (osFS) FreeBytes(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if stat.Blocks == 0 {
		return unsizedBytes, nil
	}
	return freeBytes(&stat), nil
}

func (osFS) TotalBytes(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return totalBytes(&stat), nil
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) WriteAt(buffers [][]byte, offset int64) error {
	// The copy is consumed as the write advances.
	buffers = slices.DeleteFunc(slices.Clone(buffers), func(b []byte) bool { return len(b) == 0 })
	return f.control("write", func(fd int) error {
		for len(buffers) > 0 {
			n, err := unix.Pwritev(fd, buffers[:min(len(buffers), maxVectors)], offset)
			if err != nil {
				return err
			}
			if n == 0 {
				return io.ErrShortWrite
			}
			offset += int64(n)
			buffers = consume(buffers, n)
		}
		return nil
	})
}

// consume drops the first n bytes of buffers.
func consume(buffers [][]byte, n int) [][]byte {
	for len(buffers) > 0 && n >= len(buffers[0]) {
		n -= len(buffers[0])
		buffers = buffers[1:]
	}
	if n > 0 {
		buffers[0] = buffers[0][n:]
	}
	return buffers
}

// control runs call with the descriptor held open, again if a signal interrupts it.
func (f osFile) control(op string, call func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = conn.Control(func(fd uintptr) {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
	})
	if err = errors.Join(err, callErr); err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}
