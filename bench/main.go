// Bench measures Millpond, Apache Kafka and NATS JetStream side by side, and
// against the limit of the disk that they share.
//
// Every round starts each system in turn and runs the workloads on it, so that a
// noisy spell hits them all alike. The report gives the median of the rounds.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// options is the command line.
type options struct {
	systems, workloads string
	rounds             int
	duration, warm     time.Duration
	storedGB, backupGB float64
	dir, profileDir    string
	from, json, chart  string
}

func main() {
	var o options
	flag.StringVar(&o.systems, "systems", "*", "the systems to run, by name or pattern, separated by commas: "+systemNames())
	flag.StringVar(&o.workloads, "run", compareSuite+",scale", "the workloads to run, by name, suite or pattern, separated by commas: "+workloadNames())
	flag.IntVar(&o.rounds, "rounds", 3, "how often to run each workload")
	flag.DurationVar(&o.duration, "duration", 0, "how long each run lasts (default: each workload's own, a few seconds)")
	flag.DurationVar(&o.warm, "warm", 100*time.Second, "the longest that a new cluster is loaded before it is measured; only a JVM needs that long")
	flag.Float64Var(&o.storedGB, "stored", 10, "the GB that the scale workload ends with; it needs three times as much disk")
	flag.Float64Var(&o.backupGB, "backed-up", 1, "the GB that the backup-restore workload copies; it needs four times as much disk")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "a directory on the disk to measure")
	flag.StringVar(&o.profileDir, "profile", "", "write CPU and allocation profiles of Millpond's brokers and of the load to this directory")
	flag.StringVar(&o.json, "json", "", "write the report to this file, as JSON")
	flag.StringVar(&o.chart, "chart", "", "draw the report in this file, as SVG")
	flag.StringVar(&o.from, "from", "", "take the figures from this JSON file, and run nothing")
	flag.Parse()

	p, err := newPlan(o)
	if err == nil && flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := run(p); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(p plan) error {
	if p.from != "" {
		r, err := loadReport(p.from)
		if err != nil {
			return err
		}
		return publish(r, p.options)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The harness keeps everything under TMPDIR, and deletes it however we end.
	if err := os.Setenv("TMPDIR", p.dir); err != nil {
		return err
	}
	r := newReport(p)
	if err := p.measure(ctx, r); err != nil {
		// What was measured can help to find the cause, but no file passes it off as a whole run.
		return errors.Join(err, r.print(os.Stderr))
	}
	return publish(r, p.options)
}

func publish(r *report, o options) error {
	r.Targets = evaluate(r)
	err := r.print(os.Stdout)
	if o.json != "" {
		err = errors.Join(err, r.save(o.json))
	}
	if o.chart != "" {
		err = errors.Join(err, saveChart(r, o.chart))
	}
	return err
}
