package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// TempSuffix ends the name of a file that WriteFileAtomic has not finished.
// A crash can leave one behind.
const TempSuffix = ".tmp"

// ReadFile returns the contents of the file at path.
func ReadFile(fs FS, path string) ([]byte, error) {
	file, err := fs.Open(path, ReadOnly)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return ReadAll(file, nil)
}

// ReadAll returns the contents of a file, in the room of buffer if they fit.
func ReadAll(file File, buffer []byte) ([]byte, error) {
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := slices.Grow(buffer[:0], int(size))[:size]
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// WriteFileAtomic durably replaces the file at path. After a crash or an error
// it holds the old contents or the new. Calls for one path must not overlap.
func WriteFileAtomic(fs FS, path string, data []byte) error {
	temp := path + TempSuffix
	err := writeSynced(fs, temp, data)
	if err == nil {
		err = fs.Rename(temp, path)
	}
	if err != nil {
		_ = fs.Remove(temp) // Only to give the space back.
		return err
	}
	return fs.SyncDir(filepath.Dir(path))
}

func writeSynced(fs FS, path string, data []byte) error {
	file, err := fs.Open(path, Create)
	if err != nil {
		return err
	}
	if err = file.WriteAt([][]byte{data}, 0); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// MkdirDurable makes dir and its missing parents, and syncs their names.
//
// A directory is given a child only once its own name is synced. So of those that
// exist, only the deepest can be the unfinished work of a call that failed, was
// killed, or is still running, and that one's name is synced again.
func MkdirDurable(fs FS, dir string) error {
	dir = filepath.Clean(dir)
	exists, err := fs.Exists(dir)
	if err != nil {
		return err
	}
	if parent := filepath.Dir(dir); !exists && parent != dir {
		if err := MkdirDurable(fs, parent); err != nil {
			return err
		}
	}
	if err := fs.MkdirAll(dir); err != nil {
		return err
	}
	err = fs.SyncDir(filepath.Dir(dir))
	if !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// The parent cannot be synced: this user may not list it, as under mode 0711, or
	// it is a read-only image. What exists there is an administrator's work. For a new
	// directory its own sync is the most that can be done, and on ext4 and XFS it is enough.
	if exists {
		return nil
	}
	return fs.SyncDir(dir)
}
