// Package faults plans a schedule of faults from a seed, and inflicts it on a cluster.
//
// A schedule has lanes that run side by side, so faults of different lanes
// overlap. Every step but [BreakForGood] and [StoreOutage] undoes its own harm. All that takes away a copy of the data
// is in one lane, and waits until the copy is back: that keeps a schedule inside
// the fault model.
package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// scrubBytesPerSecond checks every replica about once a second.
const scrubBytesPerSecond = 64 << 20

// storePace has a leader store an object several times a second, and sweep every 1.5 s.
const storePace = 250 * time.Millisecond

// A Kind is a kind of fault.
type Kind string

// The kinds of fault. docs/testing.md describes each.
const (
	Kill     Kind = "kill"
	Term     Kind = "term"
	Pause    Kind = "pause"
	PowerOne Kind = "power"
	PowerAll Kind = "power-all"

	Isolate     Kind = "isolate"
	Cut         Kind = "cut"
	CutOneWay   Kind = "one-way"
	CutCalls    Kind = "cut-calls"
	CutClients  Kind = "cut-clients"
	DropReplies Kind = "drop-replies"

	Skew Kind = "skew"

	FlipSegment  Kind = "flip-segment"
	FlipSidecar  Kind = "flip-sidecar"
	FlipBase     Kind = "flip-base"
	FlipMetadata Kind = "flip-metadata"
	FlipVotes    Kind = "flip-votes"
	FlipJournal  Kind = "flip-journal"
	WreckJournal Kind = "wreck-journal"
	Wipe         Kind = "wipe"
	FailWrites   Kind = "fail-writes"
	FailSyncs    Kind = "fail-syncs"
	FillDisk     Kind = "fill-disk"
	Shrink       Kind = "shrink"
	Grow         Kind = "grow"
	ReplaceDead  Kind = "replace-dead"

	Rebalance   Kind = "rebalance"
	Widen       Kind = "widen"
	ReplaceLive Kind = "replace-live"
	Reassign    Kind = "reassign"
)

// The kinds that only a simulated cluster can suffer.
const (
	PowerAtStart  Kind = "power-at-start"
	Readdress     Kind = "readdress"
	SwapAddresses Kind = "swap-addresses"
	SwapDirs      Kind = "swap-dirs"
	Lag           Kind = "lag"
	SlowDisk      Kind = "slow-disk"
	RollBack      Kind = "roll-back"
	Unmount       Kind = "unmount"
	RunCopy       Kind = "run-copy"
	BreakForGood  Kind = "break"
	BeginMoves    Kind = "begin-moves"

	StoreDown         = Kind(sim.StoreDown)
	StoreFull         = Kind(sim.StoreFull)
	StoreStalled      = Kind(sim.StoreStalled)
	StoreSlow         = Kind(sim.StoreSlow)
	StoreLossy        = Kind(sim.StoreLossy)
	StoreLate         = Kind(sim.StoreLate)
	StoreOutage  Kind = "outage"
)

// A cut or a pause is noticed after 1.5 s, so some faults are shorter and some longer.
const brief, long = 700 * time.Millisecond, 2500 * time.Millisecond

// A repertoire has the kinds that each lane draws on. One that is listed twice comes twice as often.
type repertoire struct{ process, network, storage []Kind }

var everywhere = repertoire{
	process: []Kind{Kill, Term, Pause, PowerOne, PowerOne, PowerAll, PowerAll},
	network: []Kind{Isolate, Isolate, Cut, CutOneWay, CutCalls, CutClients, DropReplies},
	storage: []Kind{
		FlipSegment, FlipSegment, FlipSegment, FlipSidecar, FlipBase, FlipMetadata, FlipVotes, FlipJournal, FlipJournal, WreckJournal,
		Wipe, Wipe, FailWrites, FailSyncs, FillDisk, Shrink,
	},
}

// A Step is one fault.
type Step struct {
	Kind Kind
	// It begins At this time or when the lane is free, and its harm lasts For this long.
	At, For time.Duration
	// Seed picks its victims.
	Seed uint64
}

// A Schedule is a cluster's shape and what is to happen to it.
type Schedule struct {
	Seed uint64
	// No step begins later than Length.
	Length          time.Duration
	Brokers, Spares int
	// WrongClock is the one broker whose clock may be skewed. Others remember a
	// clock that they cannot reach, so two in turn could look like a majority.
	WrongClock int
	Lanes      [][]Step
}

// Plan returns the schedule of a seed. Each uses only some kinds of fault, so
// that rare combinations are not drowned by the rest.
func Plan(seed uint64, length time.Duration) Schedule {
	return planner{Rand: rand.New(rand.NewPCG(seed, 1)), length: length}.schedule(seed, 3, everywhere)
}

func (p planner) schedule(seed uint64, brokers int, kinds repertoire) Schedule {
	s := Schedule{Seed: seed, Length: p.length, Brokers: brokers, WrongClock: 2 + p.IntN(2)}
	process := p.lane(1, brief, kinds.process...)
	network := p.lane(0.75, long, kinds.network...)
	clock := p.lane(0.4, long, Skew)
	storage := p.lane(0.75, brief, kinds.storage...)

	var membership []Step
	change := p.step(pick(p.Rand, []Kind{Grow, ReplaceDead, Rebalance, Widen, ReplaceLive, Reassign}), 0, long/2)
	switch {
	case p.IntN(2) == 0:
	case change.Kind == Grow:
		s.Brokers, s.Spares, storage = 1, 2, slices.Insert(storage, 0, change)
	case change.Kind == ReplaceDead:
		s.Spares, storage = 1, slices.Insert(storage, 0, change)
	default:
		s.Spares, membership = 1, []Step{change}
	}
	s.Lanes = [][]Step{process, network, clock, storage, membership}
	return s
}

// Cluster returns the cluster that the schedule is for.
func (s Schedule) Cluster() cluster.Config {
	racks := map[int]string{}
	for id := 1; id <= s.Brokers+s.Spares; id++ {
		racks[id] = traffic.RackOf(id)
	}
	return cluster.Config{
		Brokers: s.Brokers, Spares: s.Spares, Kafka: true, ObjectStore: true, Racks: racks,
		Machine: &cluster.Machine{Seed: s.Seed, SyncTime: s.syncTime(), ScrubBytesPerSecond: scrubBytesPerSecond, StorePace: storePace},
	}
}

func (s Schedule) syncTime() time.Duration { return time.Duration(1+s.Seed%4*2) * time.Millisecond }

type planner struct {
	*rand.Rand
	length time.Duration
}

// lane returns, with some chance, steps of up to three of the kinds.
func (p planner) lane(chance float64, longest time.Duration, kinds ...Kind) (steps []Step) {
	if p.Float64() >= chance {
		return nil
	}
	kinds = []Kind{pick(p.Rand, kinds), pick(p.Rand, kinds), pick(p.Rand, kinds)}
	for free := time.Duration(0); ; {
		step := p.step(pick(p.Rand, kinds), free, longest)
		if step.At >= p.length {
			return steps
		}
		step.For = min(step.For, p.length-step.At)
		steps, free = append(steps, step), step.At+step.For+200*time.Millisecond
		if step.Kind == Pause {
			steps[len(steps)-1].For *= 3
		}
	}
}

func (p planner) step(kind Kind, after, longest time.Duration) Step {
	upTo := func(d time.Duration) time.Duration { return time.Duration(p.Int64N(int64(d))).Round(time.Millisecond) }
	return Step{Kind: kind, At: after + upTo(time.Second), For: upTo(longest), Seed: p.Uint64()}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
