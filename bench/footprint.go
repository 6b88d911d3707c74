package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

// A footprint is what one command took.
type footprint struct {
	elapsed       time.Duration
	peakMegabytes float64
}

// runCLI runs the CLI on the cluster: to its end, or if stop is set, until that is closed.
func (bed *testbed) runCLI(ctx context.Context, stop <-chan struct{}, args ...string) (footprint, error) {
	cmd := bed.cli(args...)
	var printed bytes.Buffer
	cmd.Stdout, cmd.Stderr = &printed, &printed
	began := time.Now()
	p, err := cluster.StartProcess(cmd)
	if err != nil {
		return footprint{}, err
	}
	peakBytes, err := watchMemory(ctx, p, stop)
	if err != nil {
		return footprint{}, fmt.Errorf("client %s: %w\n%s", strings.Join(args, " "), err, &printed)
	}
	return footprint{time.Since(began), float64(peakBytes) / 1e6}, nil
}

// watchMemory returns once the process has exited. It polls, because the peak
// that Linux reports at the exit is never less than that of the parent at the start.
func watchMemory(ctx context.Context, p *cluster.Process, stop <-chan struct{}) (peakBytes int64, err error) {
	ticks := time.Tick(pollInterval)
	for {
		if used, err := processUsage(p.Pid()); err == nil { // It fails while the process exits.
			peakBytes = max(peakBytes, used.peakBytes)
		}
		select {
		case <-ticks:
			continue
		case <-stop:
			err = p.Stop(ctx)
		case <-ctx.Done():
			err = p.Wait(ctx)
		case <-p.Done():
			if err = p.Wait(ctx); err == nil && stop != nil {
				err = errors.New("it ended before it was stopped")
			}
		}
		if err == nil && peakBytes == 0 {
			err = errors.New("its memory could not be read")
		}
		return peakBytes, err
	}
}
