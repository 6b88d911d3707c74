package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"
)

const reportFormat = 1

// The figures that targets, the chart or several workloads name. A MB is 10^6 bytes, of payload if it is moved.
const (
	throughput       = "MB/s"
	acknowledgedRate = "MB/s acknowledged"
	readRate         = "read MB/s"
	coldReadRate     = "read MB/s, cache emptied"
	wideThroughput   = "MB/s, 18 files, cache emptied"
	recordRate       = "records/s"
	medianLatency    = "p50 ms"
	tailLatency      = "p99 ms"
	brokersCPU       = "CPU s/GB, all brokers"
	clientCPU        = "CPU s/GB, client"
	peakMemory       = "MB peak RSS, largest broker"
	resumeTime       = "ms until writes resume"
)

// A figure is one number from one run.
type figure struct {
	name  string
	value float64
}

// A report is all that a run found, and the form of the JSON file.
type report struct {
	Format      int               `json:"format"`
	Date        string            `json:"date"`
	Machine     machine           `json:"machine"`
	Versions    map[string]string `json:"versions"`
	Rounds      int               `json:"rounds"`
	WarmSeconds float64           `json:"warm_limit_seconds"`
	Workloads   []*result         `json:"workloads"`
	Targets     []verdict         `json:"targets"`
}

// A result holds one workload's figures, for every system.
type result struct {
	Name    string    `json:"name"`
	About   string    `json:"about"`
	Seconds float64   `json:"seconds,omitempty"`
	Figures []*series `json:"figures"`
}

// A series is one figure of one system, over the rounds.
type series struct {
	System string    `json:"system"`
	Name   string    `json:"name"`
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Values []float64 `json:"values"`
}

func newReport(p plan) *report {
	r := &report{
		Format: reportFormat, Date: time.Now().UTC().Format(time.DateOnly), Machine: thisMachine(),
		Versions: clientVersions(), Rounds: p.rounds, WarmSeconds: p.warm.Seconds(),
	}
	for _, w := range p.workloads {
		r.Workloads = append(r.Workloads, &result{Name: w.name, About: w.about, Seconds: w.duration.Seconds()})
	}
	return r
}

// add takes the figures of one run of a workload of the plan.
func (r *report) add(workload, system string, figures []figure) {
	w := r.result(workload)
	for _, f := range figures {
		s := r.series(workload, system, f.name)
		if s == nil {
			s = &series{System: system, Name: f.name}
			w.Figures = append(w.Figures, s)
		}
		s.Values = append(s.Values, f.value)
		s.Median, s.Min, s.Max = median(s.Values), slices.Min(s.Values), slices.Max(s.Values)
	}
}

func (r *report) result(workload string) *result {
	for _, w := range r.Workloads {
		if w.Name == workload {
			return w
		}
	}
	return nil
}

// worstWorkload stands for whichever workload outside the features suite has the highest median.
const worstWorkload = "worst"

// series returns nil for what was not measured.
func (r *report) series(workload, system, name string) (found *series) {
	if workload == worstWorkload {
		for _, w := range workloads {
			if s := r.series(w.name, system, name); w.suite != featureSuite && s != nil && (found == nil || s.Median > found.Median) {
				found = s
			}
		}
	} else if w := r.result(workload); w != nil {
		for _, s := range w.Figures {
			if s.System == system && s.Name == name {
				found = s
			}
		}
	}
	return found
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (r *report) save(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func loadReport(path string) (*report, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(report)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s is not a report: %w", path, err)
	}
	if r.Format != reportFormat {
		return nil, fmt.Errorf("%s has format %d, and this program reads reports of format %d", path, r.Format, reportFormat)
	}
	if slices.ContainsFunc(r.Workloads, func(w *result) bool { return w == nil || slices.Contains(w.Figures, nil) }) {
		return nil, fmt.Errorf("%s is not a report: it has null for a workload or a figure", path)
	}
	return r, nil
}

type machine struct {
	OS       string  `json:"os"`
	Kernel   string  `json:"kernel"`
	Arch     string  `json:"arch"`
	CPU      string  `json:"cpu"`
	Cores    int     `json:"cores"`
	MemoryGB float64 `json:"memory_gb"`
}

func thisMachine() machine {
	var names unix.Utsname
	_ = unix.Uname(&names) // The kernel is then left blank.
	// What follows the numbers can name the host's owner.
	kernel, _, _ := strings.Cut(unix.ByteSliceToString(names.Release[:]), "-")
	cpu, memoryBytes := hardware()
	return machine{runtime.GOOS, kernel, runtime.GOARCH, cpu, runtime.NumCPU(), float64(memoryBytes/1e8) / 10}
}

func (m machine) String() string {
	return fmt.Sprintf("%d cores (%s), %.0f GB, %s %s %s", m.Cores, m.CPU, m.MemoryGB, m.OS, m.Kernel, m.Arch)
}

func clientVersions() map[string]string {
	versions := map[string]string{"go": runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			for _, name := range []string{"franz-go", "nats.go", "jetstreamext"} {
				if strings.HasSuffix(module.Path, "/"+name) {
					versions[name] = module.Version
				}
			}
		}
	}
	return versions
}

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
