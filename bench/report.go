package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// The figures that several scenarios report. A MB is 10^6 bytes of payload.
const (
	throughput    = "MB/s"
	recordRate    = "records/s"
	medianLatency = "p50 ms"
)

// A figure is one number from one run. A run returns at least one, the headline first.
type figure struct {
	name  string
	value float64
}

// results holds every round's figures, by scenario.
type results map[string][]figure

// sorted returns one figure's values over the rounds.
func (r results) sorted(scenario, name string) []float64 {
	var values []float64
	for _, f := range r[scenario] {
		if f.name == name {
			values = append(values, f.value)
		}
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// number keeps the digits of a latency of about a millisecond.
func number(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.1f", value)
}

func (r results) print(w io.Writer, scenarios []scenario) error {
	for _, s := range scenarios {
		fmt.Fprintf(w, "\n%s: %s; runs of %v\n", s.name, s.about, s.duration)
		table := tabwriter.NewWriter(w, 10, 0, 2, ' ', tabwriter.AlignRight)
		fmt.Fprintln(table, "median\tmin\tmax\t")
		printed := make(map[string]bool)
		for _, f := range r[s.name] {
			if !printed[f.name] {
				printed[f.name] = true
				values := r.sorted(s.name, f.name)
				fmt.Fprintf(table, "%s\t%s\t%s\t  %s\n", number(median(values)), number(values[0]), number(values[len(values)-1]), f.name)
			}
		}
		if s.baseline != "" {
			headline := r[s.name][0].name
			ratio := median(r.sorted(s.name, headline)) / median(r.sorted(s.baseline, headline))
			fmt.Fprintf(table, "%.2f\t\t\t  of the %s of %s\n", ratio, headline, s.baseline)
		}
		if s.target != "" {
			fmt.Fprintf(table, "\t\t\t  target: %s\n", s.target)
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	return nil
}
