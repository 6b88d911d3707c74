package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

// cli returns a command of Millpond's CLI on the cluster.
func (bed *testbed) cli(args ...string) *exec.Cmd {
	return exec.Command(bed.cliPath, append([]string{"-b", strings.Join(bed.brokers.Addrs(), ",")}, args...)...)
}

// A cliBench runs one of the CLI's bench commands, with one flag added.
type cliBench struct {
	command     string
	partitions  int
	flag, value string
}

type cliResult struct {
	Records          int64   `json:"records"`
	Transactions     int64   `json:"transactions"`
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_s"`
	MBPerSecond      float64 `json:"mb_per_s"`
	P50Millis        float64 `json:"p50_ms"`
	P99Millis        float64 `json:"p99_ms"`
}

func (b cliBench) run(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
	t, err := bed.newTopic(ctx, b.partitions, usualRecordBytes)
	if err != nil {
		return nil, err
	}
	cmd := bed.cli("--json", "bench", b.command, t.name,
		"--size", fmt.Sprint(t.recordBytes), "--duration", duration.String(), b.flag, b.value)
	var printed string
	spent, err := bed.meter("write", func() (err error) {
		printed, err = output(ctx, cmd)
		return err
	})
	if err != nil {
		return nil, err
	}
	spent.clientCPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	var r cliResult
	if err := json.Unmarshal([]byte(printed), &r); err != nil {
		return nil, fmt.Errorf("client bench printed %q: %w", printed, err)
	}
	latency := []figure{{medianLatency, r.P50Millis}, {tailLatency, r.P99Millis}}
	if b.command == "latency" {
		return append(latency, figure{recordRate, r.RecordsPerSecond}), nil
	}

	stored, err := bed.count(ctx, t) // The client's rates need not cover all that it sent.
	if err != nil {
		return nil, err
	}
	rates := []figure{{throughput, r.MBPerSecond}, {recordRate, r.RecordsPerSecond}}
	if r.Transactions > 0 {
		rates = append(rates, figure{"ms between commits", 1000 * r.Seconds / float64(r.Transactions)})
	}
	if b.flag == "--acks" && b.value != "all" {
		rates = append(rates, figure{"% of them on a majority when the client ended", 100 * float64(stored) / float64(r.Records)})
	} else if stored < r.Records {
		return nil, fmt.Errorf("%d records were acknowledged, but %d are stored", r.Records, stored)
	}
	return slices.Concat(rates, latency, spent.perGB("", t.megabytes(stored))), nil
}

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
