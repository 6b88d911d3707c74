// Package vfs is the one seam for a broker's disk I/O, so that tests can lose
// unsynced writes and fail calls.
package vfs

import (
	"io"
	"os"
)

// Mode says how a file is opened.
type Mode int

const (
	// ReadOnly opens an existing file for reading.
	ReadOnly Mode = iota
	// ReadWrite opens an existing file for reading and writing.
	ReadWrite
	// Create is ReadWrite on a file that is created, or emptied if it exists.
	Create
	// Direct is ReadWrite past the page cache, where the system allows that. Each write is then of whole
	// 4 KiB blocks, both in memory and in the file, or fails with EINVAL. It still needs a Sync.
	Direct
)

// FS is a file system. A name that is created, renamed or removed is durable
// only after SyncDir on the directory that holds it. Errors match fs.ErrNotExist
// and the syscall errors under errors.Is.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// OpenBolt opens a file for Bolt, which does its own I/O.
	OpenBolt(path string, mode Mode) (BoltFile, error)
	Exists(path string) (bool, error)
	Stat(path string) (Info, error)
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
	// TotalBytes returns the size of that disk, or 0 if it reports none.
	TotalBytes(dir string) (int64, error)
	// Lock takes dir, which must exist, for the caller alone, until the result is
	// closed or the process ends. It does not wait: a second caller gets ErrLocked.
	Lock(dir string) (io.Closer, error)
}

// Info describes a file or a directory.
type Info struct {
	IsDir bool
	Size  int64
}

// BoltPageBytes is the page size of every Bolt file. The first two pages are its headers.
const BoltPageBytes = 4096

// BoltFile is a file that Bolt maps into memory, for which it needs a descriptor of
// the kernel's. A simulated disk gives it a copy. It is not safe for concurrent use.
type BoltFile interface {
	// Descriptor returns the file to give to Bolt, which may close it. A copy needs no syncs.
	Descriptor() (file *os.File, isCopy bool)
	// Transact runs a use of the descriptor that commits at most one transaction,
	// or that fills an empty file. Without an error, what it committed is durable.
	Transact(use func() error) error
	io.Closer
}

// File is an open file, safe for concurrent use.
type File interface {
	io.ReaderAt
	// ReadUncached is ReadAt for bulk data. It uses the page cache if that has all of it, and otherwise adds
	// nothing to it, where the system allows that. For this, b must be whole pages, both in memory and in the file.
	ReadUncached(b []byte, offset int64) (int, error)
	io.Closer
	// WriteAt writes the buffers back to back at offset, without joining them
	// first. After an error any prefix of them may have been written.
	WriteAt(buffers [][]byte, offset int64) error
	// WriteUncached is WriteAt for bulk data, past the page cache where the system allows
	// that. It may wait for the disk, and still needs a Sync. No other write may run beside it.
	WriteUncached(buffers [][]byte, offset int64) error
	Truncate(size int64) error
	// Sync makes the contents and the size durable. After a failed Sync a
	// later one may succeed although the data never reached the disk.
	Sync() error
	Size() (int64, error)
	// Uncache advises the system that the first size bytes will not be read soon.
	Uncache(size int64)
}
