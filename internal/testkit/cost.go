package testkit

import (
	"runtime"
	"syscall"
	"testing"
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

// MeasureCPU runs a benchmark of an operation, which is given the number of its call, and reports its CPU time and allocations.
func MeasureCPU(b *testing.B, operation func(i int64)) {
	b.ReportAllocs()
	runtime.GC()
	began := CPUTime()
	var calls int64
	for ; b.Loop(); calls++ {
		operation(calls)
	}
	b.ReportMetric(float64(CPUTime()-began)/float64(calls), "cpu-ns/op")
}
