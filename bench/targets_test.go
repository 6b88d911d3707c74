package main

import "testing"

func TestTargetsAreJudgedFromTheMedians(t *testing.T) {
	type values = map[source][]float64
	produce := func(disk float64) values {
		return values{diskLimit: {90}, wideLimit: {disk}, ours("produce", throughput): {90}, {"produce", kafkaSync, throughput}: {90}}
	}
	for _, c := range []struct {
		why, target string
		values      values
		want        float64
		outcome     string // Empty if the target is left out.
	}{
		{"90% of the disk excuses a produce ratio", "produce, 1 KiB / syncing Kafka", produce(100), 1, metAtDiskLimit},
		{"less does not", "produce, 1 KiB / syncing Kafka", produce(101), 1, missed},
		{"it excuses no read, whose best peer is the fastest", "catch-up read / best Kafka", values{
			diskLimit: {100}, ours("produce", readRate): {500}, {"produce", kafkaSync, readRate}: {250}, {"produce", kafkaDefault, readRate}: {1000},
		}, 0.5, missed},
		{"the best latency is the least, and the limit itself is met", "one record at a time, p50 / best syncing peer", values{
			ours("latency", medianLatency): {1, 7, 9}, {"latency", kafkaSync, medianLatency}: {70}, {"latency", jetSync, medianLatency}: {10},
		}, 0.7, met},
		{"one peer is not the best of two", "one record at a time, p50 / best syncing peer", values{
			ours("latency", medianLatency): {1}, {"latency", kafkaSync, medianLatency}: {70},
		}, 0, ""},
		{"a tie is not sooner", "writes resume after SIGKILL / best peer", values{
			ours("failover", resumeTime): {5}, {"failover", kafkaSync, resumeTime}: {9}, {"failover", kafkaDefault, resumeTime}: {9},
			{"failover", jetSync, resumeTime}: {9}, {"failover", jetDefault, resumeTime}: {5},
		}, 1, missed},
		{"memory is that of the worst workload of the comparison", "peak memory per broker, MB", values{
			ours("produce", peakMemory): {100}, ours("produce-100p", peakMemory): {300}, ours("latency", peakMemory): {90}, ours("txn", peakMemory): {400},
		}, 300, missed},
		{"growth is large over small", "ten times the data, growth of " + restartTime, values{
			ours("scale", restartTime+atSmall): {100}, ours("scale", restartTime+atLarge): {200},
		}, 2, missed},
	} {
		var got verdict
		for _, v := range evaluate(reportOf(t, c.values)) {
			if v.Name == c.target {
				got = v
			}
		}
		if got.Value != c.want || got.Outcome != c.outcome {
			t.Errorf("%s: got %+v, want %g, %q", c.why, got, c.want, c.outcome)
		}
	}
}
