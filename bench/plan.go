package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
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
	if !(o.remoteGB >= 1) {
		return p, errors.New("-remote must be at least 1")
	}
	if !(o.floodGB > 0) || o.partitions < 1 || o.topics < 2 {
		return p, errors.New("-flood and -partitions must be above 0, and -topics at least 2")
	}
	p.options = o
	wanted, err := match(cmp.Or(o.systems, "*"), systems, func(s system) []string { return []string{s.name} })
	if err != nil {
		return p, fmt.Errorf("-systems: %w; there are %s", err, systemNames())
	}
	p.systems = slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return !wanted[s.name] })

	wanted, err = match(o.workloads, workloads, func(w workload) []string { return []string{w.name, w.suite} })
	if err != nil {
		return p, fmt.Errorf("-run: %w; there are %s", err, workloadNames())
	}
	for _, w := range slices.Backward(workloads) { // A baseline is listed before the workloads that need it.
		if wanted[w.name] {
			wanted[w.baseline] = true
			if w.duration > 0 {
				w.duration = cmp.Or(o.duration, w.duration)
			}
			p.workloads = slices.Insert(p.workloads, 0, w)
		}
	}
	if len(p.turns()) == 0 {
		return p, errors.New("none of those workloads runs on any of those systems")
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

// A turn is the workloads that share a cluster in a round, or one that starts what it needs.
type turn struct {
	round     int
	system    system
	workloads []workload
}

// turns lists all that is to run, in order. What runs once does so in the first round, so that
// a run that is cut short has some value for every figure.
func (p plan) turns() (turns []turn) {
	add := func(round int, s system, wanted func(workload) bool) {
		chosen := slices.DeleteFunc(slices.Clone(p.workloads), func(w workload) bool { return !p.runs(w, s) || !wanted(w) })
		if len(chosen) > 0 {
			turns = append(turns, turn{round, s, chosen})
		}
	}
	for round := range p.rounds {
		add(round, system{name: diskSystem}, func(workload) bool { return true })
		for _, s := range p.order(round) {
			add(round, s, func(w workload) bool { return w.run != nil && (!w.kills || !s.isKafka()) })
		}
		for _, s := range p.systems {
			for _, alone := range p.workloads {
				add(round, s, func(w workload) bool { return w.name == alone.name && w.alone != nil && (round == 0 || !w.once) })
			}
		}
	}
	for _, s := range p.systems { // Kafka would lose its warmth with a broker, so that is left to the end.
		add(p.rounds-1, s, func(w workload) bool { return w.kills && s.isKafka() })
	}
	return turns
}

func (p plan) runs(w workload, s system) bool {
	switch {
	case w.name == diskWorkload || s.name == diskSystem:
		return w.name == diskWorkload && s.name == diskSystem
	case w.suite != compareSuite:
		return s.name == millpond
	}
	return p.options.systems != "" || hasTarget(w.name, s.name)
}

// What a turn takes besides its workloads, on two cores.
const (
	clusterStartTime = 2 * time.Second
	kafkaStartTime   = 25 * time.Second
)

func (p plan) expectedDuration() (total time.Duration) {
	kafkaStarted := false
	for _, t := range p.turns() {
		switch {
		case !t.system.isKafka():
			total += clusterStartTime
		case kafkaStarted:
			total += kafkaRejoinTime + clusterStartTime
		default:
			total += kafkaStartTime + p.warm
			kafkaStarted = true
		}
		for _, w := range t.workloads {
			total += w.duration + w.overhead
		}
	}
	return total.Round(time.Second)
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
	return fmt.Sprintf("%s, and the suites %s, %s, %s, %s and %s", strings.Join(names, ", "), compareSuite, capacitySuite, featureSuite, backupSuite, tierSuite)
}
