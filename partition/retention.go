package partition

import (
	"context"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// Policy says how much to keep. A negative limit is none.
type Policy struct {
	MaxAgeMs int64
	MaxBytes int64
	// MaxBytes does not apply until the batches appended up to CompactFirstMs have been compacted.
	// Until then superseded records would count, and push out the only record of a key.
	CompactFirstMs int64
	// NoWait settles for an earlier offset while the answer must be fetched from the object store.
	NoWait bool
}

// oldestBatch remembers the first retained batch, so that a partition with
// nothing to expire is checked without I/O.
type oldestBatch struct {
	known bool
	// The log start and the compaction run under which it was found.
	start int64
	run   uint64
	after Mark
}

// Expired returns the offset before which the policy keeps nothing at nowMs. A
// batch goes when it is older than MaxAgeMs, or when MaxBytes were written after it. One that is
// only in the object store goes with the last of its block, so that retention fetches no records.
// The leader acts on this with a trim, so that every replica cuts at the same place.
func (p *Partition) Expired(ctx context.Context, history statemachine.History, policy Policy, nowMs int64) (before int64, err error) {
	return p.expired(ctx, history, policy, nowMs, false)
}

// ExpiredLocally is Expired for the replicas' own copy. It never returns less than the local start.
func (p *Partition) ExpiredLocally(ctx context.Context, history statemachine.History, policy Policy, nowMs int64) (before int64, err error) {
	return p.expired(ctx, history, policy, nowMs, true)
}

func (p *Partition) expired(ctx context.Context, history statemachine.History, policy Policy, nowMs int64, locally bool) (before int64, err error) {
	remembered := &p.oldest
	if locally {
		remembered = &p.oldestLocal
	}
	p.mu.RLock()
	oldest := *remembered
	p.mu.RUnlock()
	before, err = inspect(ctx, p, history, func(v *view) (int64, error) {
		if locally {
			v.LogStart = v.localStart
		}
		if policy.CompactFirstMs > 0 {
			dirty, found, err := p.oldestDirty(v)
			if err != nil {
				return 0, err
			}
			if found && dirty.appendTimeMs <= policy.CompactFirstMs {
				policy.MaxBytes = -1
			}
		}
		kept := func(after Mark) bool {
			return (policy.MaxAgeMs < 0 || nowMs-after.appendTimeMs <= policy.MaxAgeMs) &&
				(policy.MaxBytes < 0 || v.active.end.totalBytes-after.totalBytes < policy.MaxBytes)
		}
		if oldest.known && oldest.start == v.LogStart && oldest.run == v.compacted.GetRun() && kept(oldest.after) {
			return v.LogStart, nil
		}
		if extent, _, err := (remote{v, policy.NoWait}).find(kept); extent != nil {
			start := max(extent.GetFirstOffset(), v.LogStart)
			if err == nil {
				oldest = oldestBatch{true, start, v.compacted.GetRun(), endOf(extent)}
			} else if policy.NoWait {
				err = nil
			}
			return start, err
		}
		b, found, err := v.firstLocalBatch(kept)
		if !found {
			return v.LastStable, err
		}
		oldest = oldestBatch{true, max(b.Offset, v.LogStart), v.compacted.GetRun(), b.after}
		return min(oldest.start, v.LastStable), err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	*remembered = oldest
	return before, err
}

// SetSegmentAge sets how much append time the active segment may cover while it
// holds trimmed or compacted records. Only whole segments leave the disk.
func (p *Partition) SetSegmentAge(ms int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.segmentAgeMs = ms
}

// Retain implements statemachine.Machine.
func (p *Partition) Retain(ctx context.Context, history statemachine.History) (statemachine.Retention, error) {
	p.mu.RLock()
	segmentAgeMs := p.segmentAgeMs
	p.mu.RUnlock()
	return inspect(ctx, p, history, func(v *view) (retention statemachine.Retention, _ error) {
		from := v.firstDirtyOffset()
		if from == 0 {
			return retention, nil
		}
		number, err := v.search(func(s summary) bool { return s.end.offset > from })
		if err != nil {
			return retention, err
		}
		retention.From = v.active.first.index
		if number < len(v.segments) {
			retention.From = v.segments[number]
		}
		if i := v.findChunk(func(m Mark) bool { return m.offset > v.localStart }); i < len(v.compacted.GetChunks()) {
			retention.From = min(retention.From, v.compacted.GetChunks()[i].GetIndex())
		}
		if pending := v.compacting.GetChunks(); len(pending) > 0 {
			retention.From = min(retention.From, pending[0].GetIndex())
		}
		v.sealed.forgetBefore(retention.From)
		if from <= v.active.first.offset {
			return retention, nil
		}
		retention.Roll = from == v.HighWatermark
		if !retention.Roll {
			err = v.scan(v.active, v.active.first, 1, func(first Batch) bool {
				retention.Roll = v.active.end.appendTimeMs-first.AppendTimeMs >= segmentAgeMs
				return false
			})
		}
		return retention, err
	})
}

// HeldFrom returns the offset from which a log has all records, given its base and
// the partition's end there. That is past the log start only on a replica that has
// yet to receive the trim, compaction or objects that let its leader drop the rest.
func (p *Partition) HeldFrom(baseIndex uint64, baseEnd int64) int64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if max(p.localStart(), p.compacted.current.GetThroughOffset()) < baseEnd {
		return baseEnd
	}
	from := p.start
	for _, chunk := range p.compacted.current.GetChunks() {
		if chunk.GetIndex() <= baseIndex && chunk.GetEndOffset() > p.localStart() {
			from = max(from, chunk.GetEndOffset())
		}
	}
	return from
}
