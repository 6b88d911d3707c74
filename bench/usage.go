package main

import (
	"syscall"
	"time"
)

// usage is what a running process has taken from the machine.
type usage struct {
	cpu                      time.Duration
	residentBytes, peakBytes int64
	// These are 0 where the kernel does not tell.
	compilerCPU  time.Duration // The part of cpu that went to a JVM's compilers.
	writtenBytes int64         // To files.
}

// usageOf adds up the CPU time and writes of the servers that run, and takes the memory of the largest.
func usageOf(s servers) (all usage, err error) {
	for _, id := range s.Running() {
		one, err := processUsage(s.Pid(id))
		if err != nil {
			return all, err
		}
		all.cpu += one.cpu
		all.compilerCPU += one.compilerCPU
		all.writtenBytes += one.writtenBytes
		all.residentBytes, all.peakBytes = max(all.residentBytes, one.residentBytes), max(all.peakBytes, one.peakBytes)
	}
	return all, nil
}

// A cost is what one phase of a workload took.
type cost struct{ elapsed, brokersCPU, clientCPU time.Duration }

// meter runs a phase, and profiles it if that was asked for.
func (bed *testbed) meter(phase string, work func() error) (c cost, err error) {
	err = bed.profiler.during(phase, func() error {
		before, err := usageOf(bed.servers)
		if err != nil {
			return err
		}
		began, clientBefore := time.Now(), ownCPU()
		if err := work(); err != nil {
			return err
		}
		c.elapsed, c.clientCPU = time.Since(began), ownCPU()-clientBefore
		after, err := usageOf(bed.servers)
		c.brokersCPU = after.cpu - before.cpu
		return err
	})
	return c, err
}

func (c cost) perGB(prefix string, megabytes float64) []figure {
	return []figure{
		{prefix + brokersCPU, c.brokersCPU.Seconds() * 1000 / megabytes},
		{prefix + clientCPU, c.clientCPU.Seconds() * 1000 / megabytes},
	}
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // It fails only for bad arguments.
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
