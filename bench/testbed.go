package main

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// patience bounds whatever should take moments.
	patience     = time.Minute
	pollInterval = 10 * time.Millisecond
	// A cluster without topics may hold this much, in its metadata and journals.
	leftoverBytes = 1 << 30
	leftoverFiles = 300
)

// A testbed is a running system.
type testbed struct {
	servers
	driver
	brokers  *cluster.Cluster // Set only for Millpond, as are cliPath and profiler.
	cliPath  string
	profiler profiler

	floodMegabytes float64 // Where a flood ends early.

	topics  []topic
	created int
}

// run runs one workload on a cluster that is rid of the last one's data, and adds
// the peak memory to its figures.
func (bed *testbed) run(ctx context.Context, run runFunc, duration time.Duration) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*duration+patience)
	defer cancel()
	if err := bed.clear(ctx); err != nil {
		return nil, err
	}
	for _, id := range bed.Running() {
		if err := resetPeak(bed.Pid(id)); err != nil {
			return nil, err
		}
	}
	figures, err := run(ctx, bed, duration)
	if err != nil {
		return nil, err
	}
	after, err := usageOf(bed.servers)
	return append(figures, figure{peakMemory, float64(after.peakBytes) / 1e6}), err
}

// newTopic returns once every replica is ready. The topic lasts until the next workload.
func (bed *testbed) newTopic(ctx context.Context, partitions, recordBytes int) (topic, error) {
	bed.created++
	t := topic{fmt.Sprintf("bench-%d", bed.created), partitions, recordBytes}
	if err := bed.createTopic(ctx, t); err != nil {
		return t, fmt.Errorf("create a topic: %w", err)
	}
	bed.topics = append(bed.topics, t)
	return t, bed.awaitSync(ctx, t)
}

func (bed *testbed) awaitSync(ctx context.Context, t topic) error {
	return await(ctx, "the replicas to be in sync", func() error { return bed.inSync(ctx, t) })
}

// clear waits for the files to go too, or deleting them would slow the next workload.
func (bed *testbed) clear(ctx context.Context) error {
	for _, t := range bed.topics {
		if err := bed.deleteTopic(ctx, t); err != nil {
			return fmt.Errorf("delete a topic: %w", err)
		}
	}
	bed.topics = nil
	defer flushDisks()
	return await(ctx, "deleted topics to leave the disk", func() error {
		var bytes, files int64
		eachFile(perServer(bed.Dir), func(_ string, info fs.FileInfo) {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			files++
		})
		if bytes > leftoverBytes || files > leftoverFiles {
			return fmt.Errorf("%d bytes remain, in %d files", bytes, files)
		}
		return nil
	})
}

func (bed *testbed) close() error {
	bed.disconnect()
	bed.profiler.close()
	return bed.Close()
}

// eachFile visits the files under dirs, but for any that go meanwhile.
func eachFile(dirs []string, visit func(path string, info fs.FileInfo)) {
	for _, dir := range dirs {
		_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				visit(path, info)
			}
			return nil
		})
	}
}

// await repeats attempt until it succeeds or ctx ends.
func await(ctx context.Context, what string, attempt func() error) error {
	var problem error
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if problem == nil || ctx.Err() == nil { // An attempt that ctx cut short says little.
			problem = err
		}
		if sleep(ctx, pollInterval) != nil {
			return fmt.Errorf("waiting for %s: %w: %w", what, context.Cause(ctx), problem)
		}
	}
}

// sleep and inBackground stand in for internal/wait, which the last release lacks.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// inBackground runs work until stop is called, which waits for it.
func inBackground(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// inParallel calls work with 0 to n-1, and returns the first error.
func inParallel(n int, work func(i int) error) error {
	var all errgroup.Group
	for i := range n {
		all.Go(func() error { return work(i) })
	}
	return all.Wait()
}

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
type cost struct {
	elapsed, brokersCPU, clientCPU time.Duration
	jvm                            bool
	compilerCPU                    time.Duration // The part of brokersCPU that went to a JVM's compilers.
}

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
		c.jvm, c.compilerCPU = after.compilerCPU > 0, after.compilerCPU-before.compilerCPU
		return err
	})
	return c, err
}

// perGB gives the CPU time, and for a JVM how far it was from warm.
func (c cost) perGB(prefix string, megabytes float64) []figure {
	figures := []figure{
		{prefix + brokersCPU, c.brokersCPU.Seconds() * 1000 / megabytes},
		{prefix + clientCPU, c.clientCPU.Seconds() * 1000 / megabytes},
	}
	if c.jvm {
		figures = append(figures, figure{prefix + compiling, percent(c.compilerCPU, c.brokersCPU)})
	}
	return figures
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // It fails only for bad arguments.
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
