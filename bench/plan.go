package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A plan is what the command line asks for.
type plan struct {
	options
	systems   []system
	workloads []workload
}

func newPlan(o options) (p plan, err error) {
	if o.rounds < 1 || o.duration < 0 || o.warm < 0 || !(o.storedGB >= 0.1) {
		return p, errors.New("-rounds must be at least 1 and -stored at least 0.1, and -duration and -warm cannot be negative")
	}
	if !(o.backupGB >= 0.001) {
		return p, errors.New("-backed-up must be at least 0.001")
	}
	p.options = o
	wanted, err := match(o.systems, systems, func(s system) []string { return []string{s.name} })
	if err != nil {
		return p, fmt.Errorf("-systems: %w; there are %s", err, systemNames())
	}
	p.systems = slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return !wanted[s.name] })

	wanted, err = match(o.workloads, workloads, func(w workload) []string { return []string{w.name, w.suite} })
	if err != nil {
		return p, fmt.Errorf("-run: %w; there are %s", err, workloadNames())
	}
	wanted[diskWorkload] = true
	for _, w := range slices.Backward(workloads) { // A baseline is listed before the workloads that need it.
		if wanted[w.name] {
			wanted[w.baseline] = true
			if w.duration > 0 {
				w.duration = cmp.Or(o.duration, w.duration)
			}
			p.workloads = slices.Insert(p.workloads, 0, w)
		}
	}
	return p, nil
}

// match returns the first name of each item that has any name that matches a pattern.
func match[T any](patterns string, items []T, names func(T) []string) (map[string]bool, error) {
	wanted := make(map[string]bool)
	for pattern := range strings.SplitSeq(patterns, ",") {
		found := false
		for _, item := range items {
			for _, name := range names(item) {
				if matches, _ := path.Match(pattern, name); matches && name != "" { // A malformed pattern matches nothing.
					wanted[names(item)[0]], found = true, true
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("nothing matches %q", pattern)
		}
	}
	return wanted, nil
}

// order rotates the systems, evenly over the rounds, so that none is always first or last.
func (p plan) order(round int) []system {
	first := round * max(len(p.systems)/p.rounds, 1) % len(p.systems)
	return slices.Concat(p.systems[first:], p.systems[:first])
}

// workloadsOn returns the workloads that run on the cluster that a round starts for s.
func (p plan) workloadsOn(s system) []workload {
	return slices.DeleteFunc(slices.Clone(p.workloads), func(w workload) bool {
		return w.run == nil || ((w.millpondOnly || w.suite != compareSuite) && s.name != millpond)
	})
}

func systemNames() string {
	var names []string
	for _, s := range systems {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

func workloadNames() string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return fmt.Sprintf("%s, and the suites %s, %s and %s", strings.Join(names, ", "), compareSuite, featureSuite, backupSuite)
}
