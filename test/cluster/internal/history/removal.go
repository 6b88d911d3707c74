package history

import (
	"math"
	"time"
)

// A Trim is a request, whatever its outcome, to delete the records before an offset.
type Trim struct {
	Start     time.Duration
	Partition Partition
	Before    int64
}

// Never is the release of a hold that nobody asked to release.
const Never time.Duration = math.MaxInt64

// A Hold is one that was certainly in force from Placed to Released.
type Hold struct {
	// Asked is when the call that succeeded began, and Placed when it returned.
	Asked, Placed time.Duration
	// Released is when its release was first asked for.
	Released time.Duration
	Topic    string
	Client   string
}

// Covers reports whether the hold was in force on a partition throughout a span.
func (h Hold) Covers(p Partition, s Span) bool {
	return h.Topic == p.Topic && h.Placed <= s.Start && s.End <= h.Released
}
