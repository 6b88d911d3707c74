// Package vfs is the one seam for data-file I/O, so that tests can lose
// unsynced writes and fail calls.
package vfs

import "io"

// Mode says how a file is opened.
type Mode int

const (
	// ReadOnly opens an existing file for reading.
	ReadOnly Mode = iota
	// ReadWrite opens an existing file for reading and writing.
	ReadWrite
	// Create is ReadWrite on a file that is created, or emptied if it exists.
	Create
)

// FS is a file system. A name that is created, renamed or removed is durable
// only after SyncDir on the directory that holds it. Errors match fs.ErrNotExist
// and the syscall errors under errors.Is.
type FS interface {
	Open(path string, mode Mode) (File, error)
	Exists(path string) (bool, error)
	MkdirAll(dir string) error
	// ReadDir returns the names in dir, sorted.
	ReadDir(dir string) ([]string, error)
	Remove(path string) error
	// RemoveAll removes path and all below it. A missing path is no error.
	RemoveAll(path string) error
	// Rename moves a file within its directory, atomically replacing newPath.
	Rename(oldPath, newPath string) error
	SyncDir(dir string) error
	// FreeBytes returns the space left for this user on the disk that holds dir.
	FreeBytes(dir string) (int64, error)
}

// File is an open file, safe for concurrent use.
type File interface {
	io.ReaderAt
	io.Closer
	// WriteAt writes the buffers back to back at offset, without joining them
	// first. After an error any prefix of them may have been written.
	WriteAt(buffers [][]byte, offset int64) error
	Truncate(size int64) error
	// Sync makes the contents and the size durable. After a failed Sync a
	// later one may succeed although the data never reached the disk.
	Sync() error
	Size() (int64, error)
	// Uncache advises the system that the first size bytes will not be read soon.
	Uncache(size int64)
}
