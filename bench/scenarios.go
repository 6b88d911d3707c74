package main

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// A scenario is one thing to measure. To add one, write its run function and list it below.
type scenario struct {
	name  string
	about string
	// baseline, if set, names the scenario that this one's headline figure is divided by.
	// The two run for equally long.
	baseline string
	target   string
	duration time.Duration
	run      func(ctx context.Context, duration time.Duration) ([]figure, error)
}

// These keep three rounds of everything to about six minutes.
const (
	bulkRun    = 5 * time.Second
	processRun = 2 * time.Second
	latencyRun = 2 * time.Second
)

var scenarios = []scenario{
	{
		name: "disk", about: "three files, 1 MiB append + fdatasync, total / 3",
		duration: bulkRun, run: measureDisk,
	},
	{
		name: "produce", about: "1 KiB incompressible records, 6 partitions, 3 replicas, acks=all", baseline: "disk",
		duration: bulkRun, run: clientBench{command: "produce", partitions: 6, recordBytes: 1024}.run,
	},
	{
		name: "txn", about: "as produce, in transactions committed every 100 ms", baseline: "produce", target: "at least 0.85",
		duration: bulkRun, run: clientBench{command: "produce", partitions: 6, recordBytes: 1024, flags: []string{"--txn-interval", "100ms"}}.run,
	},
	weakProduce("leader"),
	weakProduce("none"),
	latency("all", ""),
	latency("leader", "latency-all"),
	latency("none", "latency-all"),
	{
		name: "rebalance", about: "a third member joins and leaves a group that reads 12 busy partitions", target: "at most 1000 ms",
		duration: latencyRun, run: measureRebalance,
	},
	processing("at-least-once", "", atLeastOnce),
	processing("at-most-once", "process-at-least-once", atMostOnce),
	processing("exactly-once", "process-at-least-once", exactlyOnce),
	{
		name: "many", about: "1,000 partitions with 3 replicas, under ulimit -n 1024", duration: 10 * time.Second, run: measureMany,
		target: "created in 20 s; idle under 3% and 300 MB; writes resume in 1 s after SIGKILL, 3 s after a pause or a cut",
	},
}

func weakProduce(acks string) scenario {
	return scenario{
		name: "produce-" + acks, about: "as produce, with acks=" + acks, baseline: "produce", duration: bulkRun,
		run: clientBench{command: "produce", partitions: 6, recordBytes: 1024, flags: []string{"--acks", acks}, weakAcks: true}.run,
	}
}

func latency(acks, baseline string) scenario {
	return scenario{
		name: "latency-" + acks, about: "one 1 KiB record at a time, 3 replicas, acks=" + acks, baseline: baseline, duration: latencyRun,
		run: clientBench{command: "latency", partitions: 1, recordBytes: 1024, flags: []string{"--acks", acks}}.run,
	}
}

func processing(name, baseline string, g guarantee) scenario {
	return scenario{
		name: "process-" + name, about: "one member consumes, transforms and produces a backlog of 1 KiB records, 6 partitions, 3 replicas",
		baseline: baseline, duration: processRun, run: g.measure,
	}
}

// choose returns the scenarios that match any of the patterns, and their baselines.
func choose(patterns string) ([]scenario, error) {
	if patterns == "" {
		patterns = "*"
	}
	wanted := make(map[string]bool)
	for pattern := range strings.SplitSeq(patterns, ",") {
		var known []string
		found := false
		for _, s := range scenarios {
			known = append(known, s.name)
			if matches, _ := path.Match(pattern, s.name); matches { // A malformed pattern matches nothing.
				wanted[s.name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("unknown scenario %q; the scenarios are %s", pattern, strings.Join(known, ", "))
		}
	}
	for _, s := range slices.Backward(scenarios) { // A baseline is listed before the scenarios that need it.
		wanted[s.baseline] = wanted[s.baseline] || wanted[s.name]
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !wanted[s.name] }), nil
}
