//go:build !linux

package vfs

import "golang.org/x/sys/unix"

const directFlag = 0

func (f osFile) WriteUncached(buffers [][]byte, offset int64) error {
	return f.WriteAt(buffers, offset)
}

func (osFile) Uncache(int64) {}

func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail * uint64(stat.Bsize)) }

func totalBytes(stat *unix.Statfs_t) int64 { return int64(stat.Blocks * uint64(stat.Bsize)) }
