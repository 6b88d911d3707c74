package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

const (
	stormLength = 6 * time.Second
	siegeLength = 4 * time.Second
	// simulatedScrubBytesPerSecond checks every replica about once in ten seconds.
	simulatedScrubBytesPerSecond = 8 << 20
	// SimulatedStorePace fits several uploads, and a sweep, between two faults.
	SimulatedStorePace = 100 * time.Millisecond
)

// A Simulation is the whole life of a simulated cluster.
type Simulation struct {
	// Storm has every kind of fault, and undoes them all.
	Storm Schedule
	// Some clusters then have no traffic for Idle, and may be switched off meanwhile. A running broker
	// wakes several times a second, so days would take minutes: every wall clock leaps over them instead.
	Idle, Leap  time.Duration
	SwitchedOff bool
	// Siege breaks a minority for good, and meanwhile harasses the majority in ways that leave its data intact.
	Siege Schedule
	// Outage says that the siege leaves the object store broken too.
	Outage  bool
	Latency time.Duration
}

// PlanSimulation returns the simulation of a seed.
func PlanSimulation(seed uint64) Simulation {
	p := planner{Rand: rand.New(rand.NewPCG(seed, 4)), length: stormLength}
	network := append(slices.Clone(everywhere.network), Lag)
	s := Simulation{Latency: pick(p.Rand, []time.Duration{50 * time.Microsecond, 250 * time.Microsecond, 2 * time.Millisecond})}
	s.Storm = p.schedule(seed, pick(p.Rand, []int{3, 3, 3, 3, 3, 3, 3, 5, 5, 7}), repertoire{
		process: append(slices.Clone(everywhere.process), PowerAtStart, PowerAtStart, Readdress, SwapAddresses),
		network: network,
		storage: append(slices.Clone(everywhere.storage), RollBack, RollBack, SwapDirs, Unmount, RunCopy),
	})
	s.Storm.Lanes = append(s.Storm.Lanes, p.lane(0.3, 2*long, SlowDisk))

	if p.IntN(6) == 0 {
		// An idle group sends a message each minute, and a producer is forgotten after 7 days.
		s.Idle = pick(p.Rand, []time.Duration{5 * time.Second, 5 * time.Second, 70 * time.Second})
		s.Leap, s.SwitchedOff = time.Duration(pick(p.Rand, []int{3, 8, 40}))*24*time.Hour, p.IntN(3) == 0
	}

	p.length, s.Siege = siegeLength, s.Storm
	breaking := p.step(BreakForGood, 0, long)
	breaking.At *= 3
	s.Siege.Length, s.Siege.Lanes = siegeLength, [][]Step{{breaking}, p.lane(0.6, brief, Kill, Term, Pause), p.lane(0.6, long, network...)}
	if p.IntN(3) == 0 {
		s.Siege.Lanes = append(s.Siege.Lanes, []Step{p.step(BeginMoves, 0, long)})
	}

	s.Outage = p.IntN(3) == 0
	store := p.lane(0.5, long, storeFaults...)
	if s.Outage {
		store = []Step{p.step(StoreOutage, 0, long)}
		store[0].At *= 3
	}
	p.length = stormLength
	s.Siege.Lanes, s.Storm.Lanes = append(s.Siege.Lanes, store), append(s.Storm.Lanes, p.lane(0.85, long, storeFaults...))
	return s
}

// sleepAfter is chosen by the seed. With the first, a partition sleeps whenever the supervisor finds it at rest. The last is the default.
var sleepAfter = [...]time.Duration{time.Microsecond, time.Microsecond, 20 * time.Millisecond, 0}

// Cluster returns the cluster that the simulation is for.
func (s Simulation) Cluster() sim.Config {
	return sim.Config{
		Brokers: s.Storm.Brokers, Spares: s.Storm.Spares, Seed: s.Storm.Seed,
		SyncTime: s.Storm.syncTime(), Latency: s.Latency, ScrubBytesPerSecond: simulatedScrubBytesPerSecond,
		SleepAfter: sleepAfter[s.Storm.Seed%uint64(len(sleepAfter))], StorePace: SimulatedStorePace,
		Prepare: func(config *broker.Config) { config.Rack = traffic.RackOf(config.ID) },
	}
}
