package main

import (
	"slices"
	"strings"
	"testing"
)

func testPlan(t *testing.T, systems, workloads string) plan {
	t.Helper()
	p, err := newPlan(options{systems: systems, workloads: workloads, rounds: 3, storedGB: 10, backupGB: 1})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestChoosingAWorkloadBringsItsBaselineAndTheDisk(t *testing.T) {
	var names []string
	for _, w := range testPlan(t, "*", "latency-acks-[ln]*,txn,produce-1p").workloads {
		names = append(names, w.name)
	}
	want := "disk produce produce-1p produce-acks-all txn latency-acks-all latency-acks-leader latency-acks-none"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("chose %q, want %q", got, want)
	}
}

func TestAnUnknownNameIsRefusedWithTheKnownOnes(t *testing.T) {
	for want, o := range map[string]options{
		"rebalance":  {systems: "*", workloads: "txn,nothing", rounds: 1, storedGB: 1, backupGB: 1},
		"failover":   {systems: "*", workloads: "", rounds: 1, storedGB: 1, backupGB: 1},
		kafkaSync:    {systems: "kafka", workloads: "*", rounds: 1, storedGB: 1, backupGB: 1},
		"-rounds":    {systems: "*", workloads: "*", storedGB: 1, backupGB: 1},
		"-backed-up": {systems: "*", workloads: "*", rounds: 1, storedGB: 1},
	} {
		if _, err := newPlan(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, which lacks %q", o, err, want)
		}
	}
}

func TestEachRoundRunsEverySystemAndStartsWithAnother(t *testing.T) {
	p := testPlan(t, "*", "*")
	firsts := make(map[string]bool)
	for round := range p.rounds {
		var names []string
		for _, s := range p.order(round) {
			names = append(names, s.name)
		}
		firsts[names[0]] = true
		slices.Sort(names)
		if len(slices.Compact(names)) != len(systems) {
			t.Errorf("round %d runs %v", round, names)
		}
	}
	if len(firsts) != p.rounds {
		t.Errorf("the rounds start with %v", firsts)
	}
}

func TestPeersRunOnlyTheComparisonAndFailoverIsLast(t *testing.T) {
	p := testPlan(t, "*", "*")
	for _, s := range p.systems {
		chosen := p.workloadsOn(s)
		features := slices.ContainsFunc(chosen, func(w workload) bool { return w.suite == featureSuite })
		if last := chosen[len(chosen)-1].name; features != (s.name == millpond) || last != "failover" {
			t.Errorf("%s: runs features: %v; ends with %s", s.name, features, last)
		}
	}
}
