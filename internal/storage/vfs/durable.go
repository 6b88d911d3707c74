package vfs

import (
	"errors"
	"io"
	"path/filepath"
	"sync"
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
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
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

// ancestorsMu keeps one call from relying on a parent that another has made
// but not yet synced.
var ancestorsMu sync.Mutex

// MkdirDurable makes dir and its missing parents, and syncs the names of dir
// and of the parents it made.
func MkdirDurable(fs FS, dir string) error {
	dir = filepath.Clean(dir)
	ancestorsMu.Lock()
	err := mkdirMissing(fs, filepath.Dir(dir))
	ancestorsMu.Unlock()
	if err != nil {
		return err
	}
	return mkdirSynced(fs, dir)
}

func mkdirMissing(fs FS, dir string) error {
	if exists, err := fs.Exists(dir); exists || err != nil {
		return err
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := mkdirMissing(fs, parent); err != nil {
			return err
		}
	}
	return mkdirSynced(fs, dir)
}

func mkdirSynced(fs FS, dir string) error {
	if err := fs.MkdirAll(dir); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(dir))
}
