package client

import (
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
)

var (
	// unreadPartition holds a reader's watermark back until its leader has answered.
	unreadPartition = watermark.Partition{Ms: watermark.None}
	// absentPartition makes no difference to it.
	absentPartition = watermark.Partition{Ms: watermark.None, Idle: true}
)

// partitionWatermarks holds the watermark of each of a reader's partitions. They are in a slice
// because every fetch goes through all of them.
type partitionWatermarks struct {
	index      map[TopicPartition]int
	partitions []watermark.Partition
}

// of returns a pointer that is good until the next call.
func (s *partitionWatermarks) of(tp TopicPartition) *watermark.Partition {
	i, known := s.index[tp]
	if !known {
		if s.index == nil {
			s.index = map[TopicPartition]int{}
		}
		i = len(s.partitions)
		s.index[tp], s.partitions = i, append(s.partitions, absentPartition)
	}
	return &s.partitions[i]
}

// besides merges every partition but one.
func (s *partitionWatermarks) besides(tp TopicPartition) watermark.Partition {
	s.of(tp)
	i := s.index[tp]
	return watermark.Merge(watermark.Merge(s.partitions[:i]...), watermark.Merge(s.partitions[i+1:]...))
}

// readerWatermark is the watermark that a read or a member hands out. It never goes back.
type readerWatermark struct {
	lateness   time.Duration
	combinedMs int64
	time       time.Time // combinedMs less lateness
}

func newReaderWatermark(lateness time.Duration) *readerWatermark {
	return &readerWatermark{lateness: lateness, combinedMs: watermark.None}
}

// advance takes in the partition that is being read and the others, and returns the watermark.
func (w *readerWatermark) advance(own, others watermark.Partition) time.Time {
	if ms := watermark.Merge(own, others).Ms; ms > w.combinedMs {
		w.combinedMs, w.time = ms, watermark.Time(watermark.Less(ms, w.lateness))
	}
	return w.time
}
