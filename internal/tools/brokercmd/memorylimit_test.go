package brokercmd

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestTheSoftLimitFollowsTheLiveHeapAndTheMachine(t *testing.T) {
	const overhead, mib = 20, 1 << 20
	unlimited := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for name, tc := range map[string]struct {
		live   int64
		cgroup memlimit.Provider
		want   int64
	}{
		"a small node":              {40, unlimited, 200},
		"a large one":               {400, unlimited, 620},
		"near the machine's memory": {1400, unlimited, 1800},
		"a small container":         {40, memlimit.Limit(100 * mib), 90},
		"a container that is full":  {80, memlimit.Limit(100 * mib), 110},
	} {
		if got := softLimit(memoryUse{live: tc.live * mib, overhead: overhead * mib}, machineBytes(tc.cgroup, memlimit.Limit(2000*mib))); got != tc.want*mib {
			t.Errorf("%s gets %d MiB, want %d", name, got/mib, tc.want)
		}
	}
}

func TestTheSoftLimitLeavesRoomForStacksToGrow(t *testing.T) {
	const mib = 1 << 20
	if got := softLimit(memoryUse{live: 200 * mib, overhead: 120 * mib, stacks: 100 * mib}, 2000*mib); got != 620*mib {
		t.Errorf("the limit is %d MiB, want 620", got/mib)
	}
}

func TestMemoryIsReleasedOnceWhenABurstHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		counts := []int{200, 4000, 200, 200, 50_000, 40_000, 40_000, 20_000, 3000, 2990, 2980, 2970}
		var releasedAt []int
		next := 0
		releaseAfterBursts(ctx, func() int {
			next++
			if next == len(counts) {
				cancel()
			}
			return counts[next-1]
		}, func() { releasedAt = append(releasedAt, counts[next-1]) })
		if !slices.Equal(releasedAt, []int{2990}) {
			t.Errorf("released at %v goroutines", releasedAt)
		}
	})
}

// The limit belongs to a process, so each case has its own.
func TestTheLimitRisesWithTheHeapUnlessGOMEMLIMITIsSet(t *testing.T) {
	const child = "MEMORY_LIMIT_TEST_CHILD"
	if os.Getenv(child) == "" {
		for _, limit := range []string{"", "100MiB"} {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=30s")
			cmd.Env = append(os.Environ(), child+"=1", "GOMEMLIMIT="+limit)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("with GOMEMLIMIT=%s: %v\n%s", limit, err, output)
			}
		}
		return
	}
	limitMemory()
	limit := func() int64 { return debug.SetMemoryLimit(-1) }
	if os.Getenv("GOMEMLIMIT") != "" {
		if limit() != 100<<20 {
			t.Fatalf("the limit is %d", limit())
		}
		return
	}
	held := make([]byte, 2*smallNodeBytes) // it is never touched, so it takes no real memory
	for limit() < int64(len(held)) {
		runtime.GC()
	}
	runtime.KeepAlive(held)
	for limit() > smallNodeBytes {
		runtime.GC()
	}
}
