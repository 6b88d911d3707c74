package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

// readCounted is a read for a client, in any protocol.
func (s *Service) readCounted(ctx context.Context, leader *replication.Leader, request partition.ReadRequest) (partition.ReadResult, error) {
	began := time.Now()
	result, err := partitionOf(leader).Read(ctx, leader.History(), request)
	switch err = afterRead(leader, err); {
	case err == nil && len(result.Batches) > 0:
		leader.Counters().Read.Since(began)
	case errcode.CodeOf(err) == errcode.OutOfRange:
		leader.TopicCounters().OutOfRange.Add(1)
		if request.Offset >= 0 && request.Offset < result.Start {
			leader.TopicCounters().Lost.Add(uint64(s.losses.of(leader).add(request.Offset, result.Start)))
		}
	}
	return result, err
}

// countFailure returns err. A client that has hung up is no failure.
func countFailure(ctx context.Context, failures *counters.Errors, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	return failures.Count(err)
}

// trafficOf counts the records that a reader takes from batches, and their stored size.
func trafficOf(result partition.ReadResult, from, to int64) (records, bytes int) {
	for _, b := range result.Batches {
		if b.Offset < to && result.Visible(b) {
			// A compacted batch has fewer records than offsets.
			records += int(min(int64(b.Header.Count), min(b.End(), to)-max(b.Offset, from)))
			bytes += len(b.Data)
		}
	}
	return records, bytes
}

// losses spans all the offsets of a partition that readers have been told are gone.
type losses struct {
	mu       sync.Mutex
	from, to int64
}

// add returns how many of the offsets lie outside the span so far, so that a retry counts nothing.
func (l *losses) add(from, to int64) (fresh int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to == 0 {
		l.from, l.to = from, from
	}
	fresh = max(min(l.from, to)-from, 0) + max(to-max(l.to, from), 0)
	l.from, l.to = min(l.from, from), max(l.to, to)
	return fresh
}

// countCommand returns the function that counts the outcome of a coordinator's command, which has yet to be proposed.
func countCommand(leader *replication.Leader, command *statepb.CoordinatorCommand) func(error) {
	counts, commit, began := leader.Counters(), command.GetCommit(), time.Now()
	var rewound []string
	for _, o := range commit.GetOffsets() {
		// Kafka has no other seek than a commit that moves back.
		if commit.GetRewind() || (commit.GetCaller() != nil && o.GetOffset() >= 0 &&
			o.GetOffset() < coordinatorOf(leader).Committed(commit.GetGroup(), o.GetTopicId(), o.GetPartition())) {
			rewound = append(rewound, o.GetTopicId())
		}
	}
	return func(err error) {
		switch {
		case commit != nil && err == nil:
			counts.Commit.Since(began)
			for _, id := range rewound {
				counts.Topics.Of(id).Rewinds.Add(1)
			}
			if commit.GetSkip() && !commit.GetRewind() {
				for _, o := range commit.GetOffsets() {
					counts.Topics.Of(o.GetTopicId()).Skips.Add(1)
				}
			}
		case commit != nil:
			_ = counts.CommitErrors.Count(err)
		case command.GetInit() != nil || command.GetAdd() != nil || command.GetEnd() != nil:
			_ = counts.TransactionErrors.Count(err)
		case err == nil:
			for _, o := range command.GetSeek().GetOffsets() {
				counts.Topics.Of(o.GetTopicId()).Seeks.Add(1)
			}
		}
	}
}
