package main

import (
	"fmt"
	"slices"
)

// nearDiskLimit is the share of the disk's best at which no produce ratio can be asked to improve.
const nearDiskLimit = 0.9

// A target bounds the median of one of Millpond's figures, or its ratio to the best of some others.
type target struct {
	name  string
	of    source
	over  []source
	bound bound
}

type source struct{ workload, system, figure string }

// A bound is a comparison with a limit. The zero value only reports.
type bound struct {
	relation string
	limit    float64
}

const (
	atLeast = "at least"
	atMost  = "at most"
	below   = "below"
)

// A verdict is a target and what was measured for it.
type verdict struct {
	Name    string  `json:"name"`
	Value   float64 `json:"value"`
	Target  string  `json:"target,omitempty"`
	Outcome string  `json:"outcome,omitempty"`
}

const (
	met            = "met"
	metAtDiskLimit = "met at the disk limit"
	missed         = "missed"
)

var (
	diskLimit = source{diskWorkload, diskSystem, throughput}
	wideLimit = source{diskWorkload, diskSystem, wideThroughput}

	kafkas       = []string{kafkaSync, kafkaDefault}
	jetStreams   = []string{jetSync, jetDefault}
	syncingPeers = []string{kafkaSync, jetSync}
)

var targets = []target{
	{"produce, 1 KiB / disk limit", ours("produce", throughput), []source{diskLimit}, bound{atLeast, 0.8}},
	{"produce, 1 KiB / the disk at its best", ours("produce", throughput), []source{diskLimit, wideLimit}, bound{}},
	versus("produce, 1 KiB / syncing Kafka", "produce", throughput, bound{atLeast, 1.3}, kafkaSync),
	versus("produce, 1 KiB / syncing JetStream", "produce", throughput, bound{atLeast, 5}, jetSync),
	versus("produce, 1 KiB / default JetStream", "produce", acknowledgedRate, bound{atLeast, 1.5}, jetDefault),
	versus("produce, 1 KiB / default Kafka", "produce", acknowledgedRate, bound{}, kafkaDefault),
	versus("produce, 100 B / syncing Kafka", "produce-100b", throughput, bound{atLeast, 1.3}, kafkaSync),
	versus("produce, 100 B / default JetStream", "produce-100b", acknowledgedRate, bound{atLeast, 10}, jetDefault),
	relative("produce-1p", "produce", throughput, bound{atLeast, 0.7}),
	relative("produce-100p", "produce", throughput, bound{atLeast, 0.6}),
	{
		"produce through the Kafka listener / syncing Kafka",
		source{"produce", millpondKafka, throughput}, []source{{"produce", kafkaSync, throughput}}, bound{atLeast, 1.2},
	},
	versus("one record at a time, p50 / best syncing peer", "latency", medianLatency, bound{atMost, 0.7}, syncingPeers...),
	versus("one record at a time, p99 / best syncing peer", "latency", tailLatency, bound{atMost, 0.7}, syncingPeers...),
	versus("producer to consumer, p99 / best syncing peer", "end-to-end", tailLatency, bound{atMost, 0.7}, syncingPeers...),
	versus("catch-up read / best Kafka", "produce", readRate, bound{atLeast, 1}, kafkas...),
	versus("catch-up read / best JetStream", "produce", readRate, bound{atLeast, 4}, jetStreams...),
	versus("catch-up read from disk / best Kafka", "produce", coldReadRate, bound{atLeast, 1}, kafkas...),
	versus("catch-up read from disk / best JetStream", "produce", coldReadRate, bound{atLeast, 4}, jetStreams...),
	{"peak memory per broker with Kafka's client, MB", source{worstWorkload, millpondKafka, peakMemory}, nil, bound{atMost, 256}},
	versus("peak memory per broker, MB", worstWorkload, peakMemory, bound{atMost, 256}),
	versus("peak memory per broker / best Kafka", worstWorkload, peakMemory, bound{atMost, 0.25}, kafkas...),
	versus("writes resume after SIGKILL, ms", "failover", resumeTime, bound{atMost, 1000}),
	versus("writes resume after SIGKILL / best peer", "failover", resumeTime, bound{below, 1}, slices.Concat(kafkas, jetStreams)...),
	growth(restartTime), growth(offsetSeekTime), growth(timeSeekTime), growth(restartMemory), growth(loadMemory),

	relative("txn", "produce-acks-all", throughput, bound{atLeast, 0.85}),
	relative("produce-acks-leader", "produce-acks-all", throughput, bound{}),
	relative("produce-acks-none", "produce-acks-all", throughput, bound{}),
	relative("latency-acks-leader", "latency-acks-all", medianLatency, bound{}),
	relative("latency-acks-none", "latency-acks-all", medianLatency, bound{}),
	relative("process-at-most-once", "process-at-least-once", recordRate, bound{}),
	relative("process-exactly-once", "process-at-least-once", recordRate, bound{}),
	ceiling("rebalance", joinTime, 1000), ceiling("rebalance", leaveTime, 1000),
	ceiling("many", createTime, 20), ceiling("many", idleCPU, 3), ceiling("many", idleMemory, 300),
	ceiling("many", writeAllTime+"SIGKILL", 1000), ceiling("many", writeAllTime+"a pause", 3000), ceiling("many", writeAllTime+"a cut", 3000),

	ceiling("backup-follow", worstLag, 5),
	// The lag says nothing unless the load was the third that was offered.
	{"backup-follow, load / peak", ours("backup-follow", loadRate), []source{ours("backup-follow", peakRate)}, bound{atLeast, 0.32}},
	{"restore / disk limit", ours("backup-restore", restoreRate+atFull), []source{diskLimit}, bound{atLeast, 0.5}},
	backupGrowth(backupMemory), backupGrowth(restoreMemory), backupGrowth(importMemory),
}

