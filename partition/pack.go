package partition

import (
	"context"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const packReadBytes = 2 << 20

// Pack fills an object with the stable batches from one offset up to another, past those in the store, and
// returns the command that will name it, less its index. The writer is left empty if there is no such batch.
func (p *Partition) Pack(ctx context.Context, history statemachine.History, w *tier.Writer, from, to int64) (*statepb.AddObject, error) {
	return inspect(ctx, p, history, func(v *view) (*statepb.AddObject, error) {
		request := ReadRequest{Offset: max(from, v.LogStart, v.tiered.endOffset()), Committed: true}
		for w.Begin(request.Offset); w.Room() > 0 && request.Offset < min(to, v.LastStable); {
			v.lease, request.MaxBytes = new(segment.Lease), min(w.Room(), packReadBytes)
			result, err := v.read(request)
			for _, b := range result.Batches {
				if b.Offset >= to {
					break
				}
				w.Add(&statepb.TierBatch{
					Offset: b.Offset, EndOffset: b.End(), AppendTimeMs: b.AppendTimeMs, MaxEventTimeMs: b.maxEventTimeMs,
					TotalBytes: b.after.totalBytes, Term: b.Term, Outcome: b.outcome,
					WatermarkBeforeMs: watermark.Optional(b.before.watermarkMs), WatermarkMs: watermark.Optional(b.after.watermarkMs),
				}, b.Data)
			}
			v.lease.Release()
			if err != nil {
				return nil, err
			}
			if len(result.Batches) == 0 {
				break
			}
			for _, a := range result.Aborted {
				w.AddAbort(&statepb.TierAbort{ProducerId: a.ProducerID, FirstOffset: a.FirstOffset, MarkerOffset: a.MarkerOffset})
			}
			request.Offset, request.Resume = result.Next, result.Resume
		}
		return &statepb.AddObject{CompactionRun: v.compacted.GetRun()}, nil
	})
}

// Backlog is the batches that the store lacks. It is empty while none of them is stable.
type Backlog struct {
	// Bytes includes those that follow an open transaction.
	Bytes int64
	// Offset and SinceMs are the offset and the append time of the first. Compaction or a restore may have left a gap before it.
	Offset, SinceMs int64
}

// unstored remembers the first batch that the store lacks, so that a partition with nothing to upload is checked without I/O.
type unstored struct {
	known bool
	// The remote end and the compaction run under which it was found.
	from int64
	run  uint64

	offset, totalBytesBefore, appendTimeMs int64
}

// Backlog reads only the replica's own log.
func (p *Partition) Backlog(ctx context.Context, history statemachine.History) (Backlog, error) {
	p.mu.RLock()
	first := p.unstored
	p.mu.RUnlock()
	return inspect(ctx, p, history, func(v *view) (Backlog, error) {
		from := max(v.LogStart, v.tiered.endOffset())
		if from >= v.LastStable {
			return Backlog{}, nil
		}
		if !first.known || first.from != from || first.run != v.compacted.GetRun() {
			b, found, err := v.firstLocalBatch(func(m Mark) bool { return m.offset > from })
			if !found {
				return Backlog{}, err
			}
			first = unstored{true, from, v.compacted.GetRun(), max(b.Offset, from), b.after.totalBytes - int64(len(b.Data)), b.AppendTimeMs}
			p.mu.Lock()
			p.unstored = first
			p.mu.Unlock()
		}
		return Backlog{v.active.end.totalBytes - first.totalBytesBefore, first.offset, first.appendTimeMs}, nil
	})
}
