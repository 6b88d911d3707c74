package faultfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// namelessFile returns an empty file that can be mapped, and goes when it is closed.
func namelessFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("bolt", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "bolt"), nil
}
