package sim_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/internal/agreement"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/faults"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the first schedule's seed")
	count     = flag.Int("sim.count", 2, "how many schedules to run")
	stride    = flag.Uint64("sim.stride", 1, "the step from one seed to the next, so that several processes can share a range")
	idle      = flag.Duration("sim.idle", 0, "how long every cluster runs without traffic, in place of what its seed says")
	keepGoing = flag.Bool("sim.keep-going", false, "run more schedules after one has failed")
	keep      = flag.String("sim.keep", "../../../_artifacts", "the directory in which to keep what a failed schedule leaves")
)

const (
	// recovery bounds, in virtual time, each wait that is not the measured one.
	recovery   = time.Minute
	pace       = 15
	traceLines = 80
	// storeDay is how often a leader lists all of its objects unprompted.
	storeDay = 8640 * faults.SimulatedStorePace
)

func TestSchedules(t *testing.T) {
	if *count < 1 || *stride < 1 || *idle < 0 {
		t.Fatal("the simulation needs a count and a stride of at least 1, and an idleness that is not negative")
	}
	began, passed, failed := time.Now(), 0, 0
	for seed := *firstSeed; passed+failed < *count && (failed == 0 || *keepGoing); seed += *stride {
		// A node's panic ends the process, so the seed must be out before.
		fmt.Printf("run  seed %d\n", seed)
		if t.Run(fmt.Sprint(seed), func(t *testing.T) { virtual.Bubble(t, func(t *testing.T) { simulate(t, seed) }) }) {
			passed++
		} else {
			failed++
		}
	}
	fmt.Printf("%d schedules passed and %d failed in %v\n", passed, failed, time.Since(began).Round(time.Second))
}

// A run is one simulation.
type run struct {
	*sim.Cluster
	plan     faults.Simulation
	recorder *history.Recorder
	workload *traffic.Workload
	events   []faults.Event
	topicIDs map[string]string
}

func simulate(t *testing.T, seed uint64) {
	r := &run{plan: faults.PlanSimulation(seed), recorder: history.NewRecorder(), topicIDs: map[string]string{}}
	if *idle > 0 {
		r.plan.Idle, r.plan.Leap, r.plan.SwitchedOff = *idle, 0, false
	}
	r.Cluster = sim.New(t, r.plan.Cluster())
	stall := r.exercise(t.Context())
	r.Kill(r.Machines()...)

	var h *history.History
	r.recorder.With(func(recorded *history.History) { h = recorded })
	if stall != nil {
		h.Stalls = append(h.Stalls, stall.Error())
	}
	for _, surprise := range append(r.Crashes(), agreement.Check(r, r.Machines()), r.checkSleep(), r.checkObjects()) {
		if surprise != nil {
			h.Surprises = append(h.Surprises, surprise.Error())
		}
	}
	anomalies := checker.Check(h)
	line := fmt.Sprintf("seed %d (%d brokers): %s | %d writes", seed, r.plan.Storm.Brokers, faults.Describe(r.events), len(h.Writes))
	for _, demand := range h.Demands {
		line += fmt.Sprintf(" | progress in %.1fs, ending with a %s", (demand.End - demand.Start).Seconds(), demand.Slowest)
	}
	if h.Inventory != nil {
		line += fmt.Sprintf(" | %d objects after %.1fs", len(h.Inventory.Objects), (h.Inventory.End - h.Inventory.Start).Seconds())
	}
	if len(anomalies) == 0 {
		fmt.Println("ok  ", line)
		return
	}
	t.Fail()
	report := fmt.Sprintln("FAIL", line)
	for _, anomaly := range anomalies {
		report += fmt.Sprintf("     %v\n", anomaly)
	}
	group := r.failedGroup(anomalies)
	report += fmt.Sprintf("To run the schedule again: make sim SEED=%d COUNT=1\nThe end of the trace of %s:\n%s", seed, group, r.Trace().Group(group, traceLines))
	fmt.Print(report)
	dir, err := r.keep(h, report)
	if err != nil {
		t.Fatalf("cannot keep the evidence in %q: %v", dir, err)
	}
	fmt.Println("The whole trace and the history are in", dir)
}

// checkSleep keeps a change of the traffic or of a timer from leaving sleep untested.
func (r *run) checkSleep() error {
	woke := func(id int) bool { return r.Trace().Count(id, "the leader wakes") > 0 }
	if r.plan.Cluster().SleepAfter > 0 && !slices.ContainsFunc(r.Machines(), woke) {
		return errors.New("the schedule is meant to put partitions to sleep, and no leader woke")
	}
	return nil
}

// checkObjects fails if a broker has ever reported an object lost. One that still had the records would store them again, and hide that.
func (r *run) checkObjects() error {
	for _, id := range r.Machines() {
		if r.Trace().Count(id, tier.ErrDamaged.Error()) > 0 {
			return fmt.Errorf("broker %d has logged that an object is %w", id, tier.ErrDamaged)
		}
	}
	return nil
}

// exercise takes the cluster through its life. Its error is what did not happen in time.
func (r *run) exercise(ctx context.Context) (err error) {
	defer func() {
		if r.workload == nil {
			return
		}
		if err != nil {
			r.workload.Salvage()
		}
		r.workload.Close()
	}()
	for _, phase := range []struct {
		name  string
		limit time.Duration
		do    func(context.Context) error
	}{
		{"the start", recovery, r.start},
		{"the storm", 2 * recovery, r.storm},
		{"the rest", recovery + r.plan.Idle, r.rest},
		{"the siege", recovery, r.siege},
		{"the drain", recovery, func(ctx context.Context) error { return r.workload.Drain(ctx) }},
		{"the reading back", recovery, func(ctx context.Context) error { return r.workload.ReadBack(ctx) }},
		{"the inventory", recovery + storeDay, r.takeInventory},
		{"the reading back from the store", recovery, r.readCold},
	} {
		r.Trace().Note("%s begins", phase.name)
		ctx, cancel := context.WithTimeout(ctx, phase.limit)
		err := phase.do(ctx)
		cancel()
		if err != nil {
			r.Trace().Note("%s has failed", phase.name)
			r.Trace().Stop()
			return fmt.Errorf("in %s: %w", phase.name, err)
		}
	}
	return nil
}

