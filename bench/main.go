// Bench measures Millpond against the limits of the machine it runs on.
//
// Every round runs each scenario once, so that a noisy spell hits them all
// alike, and the report gives the median of the rounds.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A scenario is one thing to measure. To add one, write its run function and list it below.
type scenario struct {
	name  string
	about string
	// baseline, if set, names the scenario whose throughput this one's is divided by.
	baseline string
	run      func(ctx context.Context, duration time.Duration) ([]figure, error)
}

var scenarios = []scenario{
	{
		name:  "disk",
		about: "three files, 1 MiB append + fdatasync, total / 3",
		run:   measureDisk,
	},
	{
		name:     "produce",
		about:    "1 KiB incompressible records, 6 partitions, 3 replicas, acks=all",
		baseline: "disk",
		run:      clientBench{command: "produce", partitions: 6, recordBytes: 1024}.run,
	},
}

func main() {
	rounds := flag.Int("rounds", 3, "how often to run each scenario")
	duration := flag.Duration("duration", 10*time.Second, "how long each run lasts")
	dir := flag.String("dir", os.TempDir(), "a directory on the disk to measure")
	names := flag.String("run", "", "the scenarios to run, separated by commas (default: all)")
	flag.Parse()
	chosen, err := choose(*names)
	if err == nil && (*rounds < 1 || *duration <= 0 || flag.NArg() > 0) {
		err = errors.New("-rounds and -duration must be positive, and there are no arguments")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := run(chosen, *rounds, *duration, *dir); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// choose returns the named scenarios and their baselines.
func choose(names string) ([]scenario, error) {
	if names == "" {
		return scenarios, nil
	}
	wanted := make(map[string]bool)
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			var known []string
			for _, s := range scenarios {
				known = append(known, s.name)
			}
			return nil, fmt.Errorf("unknown scenario %q; the scenarios are %s", name, strings.Join(known, ", "))
		}
		wanted[name], wanted[scenarios[i].baseline] = true, true
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !wanted[s.name] }), nil
}

func run(chosen []scenario, rounds int, duration time.Duration, dir string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The harness keeps everything under TMPDIR, and deletes it however we end.
	if err := os.Setenv("TMPDIR", dir); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d cores, %s; data in %s; %d rounds of %v\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), dir, rounds, duration)

	results := make(results)
	for round := 1; round <= rounds; round++ {
		for _, s := range chosen {
			flushDisks()
			figures, err := s.run(ctx, duration)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Fprintf(os.Stderr, "round %d: %s: %.1f %s\n", round, s.name, figures[0].value, figures[0].name)
			results[s.name] = append(results[s.name], figures...)
		}
	}
	return results.print(os.Stdout, chosen)
}
