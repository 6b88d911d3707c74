package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A target bounds the median of one of Millpond's figures, or its ratio to another.
type target struct {
	work  string // With the figure's unit.
	of    source
	over  yardstick // Zero if the bound is on the figure itself.
	bound bound
}

type source struct{ workload, system, figure string }

// A yardstick is a figure to divide by.
type yardstick struct {
	title string
	source
}

// A bound is a comparison with a limit. The zero value only reports.
type bound struct {
	relation string
	limit    float64
}

const (
	atLeast = "≥"
	atMost  = "≤"
	below   = "<"
)

// A verdict is a target and what was measured for it.
type verdict struct {
	Work    string  `json:"work"`
	Own     float64 `json:"millpond"`
	Against string  `json:"against,omitempty"`
	// Other includes the credit for a JVM's compiling.
	Other         float64 `json:"other,omitempty"`
	CreditPercent float64 `json:"credit_percent,omitempty"`
	// Value is what the bound is on: Own, or its ratio to Other.
	Value   float64 `json:"value"`
	Target  string  `json:"target,omitempty"`
	Outcome string  `json:"outcome,omitempty"`
	// Unfinished names the system whose failure leaves the target without figures.
	Unfinished string `json:"unfinished,omitempty"`
}

const (
	met    = "met"
	missed = "missed"
)

var (
	diskLimit = yardstick{"The disk limit", source{diskWorkload, diskSystem, throughput}}

	yardstickTitles = map[string]string{
		millpond: "Itself without TLS", release: releaseVersion, releaseKafka: releaseVersion,
		kafkaSync: "Syncing Kafka", kafkaDefault: "Default Kafka", jetSync: "Syncing JetStream", jetDefault: "Default JetStream",
	}
)

const (
	produceWork  = "Produce, MB/s"
	latencyWork  = "One record at a time, p50 in ms"
	failoverWork = "Writes resume after a leader's SIGKILL, ms"
	memoryWork   = "Peak memory of a broker, 6 partitions, MB"
)

