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
	overhead time.Duration // What it usually takes beyond that, on two cores.

	// Either run uses the cluster that a round starts for each system, or alone starts what it needs.
	run   runFunc
	alone func(context.Context, time.Duration, options) ([]figure, error)
	// wide marks one with far more than the usual partitions. A process keeps memory that
	// it has once had, so these come after those whose peak memory has a target.
	wide bool
	// kills marks one that leaves a server down, and so comes last.
	kills bool
	// once keeps a long workload to one round.
	once bool
}

// A runFunc returns at least one figure, the headline first.
type runFunc func(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error)

const (
	compareSuite  = "compare"  // Can run on every system.
	capacitySuite = "capacity" // Runs on Millpond.
	featureSuite  = "features" // Runs on Millpond.
	backupSuite   = "backup"   // Runs on Millpond.
	tierSuite     = "tiers"    // Runs on Millpond, with SeaweedFS.
	diskWorkload  = "disk"
)

// These keep three rounds of the default workloads under twenty minutes.
const (
	diskRun      = 2 * time.Second // For each way of writing.
	produceRun   = 6 * time.Second
	bulkRun      = 4 * time.Second
	latencyRun   = 3 * time.Second
	fixedRateRun = 4 * time.Second
	featureRun   = 2 * time.Second
	idleRun      = 10 * time.Second
	followRun    = 20 * time.Second
)

var workloads = append([]workload{
	{
		name: diskWorkload, suite: compareSuite, about: "three files, synced appends, total / 3, in three ways",
		duration: diskRun, overhead: 2 * diskRun, alone: measureDisk,
	},
	{
		name: "latency", suite: compareSuite, about: "one 1 KiB record at a time, over 6 partitions, to the acknowledgement",
		duration: latencyRun, overhead: time.Second, run: measureOneAtATime,
	},
	{
		name: "trickle", suite: compareSuite, about: "as end-to-end, with 1,000 records a second",
		duration: latencyRun, overhead: time.Second, run: fixedRate(usualPartitions, 1000),
	},
	{
		name: "end-to-end", suite: compareSuite, about: "10,000 records of 1 KiB a second, 6 partitions, from the intended send time to the consumer",
		duration: fixedRateRun, overhead: time.Second, run: fixedRate(usualPartitions, usualRate),
	},
	{
		name: "produce", suite: compareSuite, about: "1 KiB records to 6 partitions, then two catch-up reads of them",
		duration: produceRun, overhead: 4 * time.Second, run: bulk(usualPartitions, usualRecordBytes),
	},
	{
		name: "produce-100b", suite: compareSuite, about: "100 B records to 6 partitions",
		duration: bulkRun, overhead: 3 * time.Second, run: bulk(usualPartitions, smallRecordBytes),
	},

	{
		name: "produce-1p", suite: featureSuite, about: "1 KiB records to 1 partition", baseline: "produce",
		duration: produceRun, overhead: 3 * time.Second, run: bulk(1, usualRecordBytes),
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

	{
		name: "produce-100p", suite: compareSuite, about: "1 KiB records to 100 partitions", baseline: "produce",
		duration: produceRun, overhead: 3 * time.Second, run: bulk(100, usualRecordBytes), wide: true,
	},
	{
		name: "end-to-end-500p", suite: compareSuite, about: "as end-to-end, with 500 partitions",
		duration: fixedRateRun, overhead: 10 * time.Second, run: fixedRate(500, usualRate), wide: true,
	},
	{
		name: "produce-1000p", suite: compareSuite, about: "1 KiB records to 1,000 partitions", baseline: "produce",
		duration: produceRun, overhead: 10 * time.Second, run: bulk(1000, usualRecordBytes), wide: true,
	},
	{
		name: "failover", suite: compareSuite, about: "from SIGKILL of a partition's leader to the next acknowledgement",
		overhead: 5 * time.Second, run: measureFailover, kills: true,
	},

	{
		name: "partitions", suite: capacitySuite, about: "one topic of 10,000 partitions (-partitions), default settings",
		duration: idleRun, overhead: 70 * time.Second, alone: measurePartitions, once: true,
	},
	{
		name: "topics", suite: capacitySuite, about: "5,000 topics (-topics) of one partition, created one after another",
		overhead: 150 * time.Second, alone: measureTopics, once: true,
	},
	{
		name: "many", suite: featureSuite, about: "1,000 partitions, under ulimit -n 1024",
		duration: idleRun, overhead: 20 * time.Second, alone: measureMany,
	},
	{
		name: "scale", about: "five restarts of all brokers after SIGKILL, each with a cold page cache and followed by seeks, at two sizes",
		overhead: 3 * time.Minute, alone: measureScale, once: true,
	},

	{
		name: "backup-follow", suite: backupSuite, about: "client backup run --follow, to a directory, at a third of the peak load of 1 KiB records, 6 partitions",
		duration: followRun, overhead: 15 * time.Second, alone: measureFollow,
	},
	{
		name: "backup-restore", suite: backupSuite, about: "client backup run, then client backup restore into a new cluster with a cold page cache, at two sizes",
		baseline: diskWorkload, overhead: 40 * time.Second, alone: measureRestore,
	},
}, tierWorkloads...)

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
