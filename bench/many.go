package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	manyTopic      = "many"
	manyPartitions = 1000

	createTime   = "s to create, until all are in sync"
	idleCPU      = "% of a core per broker, idle"
	idleMemory   = "MB resident per broker, idle"
	writeAllTime = "ms to write to every partition, "
)

// crowd is three brokers with one topic of many partitions.
type crowd struct {
	*cluster.Cluster
	bed        *testbed
	partitions int32
	client     *client.Client
	producer   *client.Producer
}

func withCrowd(ctx context.Context, o options, partitions int, config cluster.Config, use func(crowd) error) error {
	start := func(ctx context.Context, o options) (*testbed, error) { return startBrokers(ctx, o, config) }
	return onNewCluster(ctx, system{start: start}, o, func(bed *testbed) (err error) {
		bed.profiler.name = fmt.Sprintf("%s.%d-partitions", millpond, partitions)
		c := crowd{Cluster: bed.brokers, bed: bed, partitions: int32(partitions)}
		if c.client, err = client.New(client.Config{Brokers: c.Addrs(), Timeout: capacityLimit}); err != nil {
			return err
		}
		defer c.client.Close()
		if c.producer, err = c.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition}); err != nil {
			return err
		}
		return cmp.Or(use(c), c.producer.Close(ctx))
	})
}

// measureMany creates the partitions with few file descriptors, leaves them idle for
// duration, and then fails one broker in each of three ways.
func measureMany(ctx context.Context, duration time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, duration+5*time.Minute)
	defer cancel()
	config := cluster.Config{Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)
	}}
	err = withCrowd(ctx, o, manyPartitions, config, func(c crowd) error {
		created, err := c.create(ctx)
		if err != nil {
			return err
		}
		idle, err := c.idle(ctx, duration)
		if err != nil {
			return err
		}
		faults, err := c.faults(ctx)
		figures = slices.Concat([]figure{created}, idle, faults)
		return err
	})
	return figures, err
}

func (c crowd) create(ctx context.Context) (figure, error) {
	spent, err := c.bed.meter("create", func() error {
		if _, err := c.client.CreateTopic(ctx, client.TopicSpec{Name: manyTopic, Partitions: c.partitions}); err != nil {
			return fmt.Errorf("create the topic: %w", err)
		}
		return c.WaitHealthy(ctx)
	})
	return figure{createTime, spent.elapsed.Seconds()}, err
}

// idle reports the worst broker.
func (c crowd) idle(ctx context.Context, duration time.Duration) ([]figure, error) {
	before := map[int]time.Duration{}
	for _, id := range c.IDs() {
		used, err := processUsage(c.Pid(id))
		if err != nil {
			return nil, err
		}
		before[id] = used.cpu
	}
	if err := c.bed.profiler.during("idle", func() error { return sleep(ctx, duration) }); err != nil {
		return nil, err
	}
	var percent, megabytes float64
	for _, id := range c.IDs() {
		used, err := processUsage(c.Pid(id))
		if err != nil {
			return nil, err
		}
		percent = max(percent, 100*float64(used.cpu-before[id])/float64(duration))
		megabytes = max(megabytes, float64(used.residentBytes)/1e6)
	}
	return []figure{{idleCPU, percent}, {idleMemory, megabytes}}, nil
}

// faults times a write to every partition: with no fault, and from the moment of each.
func (c crowd) faults(ctx context.Context) (figures []figure, err error) {
	for _, fault := range []struct {
		name    string
		inflict func()
		heal    func() error
	}{
		{"no fault", func() {}, func() error { return nil }},
		{"SIGKILL", func() { c.Kill(1) }, func() error { return c.Restart(ctx, 1) }},
		{"a pause", func() { c.Pause(2) }, func() error { c.Resume(2); return nil }},
		{"a cut", func() { c.Isolate(3) }, func() error { c.HealAll(); return nil }},
	} {
		if err := c.awaitBalance(ctx); err != nil {
			return nil, err
		}
		began := time.Now()
		fault.inflict()
		if err := c.writeToAll(ctx); err != nil {
			return nil, fmt.Errorf("after %s: %w", fault.name, err)
		}
		figures = append(figures, figure{writeAllTime + fault.name, float64(time.Since(began).Milliseconds())})
		if err := fault.heal(); err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// awaitBalance makes sure that the next victim leads its share, and that the producer knows it.
func (c crowd) awaitBalance(ctx context.Context) error {
	for {
		if err := c.WaitHealthy(ctx); err != nil {
			return err
		}
		topics, err := c.client.ListTopics(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(topics[0].Partitions, func(p client.Partition) bool { return p.Leader != p.Replicas[0] }) {
			return c.writeToAll(ctx)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (c crowd) writeToAll(ctx context.Context) error {
	for partition := range c.partitions {
		if _, err := c.producer.Enqueue(ctx, client.Record{Topic: manyTopic, Partition: partition, Value: []byte("x")}); err != nil {
			return err
		}
	}
	return c.producer.Flush(ctx)
}
