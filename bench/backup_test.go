package main

import (
	"math"
	"strings"
	"testing"
)

// The workloads check the records themselves, and fail if any is missing.
func TestTheBackupSuiteMeasuresAllItsTargets(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"backup-follow", "backup-restore"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := testPlan(t, millpond, name)
			p.rounds, p.floodGB = 1, 1
			r := newReport(p)
			if err := p.measure(t.Context(), r); err != nil || len(r.failures()) > 0 {
				t.Fatal(err, r.failures())
			}
			values := make(map[string]float64)
			for _, v := range evaluate(r) {
				values[v.Work] = v.Value
			}
			if len(values) == 0 {
				t.Error("no target was judged")
			}
			for _, target := range targets {
				if value := values[target.work]; target.of.workload == name && (!(value > 0) || math.IsInf(value, 0)) {
					t.Errorf("%s is %g", target.work, value)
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
