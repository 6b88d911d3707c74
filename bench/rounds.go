package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// A session carries out a plan.
type session struct {
	plan
	report *report
	kafka  warmKafka
}

// install comes first, so that a missing tool costs no time and a build disturbs no run.
func (p plan) install(ctx context.Context, r *report) (err error) {
	for _, t := range p.turns() {
		s := t.system
		if _, done := r.Versions[s.name]; done || s.install == nil {
			continue
		}
		if r.Versions[s.name], err = s.install(ctx, p.options); err != nil {
			return fmt.Errorf("install %s: %w", s.name, err)
		}
	}
	return nil
}

// measure takes every turn, and adds the figures to r. A workload that fails is
// noted in r, and is no error. The JSON file is written after each turn.
func (p plan) measure(ctx context.Context, r *report) (err error) {
	began := time.Now()
	s := &session{plan: p, report: r}
	defer func() { err = errors.Join(err, s.kafka.close()) }()
	for _, t := range p.turns() {
		s.take(ctx, t)
		if err := errors.Join(ctx.Err(), r.save(p.json)); err != nil {
			return err
		}
	}
	r.CutShort = false
	progress("it took %v", time.Since(began).Round(time.Second))
	return nil
}

func (s *session) take(ctx context.Context, t turn) {
	switch {
	case t.workloads[0].alone != nil:
		w := t.workloads[0]
		flushDisks()
		figures, err := w.alone(ctx, w.duration, s.options)
		s.note(ctx, t, w, figures, err)
	case t.system.releaseOf != "":
		s.takeOnRelease(ctx, t)
	default:
		for len(t.workloads) > 0 && ctx.Err() == nil {
			t.workloads = s.runUntilFailure(ctx, t)
		}
	}
}

// runUntilFailure runs a turn's workloads on one cluster. A failure can leave that
// in any state, so it returns the workloads after one.
func (s *session) runUntilFailure(ctx context.Context, t turn) (left []workload) {
	left = t.workloads
	started := false
	run := func(bed *testbed) error {
		started = true
		for len(left) > 0 {
			w := left[0]
			left = left[1:]
			bed.profiler.name = t.system.name + "." + w.name
			figures, err := bed.run(ctx, w.run, w.duration)
			s.note(ctx, t, w, figures, err)
			if err != nil {
				fmt.Fprint(os.Stderr, bed.LogTails())
				break
			}
		}
		return nil
	}
	var err error
	if t.system.isKafka() {
		err = s.kafka.use(ctx, t.system, s.options, run)
	} else {
		err = onNewCluster(ctx, t.system, s.options, run)
	}
	if !started {
		for _, w := range left {
			s.note(ctx, t, w, nil, err)
		}
		return nil
	}
	if err != nil { // A server has crashed, in the last workload or before.
		s.note(ctx, t, t.workloads[len(t.workloads)-len(left)-1], nil, err)
	}
	return left
}

// onNewCluster starts a system for the time of one call.
func onNewCluster(ctx context.Context, s system, o options, use func(*testbed) error) error {
	bed, err := s.newCluster(ctx, o)
	if err != nil {
		return err
	}
	if err = use(bed); err != nil && ctx.Err() == nil {
		fmt.Fprint(os.Stderr, bed.LogTails())
	}
	return errors.Join(err, bed.close())
}

func (s system) newCluster(ctx context.Context, o options) (*testbed, error) {
	flushDisks()
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	bed, err := s.start(ctx, o)
	if err != nil {
		return nil, err
	}
	bed.floodMegabytes = 1000 * o.floodGB
	return bed, nil
}

// note records one run: its figures, its failure, or the figures from before its failure.
func (s *session) note(ctx context.Context, t turn, w workload, figures []figure, err error) {
	if ctx.Err() != nil { // An interruption is not the system's failure.
		return
	}
	s.report.Rounds = max(s.report.Rounds, t.round+1)
	s.report.add(w.name, t.system.name, figures)
	if len(figures) > 0 {
		progress("round %d: %s: %s: %s %s", t.round+1, t.system.name, w.name, number(figures[0].value), figures[0].name)
	}
	if err != nil {
		s.report.addFailure(w.name, t.system.name, err)
		progress("round %d: %s: %s: did not finish: %v", t.round+1, t.system.name, w.name, err)
	}
}

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
