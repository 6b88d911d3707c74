package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// testOptions are valid, and tiny.
func testOptions(systems, workloads string) options {
	return options{
		systems: systems, workloads: workloads, rounds: 3, duration: 50 * time.Millisecond,
		floodGB: 0.004, storedGB: 1, remoteGB: 1, backupGB: 0.004, partitions: 4, topics: 4,
	}
}

func testPlan(t *testing.T, systems, workloads string) plan {
	t.Helper()
	p, err := newPlan(testOptions(systems, workloads))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestChoosingAWorkloadBringsItsBaseline(t *testing.T) {
	var names []string
	for _, w := range testPlan(t, "*", "latency-acks-[ln]*,txn,produce-1p").workloads {
		names = append(names, w.name)
	}
	want := "produce produce-1p produce-acks-all txn latency-acks-all latency-acks-leader latency-acks-none"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("chose %q, want %q", got, want)
	}
}

func TestAnUnknownNameIsRefusedWithTheKnownOnes(t *testing.T) {
	for want, change := range map[string]func(*options){
		"rebalance":     func(o *options) { o.workloads = "txn,nothing" },
		"failover":      func(o *options) { o.workloads = "" },
		kafkaSync:       func(o *options) { o.systems = "kafka" },
		"none of those": func(o *options) { o.systems, o.workloads = kafkaSync, "txn" },
		"-rounds":       func(o *options) { o.rounds = 0 },
		"-backed-up":    func(o *options) { o.backupGB = 0 },
		"-remote":       func(o *options) { o.remoteGB = 0 },
		"-flood":        func(o *options) { o.floodGB = 0 },
	} {
		o := testOptions("*", "*")
		change(&o)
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

// runsOf counts a plan's runs, by "SYSTEM WORKLOAD".
func runsOf(p plan) map[string]int {
	runs := make(map[string]int)
	for _, turn := range p.turns() {
		for _, w := range turn.workloads {
			runs[turn.system.name+" "+w.name]++
		}
	}
	return runs
}

func TestByDefaultASystemRunsWhatItsTargetsNeed(t *testing.T) {
	runs := runsOf(testPlan(t, "", "*"))
	for _, target := range targets {
		for _, from := range []source{target.of, target.over.source} {
			if from.workload != "" && from.workload != worstWorkload && runs[from.system+" "+from.workload] == 0 {
				t.Errorf("%s: nothing measures %v", target.work, from)
			}
		}
	}
	for run, want := range map[string]int{
		"0.1.0 trickle": 3, "disk disk": 3, "millpond failover": 3, "kafka-default failover": 1, "millpond topics": 1,
		"kafka-default trickle": 0, "kafka-default txn": 0,
	} {
		if runs[run] != want {
			t.Errorf("%s runs %d times, want %d", run, runs[run], want)
		}
	}
	if named := runsOf(testPlan(t, kafkaDefault, "trickle")); named["kafka-default trickle"] != 3 || len(named) != 1 {
		t.Errorf("a system that is named runs %v", named)
	}
}

func TestNoWorkloadSpoilsItsClusterForALaterOne(t *testing.T) {
	kafkaWhole := true
	for _, turn := range testPlan(t, "*", "*").turns() {
		wide := false
		for i, w := range turn.workloads {
			if turn.system.isKafka() && !kafkaWhole && !w.kills {
				t.Errorf("%s runs %s on a new, cold cluster", turn.system.name, w.name)
			}
			if (w.kills && i < len(turn.workloads)-1) || (wide && !w.wide && !w.kills) {
				t.Errorf("%s runs %s out of order", turn.system.name, w.name)
			}
			wide, kafkaWhole = wide || w.wide, kafkaWhole && (!w.kills || !turn.system.isKafka())
		}
	}
}
