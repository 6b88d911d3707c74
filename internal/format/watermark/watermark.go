// Package watermark holds the rules of event time: how the watermarks of several
// partitions combine, and when a window has closed. Times are milliseconds since
// the Unix epoch.
package watermark

import (
	"math"
	"time"
)

// None is the absence of a watermark. It is below every time, so it closes no window.
const None int64 = math.MinInt64

// DefaultIdleAfter is how long a partition goes without an append before it stops holding a reader back.
const DefaultIdleAfter = time.Minute

// Time converts a watermark. None becomes the zero Time.
func Time(ms int64) time.Time {
	if ms == None {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// Millis is the inverse of Time.
func Millis(t time.Time) int64 {
	if t.IsZero() {
		return None
	}
	return t.UnixMilli()
}

// Optional converts a watermark to a protocol buffer's field, which None leaves absent.
func Optional(ms int64) *int64 {
	if ms == None {
		return nil
	}
	return new(ms)
}

// FromOptional is the inverse of Optional.
func FromOptional(ms *int64) int64 {
	if ms == nil {
		return None
	}
	return *ms
}

// Count returns a partition's watermark once a record is counted. afterMs is the watermark
// after the record's batch: a time above it was too far ahead, or is not yet committed.
func Count(ms, eventMs, afterMs int64) int64 {
	if eventMs > afterMs {
		return ms
	}
	return max(ms, eventMs)
}

// Partition is one partition as a reader stands in it.
type Partition struct {
	// Ms is the partition's watermark as of the reader's position, or None.
	Ms int64
	// Idle means that the reader has nothing left to read in it, and expects nothing soon.
	Idle bool
}

// Merge returns one Partition that counts as all of these do. It has the least watermark of those that are
// not idle. When all are idle it has the greatest, so that the result does not depend on which fell idle last.
// It can be lower than an earlier result: a reader keeps the greatest that it has had.
func Merge(partitions ...Partition) Partition {
	least, greatest, idle := int64(math.MaxInt64), None, true
	for _, p := range partitions {
		greatest = max(greatest, p.Ms)
		if !p.Idle {
			least, idle = min(least, p.Ms), false
		}
	}
	if idle {
		return Partition{greatest, true}
	}
	return Partition{least, false}
}

// Less holds a watermark back by a lateness that is not negative, rounded up to a millisecond.
func Less(ms int64, lateness time.Duration) int64 {
	latenessMs := lateness.Milliseconds()
	if lateness%time.Millisecond > 0 {
		latenessMs++
	}
	return max(ms, None+latenessMs) - latenessMs
}

// Floor returns the start of the window that holds a time. Windows are a millisecond
// or longer, and align to the Unix epoch. The floor of None is None.
func Floor(ms int64, window time.Duration) int64 {
	sizeMs := window.Milliseconds()
	into := ms % sizeMs
	if into < 0 {
		into += sizeMs
	}
	return max(ms, None+into) - into
}

// Late reports whether a watermark has reached the end of the window that holds an event time.
func Late(eventMs, watermarkMs int64, window time.Duration) bool {
	return eventMs < Floor(watermarkMs, window)
}