func (r *run) start(ctx context.Context) (err error) {
	if err := errors.Join(r.Restart(ctx, r.IDs()...), r.WaitHealthy(ctx)); err != nil {
		return err
	}
	r.workload, err = traffic.Start(ctx, traffic.Config{
		Seed: r.plan.Storm.Seed, Brokers: r.Addrs, KafkaBrokers: r.KafkaAddrs, Dial: r.Dial, Pace: pace, Recorder: r.recorder,
	})
	if err != nil {
		return err
	}
	if err := errors.Join(r.WaitHealthy(ctx), r.workload.WarmUp(ctx)); err != nil {
		return err
	}
	described, err := r.API(1).Metadata(ctx, &api.MetadataRequest{Topics: traffic.Topics()})
	for _, topic := range described.GetTopics() {
		r.topicIDs[topic.GetName()] = topic.GetId()
	}
	return err
}

func (r *run) inflict(ctx context.Context, schedule faults.Schedule) error {
	events, err := faults.Run(ctx, r.Cluster, schedule, traffic.Topics())
	r.events = append(r.events, events...)
	return err
}

func (r *run) storm(ctx context.Context) error {
	began := r.recorder.Now()
	r.recorder.With(func(h *history.History) { h.Faults.Start = began })
	if err := r.inflict(ctx, r.plan.Storm); err != nil {
		return err
	}
	return r.WaitHealthy(ctx)
}

// rest leaves the cluster without traffic. The same clients must then make progress at once.
func (r *run) rest(ctx context.Context) error {
	if r.plan.Idle == 0 {
		return nil
	}
	if err := r.workload.Rest(ctx); err != nil {
		return err
	}
	if r.plan.SwitchedOff {
		if err := r.PowerCut(r.IDs()...); err != nil {
			return err
		}
	}
	r.recorder.Leap(r.plan.Leap)
	r.Leap(r.plan.Leap)
	time.Sleep(r.plan.Idle)
	if r.plan.SwitchedOff {
		if err := r.Restart(ctx, r.IDs()...); err != nil {
			return err
		}
	}
	r.events = append(r.events, faults.Event{Kind: faults.Kind(fmt.Sprintf("idle:%v+%v,off:%t", r.plan.Idle, r.plan.Leap, r.plan.SwitchedOff))})
	return errors.Join(r.workload.AwaitProgress(ctx), r.WaitHealthy(ctx))
}

// siege ends with a minority broken for good, and the rest just healed.
func (r *run) siege(ctx context.Context) error {
	err := r.inflict(ctx, r.plan.Siege)
	healed := r.recorder.Now()
	r.recorder.With(func(h *history.History) { h.Faults.End = healed })
	if err != nil {
		return err
	}
	r.Trace().Note("a majority is healthy")
	if r.plan.Outage {
		r.recorder.With(func(h *history.History) { h.Outage = history.Span{Start: healed, End: history.Never} })
		if err := r.workload.AwaitProgress(ctx); err != nil {
			return err
		}
		r.Store().Heal()
		r.recorder.With(func(h *history.History) { h.Outage.End = r.recorder.Now() })
	}
	return r.workload.AwaitProgress(ctx)
}

func (r *run) takeInventory(ctx context.Context) error {
	return r.workload.TakeInventory(ctx, r.Store())
}

// readCold restarts the brokers first, or their caches could stand in for an object that has gone.
func (r *run) readCold(ctx context.Context) error {
	if err := r.Restart(ctx, r.IDs()...); err != nil {
		return err
	}
	return r.workload.ReadBack(ctx)
}

// failedGroup returns the Raft group that was stuck or that an anomaly names, or else the metadata's.
func (r *run) failedGroup(anomalies []checker.Anomaly) string {
	ofPartition := func(p history.Partition) string { return metadata.PartitionGroup(r.topicIDs[p.Topic], p.Number) }
	for _, anomaly := range anomalies {
		for _, stuck := range anomaly.Stuck {
			if stuck.Group != "" {
				return metadata.PartitionGroup(metadata.CoordinatorsID, coordstate.Of(stuck.Group, metadata.CoordinatorCount))
			} else if stuck.Partition.Topic != "" {
				return ofPartition(stuck.Partition)
			}
		}
	}
	var named []history.Partition
	r.recorder.With(func(h *history.History) { named = slices.Clone(h.Partitions) })
	for _, anomaly := range anomalies {
		for _, p := range named {
			if strings.Contains(anomaly.Detail, p.String()) {
				return ofPartition(p)
			}
		}
	}
	return metadata.GroupID
}

func (r *run) keep(h *history.History, report string) (dir string, err error) {
	if dir, err = history.NewEvidenceDir(*keep, fmt.Sprintf("sim-%d-", r.plan.Storm.Seed)); err != nil {
		return dir, err
	}
	return dir, errors.Join(
		os.WriteFile(filepath.Join(dir, "report.txt"), fmt.Appendf(nil, "%s\nThe topics' ids: %v\n", report, r.topicIDs), 0o640),
		os.WriteFile(filepath.Join(dir, "trace.txt"), []byte(r.Trace().String()), 0o640),
		h.Save(filepath.Join(dir, "history.json")))
}
