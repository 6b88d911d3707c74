package main

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/client"
)

// A workload is one thing to measure. To add one, write its function and list it below.
type workload struct {
	name, suite, about string
	// baseline, if set, names a workload that this one's targets need. The two run for equally long.
	baseline string
	duration time.Duration // Zero if the workload takes as long as it takes.

	// Either run uses the cluster that a round starts for each system, or alone starts what it needs.
	run   runFunc
	alone func(context.Context, time.Duration, options) ([]figure, error)
	// millpondOnly spares the other systems a workload of the compare suite that has no target for them.
	millpondOnly bool
	// once keeps a long workload, which repeats its own measurements, to the last round.
	once bool
}

// A runFunc returns at least one figure, the headline first.
type runFunc func(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error)

const (
	compareSuite = "compare"  // Runs on every system.
	featureSuite = "features" // Runs on Millpond.
	backupSuite  = "backup"   // Runs on Millpond.
	diskWorkload = "disk"     // Runs in every round.
)

// These keep three rounds of the default workloads to about half an hour.
const (
	bulkRun    = 4 * time.Second
	longRun    = 10 * time.Second
	latencyRun = 3 * time.Second
	featureRun = 2 * time.Second
)

var workloads = []workload{
	{name: diskWorkload, about: "three files, 1 MiB append + fdatasync, total / 3", duration: bulkRun, alone: measureDisk},
	{
		name: "produce", suite: compareSuite, about: "1 KiB records to 6 partitions, then a catch-up read of them",
		duration: longRun, run: bulk(usualPartitions, usualRecordBytes),
	},
	{
		name: "produce-100b", suite: compareSuite, about: "as produce, with 100 B records",
		duration: bulkRun, run: bulk(usualPartitions, smallRecordBytes),
	},
	{
		name: "produce-1p", suite: compareSuite, about: "as produce, with 1 partition", baseline: "produce",
		duration: longRun, run: bulk(1, usualRecordBytes), millpondOnly: true,
	},
	{
		name: "produce-100p", suite: compareSuite, about: "as produce, with 100 partitions", baseline: "produce",
		duration: longRun, run: bulk(100, usualRecordBytes), millpondOnly: true,
	},
	{
		name: "latency", suite: compareSuite, about: "one 1 KiB record at a time, over 6 partitions, to the acknowledgement",
		duration: latencyRun, run: measureOneAtATime,
	},
	{
		name: "end-to-end", suite: compareSuite, about: "10,000 records of 1 KiB a second, 6 partitions, from the intended send time to the consumer",
		duration: 2 * latencyRun, run: measureEndToEnd,
	},

	cliProduce("produce-acks-all", "", "--acks", "all"),
	cliProduce("produce-acks-leader", "produce-acks-all", "--acks", "leader"),
	cliProduce("produce-acks-none", "produce-acks-all", "--acks", "none"),
	cliProduce("txn", "produce-acks-all", "--txn-interval", "100ms"),
	cliLatency("all", ""),
	cliLatency("leader", "latency-acks-all"),
	cliLatency("none", "latency-acks-all"),
	{
		name: "rebalance", suite: featureSuite, about: "a third member joins and leaves a group that reads 12 busy partitions",
		duration: featureRun, run: measureRebalance,
	},
	processing("at-least-once", "", client.AtLeastOnce),
	processing("at-most-once", "process-at-least-once", client.AtMostOnce),
	processing("exactly-once", "process-at-least-once", client.ExactlyOnce),

	{name: "failover", suite: compareSuite, about: "from SIGKILL of a partition's leader to the next acknowledgement", run: measureFailover},
	{
		name: "many", suite: featureSuite, about: "1,000 partitions, under ulimit -n 1024",
		duration: 10 * time.Second, alone: measureMany,
	},
	{
		name: "scale", about: "five restarts of all brokers after SIGKILL, each with a cold page cache and followed by seeks, at two sizes",
		alone: measureScale, once: true,
	},

	{
		name: "backup-follow", suite: backupSuite, about: "client backup run --follow, to a directory, at a third of the peak load of 1 KiB records, 6 partitions",
		duration: 2 * longRun, alone: measureFollow,
	},
	{
		name: "backup-restore", suite: backupSuite, about: "client backup run, then client backup restore into a new cluster with a cold page cache, at two sizes",
		alone: measureRestore,
	},
}

func cliProduce(name, baseline, flag, value string) workload {
	return workload{
		name: name, suite: featureSuite, about: "client bench produce " + flag + " " + value + ", 1 KiB records, 6 partitions",
		baseline: baseline, duration: bulkRun, run: cliBench{"produce", usualPartitions, flag, value}.run,
	}
}

func cliLatency(acks, baseline string) workload {
	return workload{
		name: "latency-acks-" + acks, suite: featureSuite, about: "client bench latency --acks " + acks + ", 1 KiB records, 1 partition",
		baseline: baseline, duration: featureRun, run: cliBench{"latency", 1, "--acks", acks}.run,
	}
}

func processing(name, baseline string, g client.Guarantee) workload {
	return workload{
		name: "process-" + name, suite: featureSuite, about: "one member consumes, transforms and produces a backlog of 1 KiB records, 6 partitions",
		baseline: baseline, duration: featureRun, run: processor{g}.measure,
	}
}
