package faults

import (
	"reflect"
	"slices"
	"testing"
	"time"
)

const length = 5 * time.Second

func TestASeedFixesItsScheduleAndNoOther(t *testing.T) {
	if a, b := Plan(7, length), Plan(7, length); !reflect.DeepEqual(a, b) {
		t.Errorf("seed 7 gave %v and then %v", a, b)
	}
	if a, b := Plan(7, length), Plan(8, length); reflect.DeepEqual(a.Lanes, b.Lanes) {
		t.Errorf("seeds 7 and 8 both gave %v", a.Lanes)
	}
}

// countKinds returns how many of the schedules of seeds 1 to n have each kind of fault.
func countKinds(t *testing.T, n uint64, lanes func(seed uint64) [][]Step) map[Kind]int {
	schedules := map[Kind]int{}
	for seed := range n {
		steps := slices.Concat(lanes(seed + 1)...)
		for kind := range actions {
			if slices.ContainsFunc(steps, func(s Step) bool { return s.Kind == kind }) {
				schedules[kind]++
			}
		}
		for _, step := range steps {
			if actions[step.Kind] == nil {
				t.Fatalf("nothing carries out %q", step.Kind)
			}
		}
	}
	return schedules
}

func TestSchedulesHoldEveryKindOfFaultOften(t *testing.T) {
	soaked := countKinds(t, 200, func(seed uint64) [][]Step { return Plan(seed, length).Lanes })
	simulated := countKinds(t, 2000, func(seed uint64) [][]Step {
		s := PlanSimulation(seed)
		return slices.Concat(s.Storm.Lanes, s.Siege.Lanes)
	})
	onlySimulated := []Kind{StoreOutage, PowerAtStart, Readdress, SwapAddresses, SwapDirs, Lag, SlowDisk, RollBack, Unmount, RunCopy, BreakForGood, BeginMoves}
	onlySimulated = append(onlySimulated, storeFaults...)
	for kind := range actions {
		if impossible := slices.Contains(onlySimulated, kind); impossible && soaked[kind] > 0 || !impossible && soaked[kind] < 10 {
			t.Errorf("%d of the soak's schedules have %q", soaked[kind], kind)
		}
		if simulated[kind] < 100 {
			t.Errorf("only %d simulated schedules have %q", simulated[kind], kind)
		}
	}
}

func TestOnlyOneLaneTakesCopiesAway(t *testing.T) {
	costly := []Kind{FlipSegment, FlipSidecar, FlipBase, FlipMetadata, FlipVotes, FlipJournal, WreckJournal, Wipe, FailWrites, FailSyncs, Shrink, Grow, ReplaceDead, RollBack, Unmount, RunCopy}
	for seed := range uint64(1000) {
		for _, schedule := range []Schedule{Plan(seed, length), PlanSimulation(seed).Storm} {
			lanes := slices.DeleteFunc(schedule.Lanes, func(lane []Step) bool {
				return !slices.ContainsFunc(lane, func(s Step) bool { return slices.Contains(costly, s.Kind) })
			})
			if len(lanes) > 1 {
				t.Fatalf("seed %d has %v", seed, lanes)
			}
		}
	}
}
