package main

import (
	"context"
	"time"
)

const (
	warmPass = 6 * time.Second
	// warmPercent is the share of its CPU time that a warm system may still spend on compiling.
	warmPercent = 10
)

// warmUp takes the paths that the workloads will, pass after pass, until the
// servers have stopped compiling or the limit is reached. One pass is enough for a
// program that comes compiled. Three JVMs on a small machine need a minute or more.
func warmUp(ctx context.Context, bed *testbed, limit time.Duration) error {
	pass := min(warmPass, limit)
	for began := time.Now(); time.Since(began) < limit; {
		before, err := usageOf(bed.servers)
		if err != nil {
			return err
		}
		// A JVM compiles a method after some thousands of calls, so most of the time goes to small requests.
		for _, run := range []runFunc{
			bulk(usualPartitions, smallRecordBytes), measureEndToEnd, measureOneAtATime,
			measureEndToEnd, measureOneAtATime, bulk(usualPartitions, usualRecordBytes),
		} {
			if _, err := bed.run(ctx, run, pass/6); err != nil {
				return err
			}
		}
		if after, err := usageOf(bed.servers); err != nil || compilingPercent(before, after) <= warmPercent {
			return err
		}
	}
	return nil
}

func compilingPercent(before, after usage) float64 {
	return 100 * float64(after.compilerCPU-before.compilerCPU) / float64(max(after.cpu-before.cpu, 1))
}
