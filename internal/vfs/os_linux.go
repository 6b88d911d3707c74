package vfs

import "golang.org/x/sys/unix"

// Sync leaves out timestamps. Other systems use os.File.Sync, which on macOS
// is F_FULLFSYNC and so also flushes the drive's cache.
func (f osFile) Sync() error { return f.control("sync", unix.Fdatasync) }
