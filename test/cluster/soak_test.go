package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/agreement"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/faults"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
)

var (
	soakSeed      = flag.Uint64("soak.seed", 1, "the first schedule's seed; each later one takes the next")
	soakCount     = flag.Int("soak.count", 3, "how many schedules to run")
	soakDuration  = flag.Duration("soak.duration", 0, "start schedules for this long, whatever the count")
	soakParallel  = flag.Int("soak.parallel", 3, "how many schedules to run at a time")
	soakLength    = flag.Duration("soak.length", 5*time.Second, "how long each schedule's faults last")
	soakKeepGoing = flag.Bool("soak.keep-going", false, "start more schedules after one has failed")
	soakKeep      = flag.String("soak.keep", "../../_artifacts", "the directory in which to keep what a failed schedule leaves")
)

// soakRecovery bounds each of: the start, the last repair or move, the catching up, and the reading back.
const soakRecovery = 40 * time.Second

func TestSoak(t *testing.T) {
	if *soakParallel < 1 || *soakLength < time.Second || *soakDuration < 0 || *soakDuration == 0 && *soakCount < 1 {
		t.Fatal("the soak needs a parallelism of at least 1, a length of at least 1s, and a positive count or duration")
	}
	_, err := faults.Schedule{}.Cluster().Program()
	testkit.Must(t, err)

	began := time.Now()
	var started, passed, failed atomic.Int64
	var workers sync.WaitGroup
	for range *soakParallel {
		workers.Go(func() {
			for failed.Load() == 0 || *soakKeepGoing {
				n := started.Add(1)
				if *soakDuration == 0 && n > int64(*soakCount) || *soakDuration > 0 && time.Since(began) > *soakDuration {
					return
				}
				report, ok := runSchedule(t.Context(), *soakSeed+uint64(n-1))
				fmt.Print(report)
				if ok {
					passed.Add(1)
				} else {
					failed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	fmt.Printf("%d schedules passed and %d failed in %v\n", passed.Load(), failed.Load(), time.Since(began).Round(time.Second))
	if failed.Load() > 0 || passed.Load() == 0 {
		t.Fail()
	}
}

// A soakRun is one schedule, on a cluster of its own.
type soakRun struct {
	*cluster.Cluster
	schedule faults.Schedule
	recorder *history.Recorder
	events   []faults.Event
}

func runSchedule(ctx context.Context, seed uint64) (report string, ok bool) {
	r := &soakRun{schedule: faults.Plan(seed, *soakLength), recorder: history.NewRecorder()}
	starting, cancel := context.WithTimeout(ctx, soakRecovery)
	defer cancel()
	var err error
	if r.Cluster, err = cluster.Start(starting, r.schedule.Cluster()); err != nil {
		return fmt.Sprintf("FAIL seed %d: %v\n", seed, err), false
	}
	defer r.Close()
	stall := r.exercise(ctx)
	r.Kill(r.IDs()...)

	var h *history.History
	r.recorder.With(func(recorded *history.History) { h = recorded })
	if stall != nil {
		h.Stalls = append(h.Stalls, stall.Error())
	}
	for _, crash := range r.Crashes() {
		h.Surprises = append(h.Surprises, crash.Error())
	}
	if err := agreement.Check(faults.Processes{Cluster: r.Cluster}, r.IDs()); err != nil {
		h.Surprises = append(h.Surprises, err.Error())
	}
	anomalies := checker.Check(h)
	line := fmt.Sprintf("seed %d (%.1fs): %s | %v | %v\n", seed, r.recorder.Now().Seconds(), faults.Describe(r.events), checker.Count(h), checker.CountKafka(h))
	if len(anomalies) == 0 {
		return "ok   " + line, true
	}
	report = "FAIL " + line
	for _, anomaly := range anomalies {
		report += fmt.Sprintf("     %v\n", anomaly)
	}
	dir, err := r.keep(h, report)
	if err != nil {
		return report + fmt.Sprintf("     cannot keep the evidence in %q: %v\n", dir, err), false
	}
	return report + fmt.Sprintf("     kept in %s\n", dir), false
}

// exercise runs traffic through the faults and reads everything back. Its error is what did not happen in time.
func (r *soakRun) exercise(parent context.Context) (err error) {
	ctx, cancel := context.WithTimeout(parent, soakRecovery)
	defer cancel()
	workload, err := traffic.Start(ctx, traffic.Config{Seed: r.schedule.Seed, Brokers: r.Addrs, KafkaBrokers: r.KafkaAddrs, Recorder: r.recorder})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			workload.Salvage()
		}
		workload.Close()
	}()
	if err := errors.Join(r.WaitHealthy(ctx), workload.WarmUp(ctx)); err != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(parent, r.schedule.Length+soakRecovery)
	defer cancel()
	start := r.recorder.Now()
	r.events, err = faults.Run(ctx, faults.Processes{Cluster: r.Cluster}, r.schedule, traffic.Topics())
	r.recorder.With(func(h *history.History) { h.Faults = r.recorder.Since(start) })
	if err != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(parent, soakRecovery)
	defer cancel()
	if err := r.WaitHealthy(ctx); err != nil {
		return err
	}
	if err := workload.Drain(ctx); err != nil {
		return err
	}

	ctx, cancel = context.WithTimeout(parent, soakRecovery)
	defer cancel()
	return r.readEachReplica(ctx, workload)
}

// readEachReplica gives every broker its turn to lead. One broker is down while each
// partition takes a record. When it swaps places with a second, it is behind, so the third must lead.
func (r *soakRun) readEachReplica(ctx context.Context, workload *traffic.Workload) error {
	if err := workload.ReadBack(ctx); err != nil {
		return err
	}
	ids := r.IDs()
	down := ids[len(ids)-1]
	r.Kill(down)
	for _, next := range ids {
		if _, err := workload.Touch(ctx); err != nil {
			return err
		}
		r.Kill(next)
		if err := r.Restart(ctx, down); err != nil {
			return err
		}
		if err := workload.ReadBack(ctx); err != nil {
			return err
		}
		down = next
	}
	return nil
}

// keep saves the report, the history, and the brokers' logs, data and objects.
func (r *soakRun) keep(h *history.History, report string) (dir string, err error) {
	if dir, err = history.NewEvidenceDir(*soakKeep, fmt.Sprintf("soak-%d-", r.schedule.Seed)); err != nil {
		return dir, err
	}
	report += fmt.Sprintf("\nTo run the schedule again: make soak SEED=%d COUNT=1 LENGTH=%v\n", r.schedule.Seed, r.schedule.Length)
	report += fmt.Sprintf("The history's clock starts at %s.\n\n", h.Began.Format(time.RFC3339Nano))
	for _, e := range r.events {
		report += fmt.Sprintf("%7.3fs to %7.3fs  %s %v\n", e.Start.Sub(h.Began).Seconds(), e.End.Sub(h.Began).Seconds(), e.Kind, e.Victims)
	}
	errs := []error{os.WriteFile(filepath.Join(dir, "report.txt"), []byte(report), 0o640), h.Save(filepath.Join(dir, "history.json")), r.SaveLogs(dir)}
	errs = append(errs, os.CopyFS(filepath.Join(dir, "objects"), os.DirFS(r.StoreDir())))
	for _, id := range r.IDs() {
		errs = append(errs, os.CopyFS(filepath.Join(dir, filepath.Base(r.Dir(id))), os.DirFS(r.Dir(id))))
	}
	return dir, errors.Join(errs...)
}
