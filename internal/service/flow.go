package service

import (
	"context"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

// flowHere takes a partition's rate from its index of append times. Damage that
// hides the rate or the backlog is no error: the offsets are still worth having.
func (s *Service) flowHere(ctx context.Context, leader *replication.Leader, query *statepb.FlowQuery) (*statepb.Flow, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	p, nowMs := partitionOf(leader), leader.Now().UnixMilli()
	offsets, startMs := p.Offsets(), coordstate.WindowStart(nowMs)
	flow := &statepb.Flow{StartOffset: offsets.Start, EndOffset: offsets.End}
	if tail, err := p.TailSince(ctx, leader.History(), startMs); err == nil {
		records, sinceMs := tail.Records, startMs
		if tail.Whole {
			// The partition is young, or retention has taken a part of the window.
			sinceMs = max(tail.FirstMs, startMs)
			if end, ok := s.ends.of(leader).firstSince(startMs); ok && end.timeMs < sinceMs {
				records, sinceMs = max(offsets.End-end.offset, 0), end.timeMs
			}
		}
		if flow.RecordsPerSecond = coordstate.PerSecond(float64(records), nowMs-sinceMs); tail.Records > 0 {
			flow.BytesPerSecond = flow.GetRecordsPerSecond() * float64(tail.Bytes) / float64(tail.Records)
		}
	}
	if query.Position != nil {
		if tail, err := p.TailFrom(ctx, leader.History(), query.GetPosition()); err == nil && tail.Records > 0 {
			flow.Backlog = &statepb.Backlog{
				OldestAgeMs: max(nowMs-tail.FirstMs, 0), NewestAgeMs: max(nowMs-tail.LastMs, 0), Bytes: tail.Bytes - tail.FirstBytes,
				TotalBytes: tail.Bytes,
			}
		}
	}
	return flow, afterRead(leader, ctx.Err())
}

// pastEnds is where a partition ended when retention trimmed it, for a rate over records that are gone.
type pastEnds struct {
	mu sync.Mutex
	// ends covers the window, oldest first.
	ends []pastEnd
}

type pastEnd struct{ timeMs, offset int64 }

const pastEndSpacingMs = 5000

func (e *pastEnds) note(nowMs, offset int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ends = slices.DeleteFunc(e.ends, func(end pastEnd) bool { return nowMs-end.timeMs > coordstate.WindowMs })
	if len(e.ends) == 0 || nowMs-e.ends[len(e.ends)-1].timeMs >= pastEndSpacingMs {
		e.ends = append(e.ends, pastEnd{nowMs, offset})
	}
}

func (e *pastEnds) firstSince(timeMs int64) (pastEnd, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, end := range e.ends {
		if end.timeMs >= timeMs {
			return end, true
		}
	}
	return pastEnd{}, false
}
