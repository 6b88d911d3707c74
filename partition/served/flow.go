package served

import (
	"context"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Flow returns a partition's bounds, the rate of its writes, and the backlog of a reader at the query's position.
func (s *Reads) Flow(ctx context.Context, id metadata.PartitionID, query *statepb.FlowQuery) (*statepb.Flow, error) {
	return s.flow(ctx, id.RaftGroup(), query)
}

// flow takes a partition's rate from its index of append times. Damage that
// hides the rate or the backlog is no error: the offsets are still worth having.
func (r *Reader) flow(ctx context.Context, query *statepb.FlowQuery) (*statepb.Flow, error) {
	nowMs := r.leader.Now().UnixMilli()
	offsets, startMs := r.state.Offsets(), coordstate.WindowStart(nowMs)
	flow := &statepb.Flow{StartOffset: offsets.LogStart, EndOffset: offsets.HighWatermark}
	if tail, err := r.state.TailSince(ctx, r.leader.History(), startMs); err == nil {
		records, sinceMs := tail.Records, startMs
		if tail.Whole {
			// The partition is young, or retention has taken a part of the window.
			sinceMs = max(tail.FirstMs, startMs)
			if end, ok := r.ends.firstSince(startMs); ok && end.timeMs < sinceMs {
				records, sinceMs = max(offsets.HighWatermark-end.offset, 0), end.timeMs
			}
		}
		flow.RecordsPerSecond = coordstate.PerSecond(float64(records), nowMs-sinceMs)
		if tail.Records > 0 {
			flow.BytesPerSecond = flow.GetRecordsPerSecond() * float64(tail.Bytes) / float64(tail.Records)
		}
	}
	if query.Position != nil {
		if tail, err := r.state.TailFrom(ctx, r.leader.History(), query.GetPosition()); err == nil && tail.Records > 0 {
			flow.Backlog = &statepb.Backlog{
				OldestAgeMs: max(nowMs-tail.FirstMs, 0), NewestAgeMs: max(nowMs-tail.LastMs, 0), Bytes: tail.Bytes - tail.FirstBytes,
			}
		}
	}
	return flow, ctx.Err()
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
