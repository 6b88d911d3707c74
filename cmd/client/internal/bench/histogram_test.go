package bench

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQuantilesAreWithinOnePercentAndNeverFlatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Min(0), 1, 300).Draw(t, "samples")
		var h Histogram
		for _, s := range samples {
			h.Add(time.Duration(s))
		}
		slices.Sort(samples)
		for _, q := range []float64{0.5, 0.99, 1} {
			want := samples[int(math.Ceil(q*float64(len(samples))))-1]
			if got := int64(h.Quantile(q)); got < want || got-want > want/100 {
				t.Fatalf("quantile %v: got %d, want %d", q, got, want)
			}
		}
	})
}

func TestAnEmptyHistogramReportsZero(t *testing.T) {
	if got := new(Histogram).Quantile(0.5); got != 0 {
		t.Fatalf("got %v", got)
	}
}
