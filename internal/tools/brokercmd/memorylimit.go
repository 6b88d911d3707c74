package brokercmd

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/millpond-log/millpond/internal/wait"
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
		debug.SetMemoryLimit(softLimit(memoryInUse(), machine))
	})
}

// A burst over many partitions runs several goroutines for each, which end when the partitions sleep.
const (
	burstGoroutines = 5000
	burstCheck      = 2 * time.Second
)

// releaseAfterBursts gives a burst's memory back to the system. Only a collection would, and an idle node has one in two minutes.
func releaseAfterBursts(ctx context.Context, goroutines func() int, release func()) {
	for peak, last := 0, 0; wait.Sleep(ctx, burstCheck); {
		now := goroutines()
		peak = max(peak, now)
		if stillFalling := now < last-last/8; peak-now >= burstGoroutines && now <= peak/2 && !stillFalling {
			release()
			peak = now
		}
		last = now
	}
}

// memoryUse is what counts against the limit and cannot be collected.
type memoryUse struct {
	live     int64 // the heap, as of the last collection
	overhead int64 // all the rest
	stacks   int64 // a part of overhead
}

// softLimit leaves room for garbage of half the live heap, and for the stacks to treble: thousands of partitions that
// wake would otherwise start one collection after another. Where the machine has less, it leaves an eighth of the heap
// at least: a process that is killed comes back, and one that only collects holds its partitions and serves nothing.
func softLimit(use memoryUse, machine int64) int64 {
	needed := use.live + use.overhead
	return max(min(max(smallNodeBytes, needed+use.live/2+2*use.stacks), machine-machine/10), needed+use.live/8)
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

func memoryInUse() memoryUse {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	bytes := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return memoryUse{live: bytes(0), overhead: bytes(1) - bytes(2) - bytes(3) - bytes(4), stacks: bytes(5)}
}

// afterEachCollection calls f now and after every collection, so an idle process is never woken for it.
func afterEachCollection(f func()) {
	f()
	// An object with a pointer does not share its block with others, which might keep it alive.
	runtime.AddCleanup(new(*byte), afterEachCollection, f)
}