// targets also decides which systems run a workload, unless the command line names them.
var targets = append([]target{
	versus(produceWork, ours("produce", throughput), release, bound{atLeast, 2}),
	{produceWork, ours("produce", throughput), diskLimit, bound{atLeast, 0.5}},
	versus(produceWork, ours("produce", acknowledgedRate), kafkaDefault, bound{atLeast, 2}),
	versus(produceWork, ours("produce", throughput), kafkaSync, bound{}),
	versus(produceWork, ours("produce", acknowledgedRate), jetDefault, bound{}),
	versus(produceWork, ours("produce", throughput), jetSync, bound{}),
	versus("Produce by Kafka's protocol, MB/s", byKafka("produce", acknowledgedRate), kafkaDefault, bound{}),
	width("Produce, 100 partitions, MB/s", "produce-100p", 0.8),
	width("Produce, 1,000 partitions, MB/s", "produce-1000p", 0.6),
	versus("Produce, 100 B, MB/s", ours("produce-100b", throughput), release, bound{atLeast, 1.5}),

	versus("Catch-up read, cached, MB/s", ours("produce", readRate), kafkaDefault, bound{atLeast, 1}),
	versus("Catch-up read, cached, by Kafka's protocol, MB/s", byKafka("produce", readRate), kafkaDefault, bound{atLeast, 1}),
	versus("Catch-up read, cold, MB/s", ours("produce", coldReadRate), kafkaDefault, bound{atLeast, 1}),
	versus("Catch-up read, cold, by Kafka's protocol, MB/s", byKafka("produce", coldReadRate), kafkaDefault, bound{atLeast, 1}),

	versus(latencyWork, ours("latency", medianLatency), release, bound{atMost, 0.7}),
	versus(latencyWork, ours("latency", medianLatency), jetDefault, bound{atMost, 1.1}),
	versus(latencyWork, ours("latency", medianLatency), jetSync, bound{}),
	versus(latencyWork, ours("latency", medianLatency), kafkaDefault, bound{}),
	versus(latencyWork, ours("latency", medianLatency), kafkaSync, bound{}),
	versus("10,000 records/s to a consumer, p99 in ms", ours("end-to-end", tailLatency), release, bound{atMost, 0.5}),
	versus("10,000 records/s to a consumer, p99 in ms", ours("end-to-end", tailLatency), kafkaDefault, bound{}),
	versus("10,000 records/s by Kafka's protocol, p99 in ms", byKafka("end-to-end", tailLatency), releaseKafka, bound{atMost, 0.5}),
	versus("10,000 records/s over 500 partitions, p99 in ms", ours("end-to-end-500p", tailLatency), kafkaDefault, bound{atMost, 0.15}),
	versus("10,000 records/s over 500 partitions by Kafka's protocol, p99 in ms", byKafka("end-to-end-500p", tailLatency), kafkaDefault, bound{atMost, 0.15}),
	versus("Brokers' CPU at 1,000 records/s, cores", ours("trickle", brokersCores), release, bound{atMost, 0.5}),

	versus("With TLS: produce, MB/s", source{"produce", millpondTLS, throughput}, millpond, bound{}),
	versus("With TLS: catch-up read, cached, MB/s", source{"produce", millpondTLS, readRate}, millpond, bound{}),
	versus("With TLS: one record at a time, p50 in ms", source{"latency", millpondTLS, medianLatency}, millpond, bound{}),

	ceiling("10,000 partitions: created, s", crowded(createTime), 60),
	ceiling("10,000 partitions: idle, % of a core", crowded(idleCPU), 3),
	ceiling("10,000 partitions: idle, MB a broker", crowded(idleMemory), 400),
	ceiling("10,000 partitions: all written after a SIGKILL, ms", crowded(writeAllTime+"SIGKILL"), 3000),
	{"Creating the 5,000th topic, ms", ours("topics", lastTopics(targetTopics)), yardstick{"The first", ours("topics", firstTopics)}, bound{atMost, 1.5}},

	ceiling(memoryWork, ours(worstWorkload, peakMemory), 256),
	versus(memoryWork, ours(worstWorkload, peakMemory), kafkaDefault, bound{}),
	ceiling("Peak memory by Kafka's protocol, MB", byKafka(worstWorkload, peakMemory), 256),
	ceiling("Peak memory with TLS, MB", source{worstWorkload, millpondTLS, peakMemory}, 256),
	ceiling(failoverWork, ours("failover", resumeTime), 1000),
	versus(failoverWork, ours("failover", resumeTime), kafkaDefault, bound{below, 1}),
	versus(failoverWork, ours("failover", resumeTime), jetDefault, bound{below, 1}),

	growth(restartTime), growth(offsetSeekTime), growth(timeSeekTime), growth(restartMemory), growth(loadMemory),

	width("Produce, 1 partition, MB/s", "produce-1p", 0.7),
	relative("txn", "produce-acks-all", throughput, bound{atLeast, 0.85}),
	relative("produce-acks-leader", "produce-acks-all", throughput, bound{}),
	relative("produce-acks-none", "produce-acks-all", throughput, bound{}),
	relative("latency-acks-leader", "latency-acks-all", medianLatency, bound{}),
	relative("latency-acks-none", "latency-acks-all", medianLatency, bound{}),
	relative("process-at-most-once", "process-at-least-once", recordRate, bound{}),
	relative("process-exactly-once", "process-at-least-once", recordRate, bound{}),
	within("rebalance", joinTime, 1000), within("rebalance", leaveTime, 1000),
	within("many", createTime, 20), within("many", idleCPU, 3), within("many", idleMemory, 300),
	within("many", writeAllTime+"SIGKILL", 1000), within("many", writeAllTime+"a pause", 3000), within("many", writeAllTime+"a cut", 3000),

	within("backup-follow", worstLag, 5),
	// The lag says nothing unless the load was the third that was offered.
	{"Load under a following backup, MB/s", ours("backup-follow", loadRate), yardstick{"The peak", ours("backup-follow", peakRate)}, bound{atLeast, 0.32}},
	{"Restore, MB/s", ours("backup-restore", restoreRate+atFull), diskLimit, bound{atLeast, 0.5}},
	backupGrowth(backupMemory), backupGrowth(restoreMemory), backupGrowth(importMemory),
}, tierTargets...)

