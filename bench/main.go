// Bench measures Millpond against the limits of the machine it runs on.
//
// Every round runs each scenario once, so that a noisy spell hits them all
// alike, and the report gives the median of the rounds.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

func main() {
	rounds := flag.Int("rounds", 3, "how often to run each scenario")
	duration := flag.Duration("duration", 0, "how long each run lasts (default: each scenario's own, a few seconds)")
	dir := flag.String("dir", os.TempDir(), "a directory on the disk to measure")
	names := flag.String("run", "", "the scenarios to run, separated by commas, such as txn,latency-* (default: all)")
	flag.Parse()
	chosen, err := choose(*names)
	if err == nil && (*rounds < 1 || *duration < 0 || flag.NArg() > 0) {
		err = errors.New("-rounds and -duration must be positive, and there are no arguments")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	for i := range chosen {
		chosen[i].duration = cmp.Or(*duration, chosen[i].duration)
	}
	if err := run(chosen, *rounds, *dir); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(chosen []scenario, rounds int, dir string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The harness keeps everything under TMPDIR, and deletes it however we end.
	if err := os.Setenv("TMPDIR", dir); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d cores, %s; data in %s; %d rounds\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), dir, rounds)

	results := make(results)
	for round := 1; round <= rounds; round++ {
		for _, s := range chosen {
			flushDisks()
			figures, err := s.run(ctx, s.duration)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Fprintf(os.Stderr, "round %d: %s: %s %s\n", round, s.name, number(figures[0].value), figures[0].name)
			results[s.name] = append(results[s.name], figures...)
		}
	}
	return results.print(os.Stdout, chosen)
}
