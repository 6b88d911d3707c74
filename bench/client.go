package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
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
}

func (b clientBench) run(ctx context.Context, duration time.Duration) (_ []figure, err error) {
	cli, err := cluster.Build("./cmd/client")
	if err != nil {
		return nil, err
	}
	if _, err := cluster.Build("./cmd/broker"); err != nil { // Before the clock below starts.
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, duration+2*time.Minute)
	defer cancel()
	var brokers []*exec.Cmd
	c, err := cluster.Start(ctx, cluster.Config{
		Brokers:   replicas,
		NoProxies: true,
		Prepare:   func(_ int, cmd *exec.Cmd) { brokers = append(brokers, cmd) },
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			fmt.Fprint(os.Stderr, c.LogTails())
		}
		err = errors.Join(err, c.Close())
	}()

	create := &millpondv1.CreateTopicRequest{Name: topic, Partitions: b.partitions, ReplicationFactor: replicas}
	if _, err := c.API(1).CreateTopic(ctx, create); err != nil {
		return nil, err
	}
	if err := c.WaitHealthy(ctx); err != nil {
		return nil, err
	}
	client := exec.Command(cli, append([]string{
		"-b", strings.Join(c.Addrs(), ","), "--json", "bench", b.command, topic,
		"--size", fmt.Sprint(b.recordBytes), "--duration", duration.String(),
	}, b.flags...)...)
	figures, err := runClient(ctx, client)
	if err != nil {
		return nil, err
	}
	records, err := countRecords(ctx, c)
	if err != nil {
		return nil, err
	}
	c.Kill(c.IDs()...) // The kernel reports what a process used once it has ended.
	return append(figures, usage(client, brokers, float64(records)*float64(b.recordBytes)/1e9)...), nil
}

func runClient(ctx context.Context, cmd *exec.Cmd) ([]figure, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := cluster.StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	if err := p.Wait(ctx); err != nil {
		return nil, fmt.Errorf("client bench: %w\n%s", err, stderr.String())
	}
	var result struct {
		RecordsPerSecond float64 `json:"records_per_s"`
		MBPerSecond      float64 `json:"mb_per_s"`
		P50Millis        float64 `json:"p50_ms"`
		P99Millis        float64 `json:"p99_ms"`
	}
	if err := json.Unmarshal(stdout.Bytes(), &result); err != nil {
		return nil, fmt.Errorf("client bench printed %q: %w", stdout.String(), err)
	}
	return []figure{
		{throughput, result.MBPerSecond},
		{"records/s", result.RecordsPerSecond},
		{"p50 ms", result.P50Millis},
		{"p99 ms", result.P99Millis},
	}, nil
}

// countRecords asks the log, because the client's rates need not cover all that it sent.
func countRecords(ctx context.Context, c *cluster.Cluster) (int64, error) {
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
