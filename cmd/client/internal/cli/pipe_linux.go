package cli

import (
	"time"

	"golang.org/x/sys/unix"
)

// pipeLevel returns how many bytes a pipe holds. Linux answers at either end, also once the reader has gone.
func pipeLevel(fd int) (int, error) {
	level, err := unix.IoctlGetUint32(fd, unix.TIOCINQ) // which is FIONREAD
	return int(level), err
}

// awaitReaderGone waits up to d for the last reader of a pipe to close it, and reports whether it has.
func awaitReaderGone(fd int, d time.Duration) bool {
	polled := []unix.PollFd{{Fd: int32(fd)}}
	_, err := unix.Ppoll(polled, new(unix.NsecToTimespec(d.Nanoseconds())), nil)
	return err == nil && polled[0].Revents != 0
}
