package costly

import (
	"runtime"
	"syscall"
	"testing"
	"time"
)

// Allocated returns the bytes that the process allocates while work runs. Its test must not be parallel.
func Allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// CPU returns the processor time that the process uses while work runs. Its test must not be parallel.
func CPU(work func()) time.Duration {
	began := cpuNs()
	work()
	return time.Duration(cpuNs() - began)
}

// Tenfold benchmarks a decoder at its usual size and at ten times that. It reports the processor time and the
// bytes allocated at the usual size, and how many times more the larger takes: about 10, if cost is in proportion.
func Tenfold(b *testing.B, name string, usual int, prepare func(size int) (decode func())) {
	b.Run(name, func(b *testing.B) {
		small, large := measure(10*b.N, prepare(usual)), measure(b.N, prepare(10*usual))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(small.cpuNs/1000, "cpu-µs")
		b.ReportMetric(small.bytes, "bytes")
		b.ReportMetric(large.cpuNs/small.cpuNs, "x-cpu")
		b.ReportMetric(large.bytes/max(small.bytes, 1), "x-bytes")
	})
}

type cost struct{ cpuNs, bytes float64 }

func measure(runs int, decode func()) cost {
	runtime.GC()
	decode() // fills the pools
	began := cpuNs()
	bytes := Allocated(func() {
		for range runs {
			decode()
		}
	})
	return cost{float64(cpuNs()-began) / float64(runs), float64(bytes) / float64(runs)}
}

func cpuNs() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return usage.Utime.Nano() + usage.Stime.Nano()
}
