// Package partition is the state machine of one partition: offsets, producer sequences, transaction
// visibility, retention and compaction. It is a deterministic function of the partition's log, and knows
// nothing of the network or the clock. It is a part of the broker and carries no promise: any release may change it.
package partition

import (
	"fmt"
	"math"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Partition is a statemachine.Machine. Offsets are assigned as entries are
// applied, so a leader promises nothing in advance, and an entry that is refused
// stays in the log but takes no offset.
type Partition struct {
	cache   *Cache
	remote  *tier.Reader // nil without an object store
	changed changes

	mu               sync.RWMutex
	start, trimmedMs int64
	holds            *statepb.Holds // never changed once stored
	imported         bool
	maxEventTimeMs   int64
	producers        producers
	epochs           leaderEpochs
	compacted        compacted
	tiered           tiered
	// active indexes the current segment. Its end is the partition's end.
	active       segmentIndex
	sealed       *sealedIndexes
	segmentAgeMs int64
	// oldest is for retention, and oldestLocal for local retention.
	oldest, oldestLocal oldestBatch
	unstored            unstored
	dirty               Mark  // see oldestDirty
	lastTrimmed         int64 // not a part of the replicated state
}

// New returns an empty partition that keeps its segments' indexes in cache.
func New(cache *Cache) *Partition {
	p := &Partition{cache: cache, segmentAgeMs: math.MaxInt64}
	p.load(emptyState())
	return p
}

// Offsets are the bounds of a partition.
type Offsets struct {
	LogStart int64
	// LastStable is the first offset of the oldest open transaction, or HighWatermark.
	LastStable int64
	// HighWatermark is the log end offset too, since only committed entries get offsets.
	HighWatermark int64
}

// Offsets returns the partition's bounds.
func (p *Partition) Offsets() Offsets {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.offsets()
}

func (p *Partition) offsets() Offsets {
	end := p.active.end.offset
	return Offsets{LogStart: p.start, LastStable: p.producers.lastStableOffset(end), HighWatermark: end}
}

// Changed returns a channel that is closed when the offsets next move.
func (p *Partition) Changed() <-chan struct{} { return p.changed.Next() }

// Apply implements statemachine.Machine. The result is a *statepb.PartitionResult.
func (p *Partition) Apply(entry segment.Entry) (proto.Message, error) {
	command, header, err := decode(entry)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.changed.Broadcast()
	defer p.mu.Unlock()
	if invariants.Enabled {
		defer p.checkInvariants(p.offsets())
	}
	nowMs := max(command.GetTimeMs(), p.active.end.appendTimeMs)
	var result *statepb.PartitionResult
	var store bool
	switch kind := command.GetKind().(type) {
	case *statepb.PartitionCommand_Trim:
		return p.trim(kind.Trim.GetBeforeOffset(), command.GetTimeMs())
	case *statepb.PartitionCommand_Holds:
		p.setHolds(kind.Holds)
		return nil, nil
	case *statepb.PartitionCommand_ForgetProducers:
		p.producers.forget(nowMs, int(kind.ForgetProducers.GetKeep()), true)
		return nil, nil
	case *statepb.PartitionCommand_FinishImport:
		return nil, p.finishImport(kind.FinishImport)
	case *statepb.PartitionCommand_ImportBatch:
		store, err = p.admitImport(kind.ImportBatch, header)
	case *statepb.PartitionCommand_Chunk:
		p.active.chunkBytes += len(entry.Body)
		return nil, p.compacted.addChunk(entry.Index, kind.Chunk, len(entry.Body))
	case *statepb.PartitionCommand_FinishCompaction:
		return nil, p.finishCompaction(kind.FinishCompaction, command.GetTimeMs(), nowMs)
	case *statepb.PartitionCommand_AddObject:
		return nil, p.addObject(kind.AddObject)
	case *statepb.PartitionCommand_AddPage:
		return nil, p.addPage(kind.AddPage.GetPage())
	case *statepb.PartitionCommand_ForgetObjects:
		return nil, p.forgetObjects(kind.ForgetObjects)
	case *statepb.PartitionCommand_DropLocal:
		return nil, p.dropLocal(kind.DropLocal.GetObjects())
	case *statepb.PartitionCommand_Append:
		result, err = p.producers.admit(header, kind.Append, p.active.end, nowMs, command.GetKeepRecentProducers())
		store = err == nil && !result.GetDuplicate()
	case *statepb.PartitionCommand_Marker:
		result = &statepb.PartitionResult{Offset: p.active.end.offset, AppendTimeMs: nowMs}
		var ended *openTransaction
		ended, err = p.producers.endTransaction(kind.Marker, nowMs, command.GetKeepRecentProducers())
		store = ended != nil
		if store && !kind.Marker.GetCommit() {
			p.active.addAborted(Aborted{kind.Marker.GetProducerId(), ended.firstOffset, p.active.end.offset})
		}
	default:
		return nil, fmt.Errorf("a partition command is %w", statemachine.ErrUnreadable)
	}
	if store {
		p.epochs = p.epochs.with(entry.Term, p.active.end.offset)
		times := eventTimesOf(command, header)
		p.active.add(entry, p.active.end.offsetOf(command), header, nowMs, times)
		p.maxEventTimeMs = max(p.maxEventTimeMs, times.maxMs)
	} else {
		p.active.refused = append(p.active.refused, entry.Index)
	}
	return result, err
}

// checkInvariants follows an entry, before which the bounds were as given.
func (p *Partition) checkInvariants(before Offsets) {
	now := p.offsets()
	if now.LogStart > now.LastStable || now.LastStable > now.HighWatermark || now.LastStable < before.LastStable || now.HighWatermark < before.HighWatermark || now.LogStart < before.LogStart {
		invariants.Violated("the partition's bounds went from %+v to %+v", before, now)
	}
	if roots := p.tiered.GetExtents(); len(roots) > 0 && (roots[0].GetFirstOffset() > now.LogStart || p.localStart() > p.tiered.endOffset() || p.tiered.endOffset() > now.LastStable) {
		invariants.Violated("the objects %v do not fit the bounds %+v", p.tiered, now)
	}
	for id, t := range p.producers.open.byProducer {
		if owner, known := p.producers.table.get(id); !known || owner.epoch != t.Epoch || t.firstOffset >= now.HighWatermark || t.firstOffset < now.LastStable {
			invariants.Violated("the open transaction %+v does not fit its producer %+v", t, owner)
		}
	}
}

func decode(entry segment.Entry) (*statepb.PartitionCommand, batch.Header, error) {
	command := new(statepb.PartitionCommand)
	var header batch.Header
	err := proto.Unmarshal(entry.Head, command)
	if err == nil && (command.GetAppend() != nil || command.GetMarker() != nil || command.GetImportBatch() != nil) {
		header, err = batch.ParseHeader(entry.Body)
	}
	if err != nil {
		return nil, header, fmt.Errorf("entry %d is %w: %w", entry.Index, statemachine.ErrUnreadable, err)
	}
	return command, header, nil
}

// trim stops at an open transaction, so that the last stable offset is always in the log.
func (p *Partition) trim(before, timeMs int64) (proto.Message, error) {
	offsets := p.offsets()
	if before > offsets.HighWatermark {
		return nil, errcode.OffsetOutOfRange(before, offsets.LogStart, offsets.HighWatermark)
	}
	if before > p.start {
		if err := p.checkNotHeld(timeMs); err != nil {
			return nil, err
		}
	}
	if start := min(before, offsets.LastStable); start > p.start {
		p.start, p.trimmedMs = start, max(p.trimmedMs, timeMs, p.active.end.appendTimeMs)
		p.tiered = p.tiered.trimmed(start)
	}
	p.lastTrimmed = p.start - offsets.LogStart
	return &statepb.PartitionResult{Offset: p.start}, nil
}

// LastTrimmed returns how many offsets the last trim that succeeded removed.
func (p *Partition) LastTrimmed() int64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.lastTrimmed
}
