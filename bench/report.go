package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// throughput names the figure that a ratio compares. A MB is 10^6 bytes of payload.
const throughput = "MB/s"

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

func (r results) print(w io.Writer, scenarios []scenario) error {
	for _, s := range scenarios {
		fmt.Fprintf(w, "\n%s: %s\n", s.name, s.about)
		table := tabwriter.NewWriter(w, 10, 0, 2, ' ', tabwriter.AlignRight)
		fmt.Fprintln(table, "median\tmin\tmax\t")
		printed := make(map[string]bool)
		for _, f := range r[s.name] {
			if !printed[f.name] {
				printed[f.name] = true
				values := r.sorted(s.name, f.name)
				fmt.Fprintf(table, "%.1f\t%.1f\t%.1f\t  %s\n", median(values), values[0], values[len(values)-1], f.name)
			}
		}
		if s.baseline != "" {
			ratio := median(r.sorted(s.name, throughput)) / median(r.sorted(s.baseline, throughput))
			fmt.Fprintf(table, "%.2f\t\t\t  of the %s of %s\n", ratio, throughput, s.baseline)
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	return nil
}
