package service

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

// clockWait is how long a commit waits for a participant that does not answer. The commit
// then goes ahead, and its time is still late enough unless that one's clock was further ahead.
const clockWait = time.Second

// latestClock returns the least commit time for a transaction that wrote or read these partitions.
func (s *Service) latestClock(ctx context.Context, producerID int64, partitions []*statepb.PartitionRef) (latestMs int64, all bool) {
	ctx, cancel := context.WithTimeout(ctx, clockWait)
	defer cancel()
	var mu sync.Mutex
	all = true
	_ = inParallel(len(partitions), func(i int) error {
		p := partitions[i]
		if s.Metadata.View().Deleted(p.GetTopicId()) {
			return nil
		}
		result, err := s.clock(ctx, metadata.PartitionGroup(p.GetTopicId(), p.GetPartition()), &statepb.ClockQuery{ProducerId: producerID})
		mu.Lock()
		defer mu.Unlock()
		latestMs, all = max(latestMs, result.GetTimeMs()), all && err == nil
		return nil
	})
	if !all {
		<-ctx.Done()
	}
	return latestMs, all
}

// clockHere confirms the leadership, since a deposed leader would tell an early time.
func (s *Service) clockHere(ctx context.Context, leader *replication.Leader, query *statepb.ClockQuery) (*statepb.ClockResult, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	machine, ok := leader.Machine().(*coordstate.Machine)
	if !ok {
		return &statepb.ClockResult{TimeMs: partitionOf(leader).Status().LastAppendMs}, afterRead(leader, nil)
	}
	reads, clockMs := machine.Reads(query.GetProducerId())
	readMs, all := s.latestClock(ctx, query.GetProducerId(), reads)
	if !all {
		return nil, ctx.Err()
	}
	return &statepb.ClockResult{TimeMs: max(clockMs, readMs)}, afterRead(leader, nil)
}
