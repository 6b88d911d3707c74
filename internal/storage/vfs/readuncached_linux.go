package vfs

import (
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxDirectReads bounds the descriptors that the process's direct reads take. Any more are ordinary reads.
const maxDirectReads = 16

var directReads atomic.Int32

// ReadUncached leaves to an ordinary read whatever O_DIRECT does not deliver. That covers a file
// system without it, a device that needs more alignment, the end of the file, and the report of an error.
func (f osFile) ReadUncached(b []byte, offset int64) (int, error) {
	done := f.readDirect(b, offset)
	n, err := f.ReadAt(b[done:], offset+int64(done))
	return done + n, err
}

// readDirect reads nothing if the page cache has it all, or if the kernel, before 6.5, cannot say.
// A read with RWF_NOWAIT could tell too, but a miss starts the read-ahead that is to be avoided.
func (f osFile) readDirect(b []byte, offset int64) int {
	defer directReads.Add(-1)
	if directReads.Add(1) > maxDirectReads {
		return 0
	}
	var direct *os.File
	err := f.control("open", func(fd int) error {
		var pages unix.Cachestat_t
		err := unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(len(b))}, &pages, 0)
		if err == nil && int(pages.Cache)*os.Getpagesize() < len(b) {
			// O_DIRECT belongs to an open file, and others share this one. Its path may name another by now.
			direct, err = os.OpenFile("/proc/self/fd/"+strconv.Itoa(fd), os.O_RDONLY|unix.O_DIRECT, 0)
		}
		return err
	})
	if err != nil || direct == nil {
		return 0
	}
	defer direct.Close()
	n, _ := direct.ReadAt(b, offset)
	return n
}
