package coordinator

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

// clockWait is how long a commit waits for a participant that does not answer. The commit
// then goes ahead, and its time is still late enough unless that one's clock was further ahead.
const clockWait = time.Second

// latestClock returns the least commit time for a transaction that wrote or read these partitions.
func (s *env) latestClock(ctx context.Context, producerID int64, partitions []*statepb.PartitionRef) (latestMs int64, all bool) {
	ctx, cancel := context.WithTimeout(ctx, clockWait)
	defer cancel()
	var mu sync.Mutex
	all = true
	_ = forward.FanOut(len(partitions), func(i int) error {
		p := partitions[i]
		if s.Metadata.View().Deleted(p.GetTopicId()) {
			return nil
		}
		result, err := s.clock(ctx, metadata.IDOf(p).RaftGroup(), &statepb.ClockQuery{ProducerId: producerID})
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

// serveClock answers for either kind of participant, since both get the same request.
// It takes the read barrier, since a deposed leader would tell an early time.
func (s *env) serveClock(ctx context.Context, leader forward.Leader, query *statepb.ClockQuery) (*statepb.ClockResult, error) {
	if _, ok := leader.Machine().(*coordstate.Machine); !ok {
		timeMs, err := s.Partitions.Writes.LastAppendMs(ctx, leader)
		return &statepb.ClockResult{TimeMs: timeMs}, err
	}
	term := s.terms.Of(leader).leader
	var reads []*statepb.PartitionRef
	var clockMs int64
	if err := term.Read(ctx, func(state *coordstate.Machine) error {
		reads, clockMs = state.Reads(query.GetProducerId())
		return nil
	}); err != nil {
		return nil, err
	}
	readMs, all := s.latestClock(ctx, query.GetProducerId(), reads)
	if !all {
		return nil, ctx.Err()
	}
	return &statepb.ClockResult{TimeMs: max(clockMs, readMs)}, term.AfterRead(nil)
}
