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
	readRate         = "read MB/s" // A second read, of data that fits in memory.
	coldReadRate     = "read MB/s, cache emptied"
	recordRate       = "records/s"
	medianLatency    = "p50 ms"
	tailLatency      = "p99 ms"
	brokersCPU       = "CPU s/GB, all brokers"
	brokersCores     = "cores, all brokers"
	compiling        = "% of the brokers' CPU spent compiling"
	clientCPU        = "CPU s/GB, client"
	peakMemory       = "MB peak RSS, largest broker"
	resumeTime       = "ms until writes resume"

	// These go before the names of the costs of a read.
	readPhase, coldReadPhase = "read ", "cold read "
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
	CutShort    bool              `json:"cut_short,omitempty"`
	FloodGB     float64           `json:"flood_limit_gb,omitempty"`
	WarmSeconds float64           `json:"warm_limit_seconds"`
	Workloads   []*result         `json:"workloads"`
	Targets     []verdict         `json:"targets"`
}

// A result holds one workload's figures, for every system.
type result struct {
	Name     string    `json:"name"`
	About    string    `json:"about"`
	Seconds  float64   `json:"seconds,omitempty"`
	Figures  []*series `json:"figures"`
	Failures []failure `json:"failures,omitempty"`
}

// A failure is a run that did not finish.
type failure struct {
	System string `json:"system"`
	Reason string `json:"reason"`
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
		Versions: clientVersions(), CutShort: true, FloodGB: p.floodGB, WarmSeconds: p.warm.Seconds(),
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
		s.add(f.value)
	}
}

func (s *series) add(value float64) {
	s.Values = append(s.Values, value)
	s.Median, s.Min, s.Max = median(s.Values), slices.Min(s.Values), slices.Max(s.Values)
}

// addFailure keeps the error's first line. The others can hold whole logs.
func (r *report) addFailure(workload, system string, err error) {
	reason, _, _ := strings.Cut(err.Error(), "\n")
	w := r.result(workload)
	w.Failures = append(w.Failures, failure{system, reason})
}

// failures describes each run that did not finish.
func (r *report) failures() (all []string) {
	for _, w := range r.Workloads {
		for _, f := range w.Failures {
			all = append(all, fmt.Sprintf("%s did not finish %s: %s", f.System, w.Name, f.Reason))
		}
	}
	return all
}

func (r *report) failed(from source) bool {
	w := r.result(from.workload)
	return w != nil && slices.ContainsFunc(w.Failures, func(f failure) bool { return f.System == from.system })
}

func (r *report) result(workload string) *result {
	for _, w := range r.Workloads {
		if w.Name == workload {
			return w
		}
	}
	return nil
}

// worstWorkload stands for whichever workload of the comparison, with the usual partitions, has the highest median.
const worstWorkload = "worst"

// series returns nil for what was not measured.
func (r *report) series(workload, system, name string) (found *series) {
	if workload == worstWorkload {
		for _, w := range workloads {
			if s := r.series(w.name, system, name); w.suite == compareSuite && !w.wide && !w.kills && s != nil && (found == nil || s.Median > found.Median) {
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

// save judges the targets, and writes the report to path, if there is one.
func (r *report) save(path string) error {
	r.Targets = evaluate(r)
	if path == "" {
		return nil
	}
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
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, r.markdown())
	return err
}

// markdown gives the targets as a table for docs/performance.md, and then the runs that did not finish.
func (r *report) markdown() string {
	var text strings.Builder
	if len(r.Targets) > 0 {
		text.WriteString("\n| Work | Millpond | Compared with | Ratio | Target |\n|---|---|---|---|---|\n")
	}
	for i, v := range r.Targets {
		cells := v.cells()
		if i > 0 && v.Work == r.Targets[i-1].Work {
			cells[0] = ""
		}
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	for _, failure := range r.failures() {
		fmt.Fprintf(&text, "\n%s.\n", failure)
	}
	return text.String()
}

func (v verdict) cells() []string {
	own, other, ratio, target := number(v.Own), "", "", v.Target
	switch {
	case v.Unfinished != "":
		own, other = "", v.Against
		ratio = v.Unfinished + " did not finish"
	case v.Against != "":
		other, ratio = v.Against+", "+number(v.Other), number(v.Value)
	}
	if v.CreditPercent > 0 {
		other += fmt.Sprintf(" with a credit of %.0f%%", v.CreditPercent)
	}
	if v.Outcome == missed {
		target += ", **missed**"
	}
	return []string{v.Work, own, other, ratio, target}
}

func (r *report) method() string {
	method := fmt.Sprintf("medians of %d rounds", r.Rounds)
	if r.Rounds == 1 {
		method = "1 round"
	}
	if r.CutShort {
		method += ", cut short"
	}
	return method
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
