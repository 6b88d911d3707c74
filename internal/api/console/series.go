package console

import (
	"cmp"
	"slices"
	"time"
)

const (
	history = 10 * time.Minute
	// maxLines is how many series one plot can tell apart.
	maxLines = 6
)

// A point has no value if the leaders did not answer then.
type point struct {
	TimeMs int64    `json:"t"`
	Value  *float64 `json:"v"`
}

// series is oldest first. Samples share it, so it is only ever appended to.
type series []point

func (s series) with(at time.Time, value *float64) series {
	for len(s) > 0 && s[0].TimeMs < at.Add(-history).UnixMilli() {
		s = s[1:]
	}
	return append(s, point{at.UnixMilli(), value})
}

func (s series) last() *float64 {
	if len(s) == 0 {
		return nil
	}
	return s[len(s)-1].Value
}

// line is a series in a plot.
type line struct {
	Name   string `json:"name"`
	Points series `json:"points"`
}

// lastKnown is the latest value, or the one before a gap.
func (s series) lastKnown() *float64 {
	for _, p := range slices.Backward(s) {
		if p.Value != nil {
			return p.Value
		}
	}
	return nil
}

func (s series) peak() (peak float64) {
	for _, p := range s {
		peak = max(peak, rank(p.Value))
	}
	return peak
}

// highest keeps the lines that are highest now, and among those that are level the ones that have fallen furthest.
// They stay in order of name, so their colours change only when the set does.
func highest(lines []line) []line {
	now, peaks := map[string]float64{}, map[string]float64{}
	for _, l := range lines {
		now[l.Name], peaks[l.Name] = rank(l.Points.lastKnown()), l.Points.peak()
	}
	slices.SortFunc(lines, func(a, b line) int {
		return cmp.Or(cmp.Compare(now[b.Name], now[a.Name]), cmp.Compare(peaks[b.Name], peaks[a.Name]), cmp.Compare(a.Name, b.Name))
	})
	lines = lines[:min(len(lines), maxLines)]
	slices.SortFunc(lines, func(a, b line) int { return cmp.Compare(a.Name, b.Name) })
	return lines
}
