package main

import (
	"math"
	"strings"
	"testing"
	"time"
)

// The workloads check the records themselves, and fail if any is missing.
func TestTheBackupSuiteMeasuresAllItsTargets(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"backup-follow", "backup-restore"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, err := newPlan(options{systems: millpond, workloads: name, rounds: 1, duration: 50 * time.Millisecond, storedGB: 1, backupGB: 0.004})
			if err != nil {
				t.Fatal(err)
			}
			r := newReport(p)
			if err := p.measure(t.Context(), r); err != nil {
				t.Fatal(err)
			}
			values := make(map[string]float64)
			for _, v := range evaluate(r) {
				values[v.Name] = v.Value
			}
			if len(values) == 0 {
				t.Error("no target was judged")
			}
			for _, target := range targets {
				if value := values[target.name]; target.of.workload == name && (!(value > 0) || math.IsInf(value, 0)) {
					t.Errorf("%s is %g", target.name, value)
				}
			}
		})
	}
}

func TestTheBackupSuiteRunsOnlyItsOwnWorkloadsAndTheDisk(t *testing.T) {
	var names []string
	for _, w := range testPlan(t, "*", backupSuite).workloads {
		names = append(names, w.name)
	}
	if got, want := strings.Join(names, " "), "disk backup-follow backup-restore"; got != want {
		t.Errorf("chose %q, want %q", got, want)
	}
}
