package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

const topic = "bench"

// A clientBench runs one of the CLI's bench commands against three new brokers.
type clientBench struct {
	command     string
	partitions  int32
	recordBytes int
	flags       []string // Added to the command line.
	weakAcks    bool     // The flags let a record count before a majority has it.
}

func (b clientBench) run(ctx context.Context, duration time.Duration) ([]figure, error) {
	cli, err := cluster.Build("./cmd/client")
	if err != nil {
		return nil, err
	}
	return onNewCluster(ctx, duration, b.partitions, []string{topic}, func(ctx context.Context, c testbed) ([]figure, error) {
		client := exec.Command(cli, append([]string{
			"-b", strings.Join(c.Addrs(), ","), "--json", "bench", b.command, topic,
			"--size", fmt.Sprint(b.recordBytes), "--duration", duration.String(),
		}, b.flags...)...)
		r, err := runClient(ctx, client)
		if err != nil {
			return nil, err
		}
		latency := []figure{{medianLatency, r.P50Millis}, {"p99 ms", r.P99Millis}}
		if b.command == "latency" {
			return append(latency, figure{recordRate, r.RecordsPerSecond}), nil
		}
		stored, err := countOffsets(ctx, c.Cluster)
		if err != nil {
			return nil, err
		}
		c.Kill(c.IDs()...) // The kernel reports what a process used once it has ended.
		rates := []figure{{throughput, r.MBPerSecond}, {recordRate, r.RecordsPerSecond}}
		if r.Transactions > 0 {
			rates = append(rates, figure{"ms between commits", 1000 * r.Seconds / float64(r.Transactions)})
		}
		if b.weakAcks {
			rates = append(rates, figure{"% of them on a majority when the client ended", 100 * float64(stored) / float64(r.Records)})
		}
		return slices.Concat(rates, latency, usage(client, c.brokers, float64(stored)*float64(b.recordBytes)/1e9)), nil
	})
}

type clientResult struct {
	Records          int64   `json:"records"`
	Transactions     int64   `json:"transactions"`
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_s"`
	MBPerSecond      float64 `json:"mb_per_s"`
	P50Millis        float64 `json:"p50_ms"`
	P99Millis        float64 `json:"p99_ms"`
}

func runClient(ctx context.Context, cmd *exec.Cmd) (r clientResult, err error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := cluster.StartProcess(cmd)
	if err != nil {
		return r, err
	}
	if err := p.Wait(ctx); err != nil {
		return r, fmt.Errorf("client bench: %w\n%s", err, stderr.String())
	}
	if err := json.Unmarshal(stdout.Bytes(), &r); err != nil {
		return r, fmt.Errorf("client bench printed %q: %w", stdout.String(), err)
	}
	return r, nil
}

// countOffsets asks the log, because the client's rates need not cover all that it sent.
func countOffsets(ctx context.Context, c *cluster.Cluster) (int64, error) {
	offsets, err := c.API(1).ListOffsets(ctx, &millpondv1.ListOffsetsRequest{Topic: topic})
	if err != nil {
		return 0, err
	}
	var records int64
	for _, p := range offsets.GetPartitions() {
		if p.GetError() != nil {
			return 0, fmt.Errorf("partition %d: %s", p.GetPartition(), p.GetError().GetMessage())
		}
		records += p.GetEndOffset()
	}
	return records, nil
}

// usage reports CPU and memory of processes that have ended.
func usage(client *exec.Cmd, brokers []*exec.Cmd, payloadGB float64) []figure {
	cpuPerGB := func(cmd *exec.Cmd) float64 {
		return (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() / payloadGB
	}
	var brokersCPU float64
	var peaks []figure
	for i, cmd := range brokers {
		brokersCPU += cpuPerGB(cmd)
		peakBytes := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss * maxRSSUnitBytes
		peaks = append(peaks, figure{fmt.Sprintf("MB peak RSS, broker %d", i+1), float64(peakBytes) / 1e6})
	}
	return append([]figure{
		{"CPU s/GB, all brokers", brokersCPU},
		{"CPU s/GB, client", cpuPerGB(client)},
	}, peaks...)
}
