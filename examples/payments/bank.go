package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// patience bounds each wait for a recovery.
	patience     = time.Minute
	pollInterval = 10 * time.Millisecond
)

var workerNames = []string{"worker-1", "worker-2", "worker-3"}

// A bank is the running processes, and a client to watch them with.
type bank struct {
	brokers *cluster.Cluster
	client  *client.Client
	workers map[string]*cluster.Process // Those that should be alive.
}

func (b *bank) createTopics(ctx context.Context) error {
	for _, name := range []string{transfersTopic, creditsTopic, ledgerTopic} {
		if _, err := b.client.CreateTopic(ctx, client.TopicSpec{Name: name, Partitions: partitions, ReplicationFactor: 3}); err != nil {
			return err
		}
	}
	return nil
}

// startWorkers starts those that are not running, as this program with -worker,
// and waits until each has its share of the partitions.
func (b *bank) startWorkers(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, name := range workerNames {
		if b.workers[name] != nil {
			continue
		}
		cmd := exec.Command(self, "-worker", name, "-brokers", strings.Join(b.brokers.Addrs(), ","))
		cmd.Stderr = os.Stderr
		process, err := cluster.StartProcess(cmd)
		if err != nil {
			return fmt.Errorf("start %s: %w", name, err)
		}
		b.workers[name] = process
	}
	return b.await(ctx, "every worker to have partitions", func(ctx context.Context) error {
		description, err := b.client.DescribeGroup(ctx, group)
		owners := map[string]bool{}
		for _, p := range description.Partitions {
			owners[p.Owner] = true
		}
		if err == nil && (owners[""] || len(owners) != len(workerNames)) {
			err = fmt.Errorf("the group is %+v", description)
		}
		return err
	})
}

func (b *bank) killWorker(name string) {
	b.workers[name].Kill()
	delete(b.workers, name)
}

func (b *bank) stopWorkers() {
	for name := range b.workers {
		b.killWorker(name)
	}
}

// await calls attempt until it succeeds. A worker that exits by itself is a failure.
func (b *bank) await(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var problem error
	for ctx.Err() == nil {
		for name, process := range b.workers {
			select {
			case <-process.Done():
				return fmt.Errorf("%s exited by itself", name)
			default:
			}
		}
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			problem = err
		}
		time.Sleep(pollInterval)
	}
	return fmt.Errorf("waiting for %s: %w", what, errors.Join(context.Cause(ctx), problem))
}

// awaitCaughtUp waits until the workers have committed all that their topics hold now.
func (b *bank) awaitCaughtUp(ctx context.Context) error {
	goals := map[client.TopicPartition]int64{}
	return b.await(ctx, "the workers to catch up", func(ctx context.Context) error {
		description, err := b.client.DescribeGroup(ctx, group)
		for _, p := range description.Partitions {
			key := client.TopicPartition{Topic: p.Topic, Partition: p.Partition}
			if _, known := goals[key]; !known && p.EndOffset >= 0 {
				goals[key] = p.EndOffset
			}
			if goal, known := goals[key]; !known || max(p.Committed, 0) < goal {
				err = fmt.Errorf("one partition is at %+v", p)
			}
		}
		return err
	})
}

// awaitIdle waits until every transfer has been through both steps, and readers can see it.
func (b *bank) awaitIdle(ctx context.Context) error {
	for range 2 { // Catching up with the transfers writes more credits.
		if err := b.awaitCaughtUp(ctx); err != nil {
			return err
		}
	}
	return b.await(ctx, "the last transactions to end", func(ctx context.Context) error {
		busy, err := b.client.ListTransactions(ctx)
		if len(busy) > 0 {
			return fmt.Errorf("there are %+v", busy)
		}
		return err
	})
}
