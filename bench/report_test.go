package main

import (
	"strings"
	"testing"
)

func TestReportGivesMediansAndTheirRatio(t *testing.T) {
	chosen, err := choose("produce")
	if err != nil {
		t.Fatal(err)
	}
	r := results{
		"disk":    {{throughput, 300}, {throughput, 100}, {throughput, 160}},
		"produce": {{throughput, 90}, {"p50 ms", 7}, {throughput, 70}, {"p50 ms", 9}},
	}
	var out strings.Builder
	if err := r.print(&out, chosen); err != nil {
		t.Fatal(err)
	}
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{"160.0 100.0 300.0 MB/s", "80.0 70.0 90.0 MB/s", "8.00 7.00 9.00 p50 ms", "0.50 of the MB/s of disk"} {
		if !strings.Contains(words, want) {
			t.Errorf("the report lacks %q:\n%s", want, out.String())
		}
	}
}

func TestChoosingAScenarioBringsItsBaselines(t *testing.T) {
	chosen, err := choose("latency-[ln]*,txn")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, s := range chosen {
		names = append(names, s.name)
	}
	if got, want := strings.Join(names, " "), "disk produce txn latency-all latency-leader latency-none"; got != want {
		t.Errorf("chose %q, want %q", got, want)
	}
	if _, err := choose("txn,nothing"); err == nil || !strings.Contains(err.Error(), "rebalance") {
		t.Errorf("an unknown name gave %v", err)
	}
}
