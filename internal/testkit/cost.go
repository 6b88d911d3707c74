package testkit

import (
	"runtime"
	"syscall"
	"time"
)

// CPUTime returns the CPU time that the process has used, which other programs disturb less than they do the clock.
func CPUTime() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // It fails only for bad arguments.
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

// LiveHeap collects the garbage, and returns the bytes that remain.
func LiveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
