package main

import (
	"os"
	"syscall"
)

// maxRSSUnitBytes is the unit of Rusage.Maxrss.
const maxRSSUnitBytes = 1

// syncData uses F_FULLFSYNC, the only call here that reaches the medium.
func syncData(f *os.File) error { return f.Sync() }

// flushDisks keeps the last run's writes and deletes from slowing the next.
func flushDisks() { _ = syscall.Sync() }
