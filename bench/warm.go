package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	warmStep = time.Second
	// warmPercent is the share of its CPU time that a JVM may spend on compiling and count as warm.
	warmPercent = 10
)

// A warmKafka is the one Kafka cluster of a session. Three JVMs on a small machine
// need minutes of load to compile their code, so the cluster serves every round, syncing
// or not. Between its turns it has no topics, and is stopped with SIGSTOP.
type warmKafka struct{ bed *testbed }

// use lends the cluster for one call. It is replaced only once it has lost a server or cannot be cleared.
func (k *warmKafka) use(ctx context.Context, s system, o options, use func(*testbed) error) error {
	if err := k.wake(ctx, s, o); err != nil {
		return errors.Join(err, k.close())
	}
	k.bed.driver.(*kafkaDriver).topicConfig = s.kafkaTopics
	err := use(k.bed)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if len(k.bed.Running()) < replicas || k.bed.clear(ctx) != nil {
		return errors.Join(err, k.close())
	}
	k.bed.servers.(*peers).pause()
	return err
}

func (k *warmKafka) wake(ctx context.Context, s system, o options) (err error) {
	if k.bed == nil {
		if k.bed, err = s.newCluster(ctx, o); err != nil {
			return err
		}
		return warmUp(ctx, k.bed, o.warm)
	}
	k.bed.servers.(*peers).resume()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// The pause ends the brokers' sessions. They have new ones a heartbeat after an election.
	if err := sleep(ctx, kafkaRejoinTime); err != nil {
		return err
	}
	return await(ctx, "three brokers", func() error { return k.bed.driver.(*kafkaDriver).formed(ctx) })
}

func (k *warmKafka) close() error {
	if k.bed == nil {
		return nil
	}
	bed := k.bed
	k.bed = nil
	return bed.close()
}

// warmUp takes the paths that the workloads will, pass after pass, until the
// servers have stopped compiling or the limit is reached.
func warmUp(ctx context.Context, bed *testbed, limit time.Duration) error {
	// A JVM compiles a method after some thousands of calls, so most of the time goes to small requests.
	pass := []runFunc{
		bulk(usualPartitions, usualRecordBytes), fixedRate(usualPartitions, usualRate), measureOneAtATime,
		fixedRate(100, usualRate), bulk(usualPartitions, smallRecordBytes), fixedRate(usualPartitions, usualRate),
	}
	for began := time.Now(); ; {
		before, err := usageOf(bed.servers)
		if err != nil {
			return err
		}
		for _, run := range pass {
			if time.Since(began) >= limit {
				return nil
			}
			if _, err := bed.run(ctx, run, warmStep); err != nil {
				return fmt.Errorf("warm up: %w", err)
			}
		}
		after, err := usageOf(bed.servers)
		if err != nil || percent(after.compilerCPU-before.compilerCPU, after.cpu-before.cpu) < warmPercent {
			return err
		}
	}
}

func percent(part, whole time.Duration) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

// compilingShares names, for each figure that a cold JVM is credited in, the figure
// that has the compilers' share of the brokers' CPU time while it was measured.
var compilingShares = map[string]string{
	throughput: compiling, acknowledgedRate: compiling, medianLatency: compiling, tailLatency: compiling, brokersCPU: compiling, brokersCores: compiling,
	readRate: readPhase + compiling, coldReadRate: coldReadPhase + compiling,
}

// credited returns a figure as if a JVM had not been compiling, in each round in which that took
// warmPercent of its CPU time or more: a rate is divided by the share that is left, and a
// time multiplied by it. It also returns the median credit, in percent. It returns nil
// for what was not measured.
func (r *report) credited(from source) (_ *series, percent float64) {
	raw := r.series(from.workload, from.system, from.figure)
	shares := r.series(from.workload, from.system, compilingShares[from.figure])
	if raw == nil || shares == nil || len(shares.Values) != len(raw.Values) {
		return raw, 0
	}
	s := &series{System: raw.System, Name: raw.Name}
	credits := make([]float64, len(raw.Values))
	for round, value := range raw.Values {
		if share := shares.Values[round]; share >= warmPercent {
			credits[round] = min(share, 99) // CPU time comes in ticks, so in a tiny run the part can reach the whole.
		}
		if left := 1 - credits[round]/100; from.isRate() {
			s.add(value / left)
		} else {
			s.add(value * left)
		}
	}
	return s, median(credits)
}
