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

func TestTwoHundredSchedulesHoldEveryKindOfFaultOften(t *testing.T) {
	schedules := map[Kind]int{}
	for seed := range uint64(200) {
		steps := slices.Concat(Plan(seed+1, length).Lanes...)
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
	for kind := range actions {
		if schedules[kind] < 10 {
			t.Errorf("only %d schedules have %q", schedules[kind], kind)
		}
	}
}

func TestOnlyOneLaneTakesCopiesAway(t *testing.T) {
	costly := []Kind{FlipSegment, FlipSidecar, FlipBase, FlipMetadata, FlipVotes, Wipe, FailWrites, FailSyncs, Shrink, Grow, ReplaceDead}
	for seed := range uint64(1000) {
		lanes := slices.DeleteFunc(Plan(seed, length).Lanes, func(lane []Step) bool {
			return !slices.ContainsFunc(lane, func(s Step) bool { return slices.Contains(costly, s.Kind) })
		})
		if len(lanes) > 1 {
			t.Fatalf("seed %d has %v", seed, lanes)
		}
	}
}
