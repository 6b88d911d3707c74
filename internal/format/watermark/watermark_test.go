package watermark

import (
	"math"
	"testing"
	"time"
)

func TestTheLeastBusyPartitionDecidesOrElseTheGreatestIdleOne(t *testing.T) {
	for _, tc := range []struct {
		partitions []Partition
		want       int64
	}{
		{nil, None},
		{[]Partition{{7, false}, {3, false}, {9, false}}, 3},
		{[]Partition{{7, false}, {None, false}}, None},
		{[]Partition{{7, false}, {3, true}, {None, true}, {9, true}}, 7},
		{[]Partition{{7, true}, {3, true}, {None, true}}, 7},
	} {
		for cut := range len(tc.partitions) + 1 {
			halves := []Partition{Merge(tc.partitions[:cut]...), Merge(tc.partitions[cut:]...)}
			if whole, merged := Merge(tc.partitions...).Ms, Merge(halves...).Ms; whole != tc.want || merged != tc.want {
				t.Errorf("%v gave %d, and %d when cut at %d; want %d", tc.partitions, whole, merged, cut, tc.want)
			}
		}
	}
}

func TestWindowsAlignToTheEpochOnBothSidesOfIt(t *testing.T) {
	const window = 7 * time.Second
	for ms, want := range map[int64]int64{
		0: 0, 6999: 0, 7000: 7000, -1: -7000, -7000: -7000, -7001: -14000,
		None: None, None + 1: None, math.MaxInt64: math.MaxInt64 / 7000 * 7000,
	} {
		if got := Floor(ms, window); got != want {
			t.Errorf("Floor(%d) = %d, want %d", ms, got, want)
		}
	}
	for _, tc := range []struct {
		eventMs, watermarkMs int64
		want                 bool
	}{{0, 6999, false}, {6999, 7000, true}, {7000, 7000, false}, {-7000, -1, false}, {-1, 0, true}, {None, None, false}} {
		if got := Late(tc.eventMs, tc.watermarkMs, window); got != tc.want {
			t.Errorf("Late(%d, %d) = %v", tc.eventMs, tc.watermarkMs, got)
		}
	}
}

func TestLatenessRoundsUpAndNeverWraps(t *testing.T) {
	for _, tc := range []struct {
		ms       int64
		lateness time.Duration
		want     int64
	}{{10, 0, 10}, {10, time.Second, -990}, {10, time.Microsecond, 9}, {None, time.Second, None}, {None + 5, math.MaxInt64, None}} {
		if got := Less(tc.ms, tc.lateness); got != tc.want {
			t.Errorf("Less(%d, %v) = %d, want %d", tc.ms, tc.lateness, got, tc.want)
		}
	}
}
