package brokercmd

import (
	"os"
	"runtime"
)

// A goroutine that waits for the disk keeps its P, one of Go's GOMAXPROCS slots, until the runtime's monitor thread takes
// it away. Meanwhile that thread wakes every 70 µs. A broker waits for the disk at every write, so on a machine with few
// cores two syncs stop all other work, and the monitor takes a fifth of the CPU time. On a large one neither matters.
const (
	fewCores   = 4
	spareProcs = 4
)

// tuneScheduler does nothing if GOMAXPROCS is set, or if a CPU quota has lowered it: more threads would be throttled.
func tuneScheduler() {
	if cores := runtime.NumCPU(); cores <= fewCores && runtime.GOMAXPROCS(0) == cores && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(cores + spareProcs)
		loosenTimers()
	}
}
