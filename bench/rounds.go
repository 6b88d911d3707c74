package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// measure runs every round, and adds the figures to r.
func (p plan) measure(ctx context.Context, r *report) (err error) {
	for _, s := range p.systems { // First, so that a missing tool costs no time and a build disturbs no run.
		if r.Versions[s.name], err = s.install(ctx); err != nil {
			return fmt.Errorf("install %s: %w", s.name, err)
		}
	}
	for round := range p.rounds {
		if err := p.measureAlone(ctx, r, round, diskSystem); err != nil {
			return err
		}
		for _, s := range p.order(round) {
			if err := p.measureSystem(ctx, r, round, s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
		if slices.ContainsFunc(p.systems, func(s system) bool { return s.name == millpond }) {
			if err := p.measureAlone(ctx, r, round, millpond); err != nil {
				return err
			}
		}
	}
	return nil
}

// measureAlone runs those of a system's workloads that use no shared cluster.
func (p plan) measureAlone(ctx context.Context, r *report, round int, system string) error {
	for _, w := range p.workloads {
		if w.alone == nil || (w.name == diskWorkload) != (system == diskSystem) || (w.once && round < p.rounds-1) {
			continue
		}
		flushDisks()
		figures, err := w.alone(ctx, w.duration, p.options)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		note(r, round, w, system, figures)
	}
	return nil
}

func (p plan) measureSystem(ctx context.Context, r *report, round int, s system) error {
	workloads := p.workloadsOn(s)
	if len(workloads) == 0 {
		return nil
	}
	return onNewCluster(ctx, s, p.options, func(bed *testbed) error {
		if err := warmUp(ctx, bed, p.warm); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
		for _, w := range workloads {
			bed.profiler.name = s.name + "." + w.name
			figures, err := bed.run(ctx, w.run, w.duration)
			if err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			note(r, round, w, s.name, figures)
		}
		return nil
	})
}

// onNewCluster starts a system for the time of one call.
func onNewCluster(ctx context.Context, s system, o options, use func(*testbed) error) error {
	flushDisks()
	startCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	bed, err := s.start(startCtx, o)
	if err != nil {
		return err
	}
	if err = use(bed); err != nil && ctx.Err() == nil {
		fmt.Fprint(os.Stderr, bed.LogTails())
	}
	return errors.Join(err, bed.close())
}

func note(r *report, round int, w workload, system string, figures []figure) {
	fmt.Fprintf(os.Stderr, "%s round %d: %s: %s: %s %s\n",
		time.Now().Format(time.TimeOnly), round+1, system, w.name, number(figures[0].value), figures[0].name)
	r.add(w.name, system, figures)
}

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
