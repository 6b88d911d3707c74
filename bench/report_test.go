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
	for _, want := range []string{"160.0 100.0 300.0 MB/s", "80.0 70.0 90.0 MB/s", "8.0 7.0 9.0 p50 ms", "0.50 of the MB/s of disk"} {
		if !strings.Contains(words, want) {
			t.Errorf("the report lacks %q:\n%s", want, out.String())
		}
	}
}
