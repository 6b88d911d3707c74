package brokercmd

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// smallNodeBytes is the soft memory limit of a node with little state, whose queues are bounded well below it.
const smallNodeBytes = 200 << 20

// limitMemory keeps Go's soft memory limit above what the node needs, unless GOMEMLIMIT sets it. A fixed limit
// would have the collector run without pause once the live heap came near it.
func limitMemory() {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	machine := machineBytes(memlimit.FromCgroup, memlimit.FromSystem)
	afterEachCollection(func() {
		live, overhead := memoryInUse()
		debug.SetMemoryLimit(softLimit(live, overhead, machine))
	})
}

// softLimit leaves room for garbage of half the live heap. Where the machine has less, it leaves an eighth
// at least: a process that is killed comes back, and one that only collects holds its partitions and serves nothing.
func softLimit(live, overhead, machine int64) int64 {
	needed := live + overhead
	return max(min(max(smallNodeBytes, needed+live/2), machine-machine/10), needed+live/8)
}

// machineBytes returns the least of the limits that are known.
func machineBytes(limits ...memlimit.Provider) int64 {
	least := uint64(math.MaxInt64)
	for _, limit := range limits {
		if bytes, err := limit(); err == nil {
			least = min(least, bytes)
		}
	}
	return int64(least)
}

// memoryInUse returns the heap that the last collection found live, and what else counts against the limit and cannot be collected.
func memoryInUse() (live, overhead int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	bytes := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return bytes(0), bytes(1) - bytes(2) - bytes(3) - bytes(4)
}

// afterEachCollection calls f now and after every collection, so an idle process is never woken for it.
func afterEachCollection(f func()) {
	f()
	// An object with a pointer does not share its block with others, which might keep it alive.
	runtime.AddCleanup(new(*byte), afterEachCollection, f)
}
