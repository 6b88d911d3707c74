package tally

import (
	"slices"
	"sync/atomic"
	"time"
)

// bounds are the upper ends of the buckets. Dashboards depend on them.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// Histogram counts durations. Its zero value is ready to use, and a nil one counts nothing.
type Histogram struct {
	buckets [len(bounds) + 1]atomic.Uint64
	// Nanoseconds would overflow within weeks when thousands wait at once.
	sumMicros atomic.Uint64
}

// Since counts the time that has passed since began.
func (h *Histogram) Since(began time.Time) {
	if h != nil {
		h.add(time.Since(began))
	}
}

func (h *Histogram) add(took time.Duration) {
	bucket, _ := slices.BinarySearch(bounds[:], took)
	h.buckets[bucket].Add(1)
	h.sumMicros.Add(uint64(took.Round(time.Microsecond).Microseconds()))
}

// Read returns the count, the sum, and how many took at most each bound. Times are in seconds.
func (h *Histogram) Read() (count uint64, sum float64, atMost map[float64]uint64) {
	atMost = make(map[float64]uint64, len(bounds))
	for i := range h.buckets {
		if count += h.buckets[i].Load(); i < len(bounds) {
			atMost[bounds[i].Seconds()] = count
		}
	}
	return count, float64(h.sumMicros.Load()) / 1e6, atMost
}
