package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// reportOf returns a report with the given values, one for each round.
func reportOf(t *testing.T, values map[source][]float64) *report {
	t.Helper()
	r := newReport(testPlan(t, "*", "*"))
	for from, rounds := range values {
		for _, value := range rounds {
			r.add(from.workload, from.system, []figure{{from.figure, value}})
		}
	}
	return r
}

func produceReport(t *testing.T) *report {
	t.Helper()
	return reportOf(t, map[source][]float64{
		diskLimit.source:                   {300, 100, 160},
		ours("produce", throughput):        {90, 70},
		{"produce", kafkaSync, throughput}: {40},
	})
}

func TestReportGivesMediansSpreadAndVerdicts(t *testing.T) {
	r := produceReport(t)
	r.add("produce", release, []figure{{throughput, 50}})
	r.add("produce", kafkaSync, []figure{{compiling, 20}})
	r.addFailure("produce-100p", millpond, errors.New("it timed out\nand here is a log"))
	r.Targets = evaluate(r)
	var out strings.Builder
	if err := r.print(&out); err != nil {
		t.Fatal(err)
	}
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"MB/s disk 160 100 300", "millpond 80.0 70.0 90.0",
		"| Produce, MB/s | 80.0 | 0.1.0, 50.0 | 1.60 | ≥ 2, **missed** | | | 80.0 | The disk limit, 160 | 0.50 | ≥ 0.5 |",
		"| Syncing Kafka, 50.0 with a credit of 20% | 1.60 | |",
		"| Itself with 6 | millpond did not finish | ≥ 0.8, **missed** |", "millpond did not finish produce-100p: it timed out.",
	} {
		if !strings.Contains(words, want) {
			t.Errorf("the report lacks %q:\n%s", want, out.String())
		}
	}
}

func TestPercentilesAreValuesThatWereMeasured(t *testing.T) {
	var millis []float64
	for i := 200; i > 0; i-- {
		millis = append(millis, float64(i))
	}
	if got, want := percentiles(millis), []figure{{medianLatency, 100}, {tailLatency, 198}, {"max ms", 200}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAReportComesBackFromItsFile(t *testing.T) {
	r, path := produceReport(t), filepath.Join(t.TempDir(), "report.json")
	if err := r.save(path); err != nil {
		t.Fatal(err)
	}
	if got, err := loadReport(path); err != nil || !reflect.DeepEqual(got, r) {
		t.Errorf("loaded %+v, %v; want %+v", got, err, r)
	}
	for text, want := range map[string]string{`{"format":2}`: "format 2", "<svg>": "not a report", `{"format":1,"workloads":[null]}`: "null"} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadReport(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("loading %s gave %v", text, err)
		}
	}
}

func TestChartDrawsWhatWasMeasuredToScale(t *testing.T) {
	r := produceReport(t)
	r.Machine.CPU = "<a & b>"
	svg, err := drawChart(r)
	if err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Notes  []string `xml:"text"`
		Panels []struct {
			Labels []string `xml:"text"`
			Bars   []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal(svg, &chart); err != nil || len(chart.Panels) != 1 || len(chart.Panels[0].Bars) != 2 {
		t.Fatalf("want one panel with two bars: %v\n%s", err, svg)
	}
	p := chart.Panels[0]
	if p.Bars[0].Width != barsWidth/2 || p.Bars[1].Width != barsWidth/4 {
		t.Errorf("80 and 40 of 160 are drawn as %v of %d", p.Bars, barsWidth)
	}
	if want := []string{"Millpond", "80.0", "Kafka, syncing", "40.0", "disk limit 160"}; !slices.Equal(p.Labels[1:], want) {
		t.Errorf("the labels are %q, want %q", p.Labels[1:], want)
	}
	if !strings.Contains(strings.Join(chart.Notes, " "), r.Machine.CPU) {
		t.Errorf("the notes lack the machine: %q", chart.Notes)
	}
	if _, err := drawChart(reportOf(t, nil)); err == nil {
		t.Error("an empty report was drawn")
	}
}