func ours(workload, figure string) source { return source{workload, millpond, figure} }

func versus(name, workload, figure string, b bound, systems ...string) target {
	t := target{name: name, of: ours(workload, figure), bound: b}
	for _, system := range systems {
		t.over = append(t.over, source{workload, system, figure})
	}
	return t
}

func relative(workload, baseline, figure string, b bound) target {
	return target{fmt.Sprintf("%s / %s, %s", workload, baseline, figure), ours(workload, figure), []source{ours(baseline, figure)}, b}
}

func growth(figure string) target {
	return target{"ten times the data, growth of " + figure, ours("scale", figure+atLarge), []source{ours("scale", figure+atSmall)}, bound{atMost, 1.5}}
}

func backupGrowth(figure string) target {
	return target{
		"four times the data, growth of " + figure,
		ours("backup-restore", figure+atFull), []source{ours("backup-restore", figure+atQuarter)}, bound{atMost, 1.5},
	}
}

func ceiling(workload, figure string, limit float64) target {
	return versus(workload+", "+figure, workload, figure, bound{atMost, limit})
}

// evaluate leaves out a target unless all its figures were measured: the best of some peers is not the best.
func evaluate(r *report) (verdicts []verdict) {
	for _, t := range targets {
		if medians, ok := r.medians(append([]source{t.of}, t.over...)...); ok {
			verdicts = append(verdicts, t.judge(r, medians[0], medians[1:]))
		}
	}
	return verdicts
}

func (t target) judge(r *report, own float64, others []float64) verdict {
	v := verdict{Name: t.name, Value: own}
	if len(others) > 0 && (t.bound.relation == atLeast || t.of.isProduceRate()) {
		v.Value /= slices.Max(others)
	} else if len(others) > 0 {
		v.Value /= slices.Min(others)
	}
	if t.bound == (bound{}) {
		return v
	}
	v.Target, v.Outcome = fmt.Sprintf("%s %g", t.bound.relation, t.bound.limit), missed
	if t.bound.holds(v.Value) {
		v.Outcome = met
	} else if disk, ok := r.medians(diskLimit, wideLimit); ok && t.of.isProduceRate() && own >= nearDiskLimit*slices.Max(disk) {
		v.Outcome = metAtDiskLimit
	}
	return v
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

func (s source) isProduceRate() bool {
	return (s.figure == throughput || s.figure == acknowledgedRate) && slices.ContainsFunc(workloads, func(w workload) bool { return w.name == s.workload && w.suite == compareSuite })
}

func (r *report) medians(sources ...source) (medians []float64, ok bool) {
	for _, from := range sources {
		s := r.series(from.workload, from.system, from.figure)
		if s == nil {
			return nil, false
		}
		medians = append(medians, s.Median)
	}
	return medians, true
}
