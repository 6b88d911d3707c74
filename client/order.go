package client

import (
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
)

// This file decides which partition Run serves next.
//
// Taking partitions as they arrive would hand out an hour of one before the first minute of another,
// and a handler that re-keys would write that disorder into its output. So Run merges them by event
// time. It does so a TimeSlice at a time and not record by record, which would make batches of one.
// Slices align to the Unix epoch, as windows do, so no window of whole slices sees the difference.

const (
	// maxHeldBytes bounds the buffers. When they are full, order gives way.
	maxHeldBytes = 64 << 20
	// The others wait up to behindPatience for the next fetch of a partition that has one, or
	// has not answered. Then they go on without it until it comes.
	behindPatience = 2 * time.Second
	// A partition that is fetched more slowly than it grows would hold the others back for ever. They
	// wait for it only while it has gained on its end within gainPatience.
	gainPatience = 10 * time.Second
	// A partition that was at its end may have grown since it said so. The others give it
	// caughtUpPatience, but only if they have a backlog, so live records are not delayed.
	caughtUpPatience = 20 * time.Millisecond
	// maxOvertaking is how much later a record may have been appended and still go first. Without it a
	// stream of old event times would starve the other partitions, and a wrong date would block its own.
	maxOvertaking = time.Minute
)

// earliest returns the buffer whose head is due, and the last event time that its batch may reach.
// At least one buffer must be open.
func earliest(buffers []*fetchBuffer, slice time.Duration) (due *fetchBuffer, lastMs int64) {
	var oldest *Record
	for _, buf := range buffers {
		if buf.open != nil && (oldest == nil || buf.open.head.AppendTime.Before(oldest.AppendTime)) {
			oldest = buf.open.head
		}
	}
	cutoff := oldest.AppendTime.Add(maxOvertaking)
	dueMs, rivalMs := int64(noLimit), int64(noLimit)
	for _, buf := range buffers {
		if buf.open == nil {
			continue
		}
		ms := buf.open.head.EventTime.UnixMilli()
		if !buf.open.head.AppendTime.After(cutoff) && (due == nil || ms < dueMs) {
			due, dueMs, ms = buf, ms, dueMs
		}
		rivalMs = min(rivalMs, ms)
	}
	startMs, sliceMs := watermark.Floor(max(dueMs, rivalMs), slice), slice.Milliseconds()
	if startMs > noLimit-sliceMs {
		return due, noLimit
	}
	return due, startMs + sliceMs - 1
}

// holdBack returns how long due must wait for empty buffers that may get earlier records, or 0.
func holdBack(buffers []*fetchBuffer, due *fetchBuffer, slice time.Duration, now time.Time) (wait time.Duration) {
	backlog := watermark.Less(due.open.fetched.Ms, slice) > due.open.head.EventTime.UnixMilli()
	for _, buf := range buffers {
		if buf.open != nil || (!buf.behind && !backlog) {
			continue
		}
		if buf.awaitedSince.IsZero() {
			buf.awaitedSince = now
		}
		patience := caughtUpPatience
		if buf.behind {
			patience = behindPatience
		}
		wait = max(wait, patience-now.Sub(buf.awaitedSince))
	}
	return wait
}
