package vfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process, or another node in this one, holds the directory.
var ErrLocked = errors.New("directory is in use")

// LockName is the name of the empty file that Lock keeps in its directory.
const LockName = "lock"

func (osFS) Lock(dir string) (io.Closer, error) {
	file, err := os.OpenFile(filepath.Join(dir, LockName), os.O_RDONLY|os.O_CREATE, filePermissions)
	if err != nil {
		return nil, err
	}
	err = osFile{file}.control("lock", func(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) })
	if err == nil {
		return heldLock{file}, nil
	}
	_ = file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("lock %q: %w", dir, ErrLocked)
	}
	return nil, err
}

type heldLock struct{ file *os.File }

// Close unlocks explicitly: a child between fork and exec shares the
// descriptor, and would keep the lock past a plain close.
func (l heldLock) Close() error {
	err := osFile{l.file}.control("unlock", func(fd int) error { return unix.Flock(fd, unix.LOCK_UN) })
	return errors.Join(err, l.file.Close())
}
