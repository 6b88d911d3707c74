package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

const directFlag = unix.O_DIRECT

// Sync leaves out timestamps. Other systems use os.File.Sync, which on macOS
// is F_FULLFSYNC and so also flushes the drive's cache.
func (f osFile) Sync() error { return f.control("sync", unix.Fdatasync) }

// Uncache keeps a last page that is not full: the next append would have to read it from the disk.
func (f osFile) Uncache(size int64) {
	if size -= size % int64(os.Getpagesize()); size == 0 {
		return // To the kernel, 0 means the whole file.
	}
	// It is only advice.
	_ = f.control("advise", func(fd int) error { return unix.Fadvise(fd, 0, size, unix.FADV_DONTNEED) })
}

// freeBytes counts in Frsize. Bsize is the best size for a transfer, which on virtiofs is 256 times as much.
func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail * uint64(stat.Frsize)) }

func totalBytes(stat *unix.Statfs_t) int64 { return int64(stat.Blocks * uint64(stat.Frsize)) }
