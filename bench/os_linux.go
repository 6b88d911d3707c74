package main

import (
	"os"
	"syscall"
)

// maxRSSUnitBytes is the unit of Rusage.Maxrss.
const maxRSSUnitBytes = 1024

func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }

// flushDisks keeps the last run's writes and deletes from slowing the next.
func flushDisks() { syscall.Sync() }