func ours(workload, figure string) source    { return source{workload, millpond, figure} }
func byKafka(workload, figure string) source { return source{workload, millpondKafka, figure} }
func crowded(figure string) source           { return ours("partitions", ofPartitions(figure, targetPartitions)) }

// versus divides by the same figure of another system.
func versus(work string, of source, system string, b bound) target {
	return target{work, of, yardstick{yardstickTitles[system], source{of.workload, system, of.figure}}, b}
}

func width(work, workload string, least float64) target {
	return target{work, ours(workload, throughput), yardstick{"Itself with 6", ours("produce", throughput)}, bound{atLeast, least}}
}

func relative(workload, baseline, figure string, b bound) target {
	return target{workload + ", " + figure, ours(workload, figure), yardstick{baseline, ours(baseline, figure)}, b}
}

func growth(figure string) target {
	return target{figure + atLarge, ours("scale", figure+atLarge), yardstick{"A tenth of the data", ours("scale", figure+atSmall)}, bound{atMost, 1.5}}
}

func backupGrowth(figure string) target {
	quarter := yardstick{"A quarter of the data", ours("backup-restore", figure+atQuarter)}
	return target{figure, ours("backup-restore", figure+atFull), quarter, bound{atMost, 1.5}}
}

func ceiling(work string, of source, limit float64) target {
	return target{work: work, of: of, bound: bound{atMost, limit}}
}

func within(workload, figure string, limit float64) target {
	return ceiling(workload+", "+figure, ours(workload, figure), limit)
}

// hasTarget says whether any target needs a system to run a workload.
func hasTarget(workload, system string) bool {
	names := func(s source) bool { return s.workload == workload && s.system == system }
	return slices.ContainsFunc(targets, func(t target) bool { return names(t.of) || names(t.over.source) })
}

// evaluate leaves out the targets whose workloads were not run.
func evaluate(r *report) (verdicts []verdict) {
	for _, t := range targets {
		if v, ok := t.judge(r); ok {
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

// judge counts a round that Millpond did not finish as a miss, whatever the others gave.
// A workload that runs once keeps the figures from before its failure.
func (t target) judge(r *report) (_ verdict, ok bool) {
	v := verdict{Work: t.work, Against: t.over.title}
	own := r.series(t.of.workload, t.of.system, t.of.figure)
	other, credit := r.credited(t.over.source)
	lacksOther := v.Against != "" && other == nil
	holds := false
	switch {
	case r.failed(t.of) && (own == nil || !t.of.runsOnce()):
		v.Unfinished = t.of.system
	case own != nil && lacksOther && r.failed(t.over.source):
		v.Unfinished = t.over.system
	case own == nil || lacksOther:
		return v, false
	default:
		v.Own, v.Value = own.Median, own.Median
		if other != nil {
			v.Other, v.CreditPercent = other.Median, credit
			v.Value /= cmp.Or(other.Median, 1e-9) // JSON has no infinity.
		}
		holds = t.bound.holds(v.Value)
	}
	if t.bound == (bound{}) {
		return v, true
	}
	v.Target = fmt.Sprintf("%s %g", t.bound.relation, t.bound.limit)
	if holds {
		v.Outcome = met
	} else if v.Unfinished == "" || v.Unfinished == t.of.system {
		v.Outcome = missed
	}
	return v, true
}

func (b bound) holds(value float64) bool {
	switch b.relation {
	case atLeast:
		return value >= b.limit
	case atMost:
		return value <= b.limit
	}
	return value < b.limit
}

func (s source) isRate() bool {
	return slices.Contains([]string{throughput, acknowledgedRate, readRate, coldReadRate}, s.figure)
}

func (s source) runsOnce() bool {
	return slices.ContainsFunc(workloads, func(w workload) bool { return w.name == s.workload && w.once })
}
