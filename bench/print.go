package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
)

func (r *report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s; %s; %s\n", r.Date, r.Machine, r.method())
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		fmt.Fprintf(table, "  %s\t%s\n", name, r.Versions[name])
	}
	for _, result := range r.Workloads {
		if len(result.Figures) > 0 {
			result.print(table)
		}
	}
	if len(r.Targets) > 0 {
		fmt.Fprintln(table, "\ntargets, from the medians")
	}
	for _, v := range r.Targets {
		fmt.Fprintf(table, "  %s\t%8s\t%s\t%s\n", v.Name, number(v.Value), v.Target, v.Outcome)
	}
	return table.Flush()
}

func (r *report) method() string {
	if r.Rounds == 1 {
		return "1 round"
	}
	return fmt.Sprintf("medians of %d rounds", r.Rounds)
}

// print puts the systems together under each figure.
func (r *result) print(table io.Writer) {
	fmt.Fprintf(table, "\n%s: %s", r.Name, r.About)
	if r.Seconds > 0 {
		fmt.Fprintf(table, "; runs of %g s", r.Seconds)
	}
	fmt.Fprintf(table, "\n\t\t%9s\t%9s\t%9s\n", "median", "min", "max")
	printed := make(map[string]bool)
	for _, first := range r.Figures {
		if printed[first.Name] {
			continue
		}
		printed[first.Name] = true
		label := first.Name
		for _, s := range r.Figures {
			if s.Name == first.Name {
				fmt.Fprintf(table, "  %s\t%s\t%9s\t%9s\t%9s\n", label, s.System, number(s.Median), number(s.Min), number(s.Max))
				label = ""
			}
		}
	}
}

// number keeps about three digits.
func number(value float64) string {
	switch {
	case value < 0.1:
		return fmt.Sprintf("%.3f", value)
	case value < 10:
		return fmt.Sprintf("%.2f", value)
	case value < 100:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.0f", value)
}
