// Bench measures Millpond, its last release, Apache Kafka and NATS JetStream side
// by side, and against the limit of the disk that they share.
//
// Every round gives each system a turn at its workloads, so that a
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
	floodGB            float64
	storedGB, backupGB float64
	remoteGB           float64
	partitions, topics int
	programs, tools    string
	installOnly        bool
	dir, profileDir    string
	from, json, chart  string
}

func main() {
	var o options
	flag.StringVar(&o.systems, "systems", "", "the systems to run, by name or pattern, separated by commas: "+systemNames()+" (default: for each workload, those that its targets name)")
	flag.StringVar(&o.workloads, "run", compareSuite+","+capacitySuite, "the workloads to run, by name, suite or pattern, separated by commas: "+workloadNames())
	flag.IntVar(&o.rounds, "rounds", 3, "how often to run each workload")
	flag.DurationVar(&o.duration, "duration", 0, "how long each run lasts (default: each workload's own, a few seconds)")
	flag.DurationVar(&o.warm, "warm", 75*time.Second, "the longest that Kafka is loaded before it is first measured")
	flag.Float64Var(&o.floodGB, "flood", 2, "the GB after which a produce run ends early; it needs three times as much disk")
	flag.IntVar(&o.partitions, "partitions", targetPartitions, "how many the partitions workload creates")
	flag.IntVar(&o.topics, "topics", targetTopics, "how many the topics workload creates")
	flag.Float64Var(&o.storedGB, "stored", 10, "the GB that the scale workload ends with; it needs three times as much disk")
	flag.Float64Var(&o.backupGB, "backed-up", 1, "the GB that the backup-restore workload copies; it needs four times as much disk")
	flag.Float64Var(&o.remoteGB, "remote", 5, "the GB that the tier-growth workload ends with in the object store")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "a directory on the disk to measure")
	flag.StringVar(&o.programs, "programs", "", "take Millpond's broker and client from this directory (default: build them)")
	flag.StringVar(&o.tools, "tools", "", "install the other systems in this directory (default: bench/.tools)")
	flag.BoolVar(&o.installOnly, "install", false, "install the systems, say how long the run should take, and run nothing")
	flag.StringVar(&o.profileDir, "profile", "", "write CPU and allocation profiles of Millpond's brokers and of the load to this directory")
	flag.StringVar(&o.json, "json", "", "write the report to this file, as JSON, and keep it up to date during the run")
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
	if err := p.install(ctx, r); err != nil {
		return err
	}
	progress("the run should take about %v", p.expectedDuration())
	if p.installOnly {
		return nil
	}
	err := p.measure(ctx, r)
	if failures := r.failures(); len(failures) > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the runs did not finish", len(failures)))
	}
	return errors.Join(err, publish(r, p.options))
}

func publish(r *report, o options) error {
	err := errors.Join(r.save(o.json), r.print(os.Stdout))
	if o.chart != "" {
		err = errors.Join(err, saveChart(r, o.chart))
	}
	return err
}
