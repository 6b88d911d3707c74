package bench

import (
	"math"
	"math/bits"
	"time"
)

// Each power of two is cut into 2^precisionBits buckets, so a quantile is off
// by less than 1%.
const precisionBits = 7

// Histogram finds quantiles of any number of durations in fixed memory. The brokers' Prometheus
// histograms are too coarse for that. The zero value is empty. It is not safe for concurrent use.
type Histogram struct {
	buckets [(64 - precisionBits) << precisionBits]int64
	count   int64
	max     time.Duration
}

// Add counts one duration; a negative one counts as zero.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-precisionBits-1, 0)
	h.buckets[shift<<precisionBits+int(d>>shift)]++
	h.count++
	h.max = max(h.max, d)
}

// Quantile returns a duration that the share q of those added do not exceed,
// or 0 when there are none. It errs on the slow side, and is exact for q = 1.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := max(int64(math.Ceil(q*float64(h.count))), 1)
	for i := range h.buckets {
		rank -= h.buckets[i]
		if rank <= 0 {
			shift := max(i>>precisionBits-1, 0)
			lowest := time.Duration(i-shift<<precisionBits) << shift
			return min(lowest+(1<<shift-1), h.max)
		}
	}
	return 0
}
