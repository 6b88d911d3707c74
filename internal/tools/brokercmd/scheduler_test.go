package brokercmd

import (
	"runtime"
	"testing"
)

func TestOnlyASmallMachineWithNoSettingOrQuotaGetsSpareProcs(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	cores, tuned := runtime.NumCPU(), runtime.NumCPU()
	if cores <= fewCores {
		tuned += spareProcs
	}
	for _, c := range []struct {
		setting      string
		before, want int
	}{{"", cores, tuned}, {"1", cores, cores}, {"", max(cores-1, 1), max(cores-1, 1)}} {
		t.Setenv("GOMAXPROCS", c.setting)
		runtime.GOMAXPROCS(c.before)
		tuneScheduler()
		if got := runtime.GOMAXPROCS(0); got != c.want && cores > 1 {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
