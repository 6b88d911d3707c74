package main

import (
	"errors"
	"slices"
	"testing"
)

func TestTargetsAreJudgedFromTheMedians(t *testing.T) {
	type values = map[source][]float64
	kafka := func(workload, figure string) source { return source{workload, kafkaDefault, figure} }
	const wide = "10,000 records/s over 500 partitions, p99 in ms"
	for _, c := range []struct {
		why, work, against string
		values             values
		failed             []source
		want               float64
		outcome            string
	}{
		{"the limit itself is met", latencyWork, release, values{
			ours("latency", medianLatency): {1, 7, 9}, {"latency", release, medianLatency}: {10},
		}, nil, 0.7, met},
		{"a tie is not sooner", failoverWork, "Default JetStream", values{
			ours("failover", resumeTime): {5}, {"failover", jetDefault, resumeTime}: {5},
		}, nil, 1, missed},
		{"a warm Kafka gets no credit", produceWork, "Default Kafka", values{
			ours("produce", acknowledgedRate): {200}, kafka("produce", acknowledgedRate): {100}, kafka("produce", compiling): {9.9},
		}, nil, 2, met},
		{"a cold one's rate rises, round by round", produceWork, "Default Kafka", values{
			ours("produce", acknowledgedRate): {200}, kafka("produce", acknowledgedRate): {100, 100, 300}, kafka("produce", compiling): {50, 0, 0},
		}, nil, 1, missed},
		{"and its latency falls", wide, "Default Kafka", values{
			ours("end-to-end-500p", tailLatency): {10}, kafka("end-to-end-500p", tailLatency): {100}, kafka("end-to-end-500p", compiling): {50},
		}, nil, 0.2, missed},
		{"a read is credited with the compiling during that read", "Catch-up read, cached, MB/s", "Default Kafka", values{
			ours("produce", readRate): {100}, kafka("produce", readRate): {100},
			kafka("produce", compiling): {0}, kafka("produce", coldReadPhase+compiling): {0}, kafka("produce", readPhase+compiling): {50},
		}, nil, 0.5, missed},
		{"memory is that of the worst workload with 6 partitions", memoryWork, "", values{
			ours("produce", peakMemory): {100}, ours("produce-100b", peakMemory): {300}, ours("produce-100p", peakMemory): {500},
			ours("failover", peakMemory): {500}, ours("txn", peakMemory): {400},
		}, nil, 300, missed},
		{"a round that Millpond did not finish is a miss", wide, "Default Kafka", values{
			ours("end-to-end-500p", tailLatency): {1, 1}, kafka("end-to-end-500p", tailLatency): {100, 100, 100},
		}, []source{ours("end-to-end-500p", "")}, 0, missed},
		{"a peer that never finished decides nothing", wide, "Default Kafka", values{
			ours("end-to-end-500p", tailLatency): {1},
		}, []source{kafka("end-to-end-500p", "")}, 0, ""},
		{"what came before a failure stands", "10,000 partitions: created, s", "", values{
			crowded(createTime): {30},
		}, []source{crowded("")}, 30, met},
		{"what came after does not", "10,000 partitions: idle, MB a broker", "", values{
			crowded(createTime): {30},
		}, []source{crowded("")}, 0, missed},
	} {
		r := reportOf(t, c.values)
		for _, from := range c.failed {
			r.addFailure(from.workload, from.system, errors.New("it timed out"))
		}
		verdicts := evaluate(r)
		i := slices.IndexFunc(verdicts, func(v verdict) bool { return v.Work == c.work && v.Against == c.against })
		if i < 0 || verdicts[i].Value != c.want || verdicts[i].Outcome != c.outcome {
			t.Errorf("%s: want %g, %q; got %+v", c.why, c.want, c.outcome, verdicts)
		}
	}
}

func TestASmallerRunIsNotJudgedByTheTargetsForALargeOne(t *testing.T) {
	r := reportOf(t, map[source][]float64{
		ours("partitions", ofPartitions(createTime, 100)): {1}, ours("topics", lastTopics(100)): {1}, ours("topics", firstTopics): {1},
	})
	if verdicts := evaluate(r); len(verdicts) > 0 {
		t.Errorf("judged %+v", verdicts)
	}
}
