package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"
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
