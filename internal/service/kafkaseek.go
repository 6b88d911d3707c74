package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/partition"
)

// SeekTime returns the first record at or after a time, on the topic's own clock.
func (l *Log) SeekTime(ctx context.Context, timeMs int64) (partition.Hit, error) {
	clock := partition.EventTime
	if l.Topic.Settings.LogAppendTime {
		clock = partition.AppendTime
	}
	hit, err := partitionOf(l.leader).Seek(ctx, l.leader.History(), clock, timeMs)
	return hit, afterRead(l.leader, err)
}

// SeekLatest returns the first of the records with the latest time, on the topic's own clock.
func (l *Log) SeekLatest(ctx context.Context) (partition.Hit, error) {
	if !l.Topic.Settings.LogAppendTime {
		hit, err := partitionOf(l.leader).SeekLatestEvent(ctx, l.leader.History())
		return hit, afterRead(l.leader, err)
	}
	offsets, err := l.Offsets()
	if err != nil {
		return partition.Hit{}, err
	}
	// Append times never go back, so the last batch has the latest.
	last, err := l.Read(ctx, partition.ReadRequest{Offset: max(offsets.End-1, offsets.Start), MaxBytes: 1})
	if err != nil || len(last.Batches) == 0 {
		return partition.Hit{}, err
	}
	return l.SeekTime(ctx, last.Batches[0].AppendTimeMs)
}

// EpochAt returns the term in which an offset was written, or 0 if that is not known.
func (l *Log) EpochAt(offset int64) uint64 { return partitionOf(l.leader).EpochAt(offset) }

// EpochEnd returns the last term up to the given one that the log knows of, and the offset at which it ended.
func (l *Log) EpochEnd(term uint64) (found uint64, endOffset int64, err error) {
	if found, endOffset = partitionOf(l.leader).EpochEnd(term); term == l.Term() {
		found = term // whether or not it has stored anything yet
	}
	return found, endOffset, afterRead(l.leader, nil)
}

// KnownStart returns the log start of a partition that this node leads, or -1. It is not confirmed, so it may be behind.
func (s *Service) KnownStart(topic *metadata.Topic, number int32) int64 {
	if leader := s.leading(topic, int(number)); leader != nil {
		return partitionOf(leader).Offsets().Start
	}
	return -1
}
