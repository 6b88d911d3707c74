package partition

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// A state with objects has a version of its own, since a reader that ignored them would take their offsets for lost.
const stateVersion, tieredStateVersion = 2, 3

func emptyState() *statepb.PartitionState {
	return &statepb.PartitionState{Version: stateVersion, MaxEventTimeMs: noTime, WatermarkMs: watermark.None}
}

// StartSegment implements statemachine.Machine.
func (p *Partition) StartSegment(first uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	start := p.active.end
	start.index, start.maxEventTimeMs = first, noTime
	p.active = segmentIndex{summary: summary{first: start, end: start}, marks: []Mark{start}}
}

// activeIndex returns a copy that later entries do not change: the slices only grow.
func (p *Partition) activeIndex() segmentIndex {
	s := p.active
	s.stableOffset, s.maxEventTimeEverMs = p.offsets().LastStable, p.maxEventTimeMs
	return s
}

// Checkpoint implements statemachine.Machine.
func (p *Partition) Checkpoint() (state, lookup []byte, err error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	end, version := p.active.end, uint32(stateVersion)
	if p.tiered.Tiered != nil {
		version = tieredStateVersion
	}
	// The three parts make one message, with its fields in their usual order.
	state, err = proto.Marshal(&statepb.PartitionState{
		Version: version, StartOffset: p.start, EndOffset: end.offset, AppendTimeMs: end.appendTimeMs,
		TotalBytes: end.totalBytes, MaxEventTimeMs: p.maxEventTimeMs,
	})
	if err == nil {
		state, err = p.producers.appendTo(state)
	}
	if err != nil {
		return nil, nil, err
	}
	state, err = proto.MarshalOptions{}.MarshalAppend(state, &statepb.PartitionState{
		ForgottenThroughMs: p.producers.forgottenThroughMs, WatermarkMs: end.watermarkMs,
		Epochs: p.epochs, Compacted: p.compacted.current, Compacting: p.compacted.pending,
		Holds: p.holds, TrimmedMs: p.trimmedMs, Imported: p.imported, Tiered: p.tiered.Tiered,
	})
	if err != nil {
		return nil, nil, err
	}
	lookup, err = p.activeIndex().encode()
	return state, lookup, err
}

// Restore implements statemachine.Machine.
func (p *Partition) Restore(state, lookup []byte) error {
	stored := emptyState()
	if len(state) > 0 {
		if err := proto.Unmarshal(state, stored); err != nil || stored.GetVersion() < stateVersion || stored.GetVersion() > tieredStateVersion {
			return fmt.Errorf("the partition's state is %w", statemachine.ErrUnreadable)
		}
	}
	var active segmentIndex
	if len(lookup) > 0 {
		var err error
		if active, err = decodeIndex(lookup); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.changed.Broadcast()
	defer p.mu.Unlock()
	p.load(stored)
	if len(lookup) > 0 {
		p.active = active
	}
	return nil
}

func (p *Partition) load(s *statepb.PartitionState) {
	p.start, p.maxEventTimeMs = s.GetStartOffset(), s.GetMaxEventTimeMs()
	p.holds, p.trimmedMs, p.imported = s.GetHolds(), s.GetTrimmedMs(), s.GetImported()
	p.producers.load(s.GetProducers(), s.GetForgottenThroughMs())
	end := Mark{
		offset: s.GetEndOffset(), appendTimeMs: s.GetAppendTimeMs(), totalBytes: s.GetTotalBytes(),
		maxEventTimeMs: noTime, watermarkMs: s.GetWatermarkMs(),
	}
	p.active = segmentIndex{summary: summary{first: end, end: end}, marks: []Mark{end}}
	p.sealed = &sealedIndexes{cache: p.cache, summaries: map[uint64]summary{}}
	p.epochs, p.compacted = s.GetEpochs(), compacted{s.GetCompacted(), s.GetCompacting()}
	p.tiered = tiered{s.GetTiered()}
	p.oldest, p.oldestLocal, p.dirty = oldestBatch{}, oldestBatch{}, Mark{}
}
