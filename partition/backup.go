package partition

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Bounds returns what a backup needs to know of the partition before it reads.
func (p *Partition) Bounds() *api.PartitionBounds {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return boundsOf(p.status(), p.trimmedMs, p.compacted.current)
}

func boundsOf(s Status, trimmedMs int64, run *statepb.Compacted) *api.PartitionBounds {
	return &api.PartitionBounds{
		StartOffset: s.LogStart, EndOffset: s.HighWatermark, TransactionOpen: s.LastStable < s.HighWatermark,
		AppendTimeMs: s.LastAppendMs, TrimmedMs: trimmedMs, CompactedMs: run.GetFinishedMs(),
	}
}

// Export reads batches as they are stored, with the bounds of the same moment.
func (p *Partition) Export(ctx context.Context, history statemachine.History, offset int64, maxBytes int) (*api.ExportPartitionResponse, error) {
	return inspect(ctx, p, history, func(v *view) (*api.ExportPartitionResponse, error) {
		response := &api.ExportPartitionResponse{Bounds: boundsOf(v.Status, v.trimmedMs, v.compacted)}
		if offset < v.LogStart || offset >= v.HighWatermark {
			return response, nil
		}
		if offset < v.compacted.GetThroughOffset() {
			response.Compaction = max(v.compacted.GetRun(), 1)
		}
		result, err := v.read(ReadRequest{Offset: offset, MaxBytes: maxBytes})
		for _, b := range result.Batches {
			response.Batches = append(response.Batches, &api.StoredBatch{
				Data: b.Data, Offset: b.Offset, AppendTimeMs: b.AppendTimeMs, MaxEventTimeMs: b.maxEventTimeMs,
				WatermarkMs: watermark.Optional(b.after.watermarkMs), Outcome: b.outcome,
			})
		}
		return response, err
	})
}

func outcomeOf(command *statepb.PartitionCommand) *api.Outcome {
	if m := command.GetMarker(); m != nil {
		return &api.Outcome{Committed: m.GetCommit(), CommitTimeMs: m.GetCommitTimeMs(), OverrunMs: m.GetOverrunMs()}
	}
	return command.GetImportBatch().GetOutcome()
}

// LastWriteMs returns the append time of the last batch of a producer's open transaction, or 0.
func (p *Partition) LastWriteMs(producerID int64) int64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.producers.open.byProducer[producerID] == nil {
		return 0
	}
	writer, _ := p.producers.table.get(producerID)
	return writer.activeMs
}

// admitImport decides on a batch from a backup. A copy of one that is stored is no error.
// Of its producer, only an open transaction is remembered: none of them writes to a restored topic.
func (p *Partition) admitImport(c *statepb.ImportBatch, header batch.Header) (store bool, err error) {
	switch end := p.active.end.offset; {
	case c.GetEndOffset() < end:
		return false, nil
	case c.GetEndOffset() > end || p.imported:
		return false, errcode.New(errcode.OutOfOrderSequence, "the batch at offset %d follows offset %d, but the partition ends at %d", c.GetOffset(), c.GetEndOffset(), end)
	}
	ps, id := &p.producers, header.ProducerID
	open := ps.open.byProducer[id]
	switch {
	case header.Control() && open != nil:
		if !c.GetOutcome().GetCommitted() {
			p.active.addAborted(Aborted{id, open.firstOffset, c.GetOffset()})
		}
		ps.drop(id)
	case !header.Control() && header.Transactional() && open == nil:
		writer, _ := ps.table.get(id)
		ps.touch(&writer, 0)
		ps.open.begin(id, &openTransaction{Transaction: Transaction{Epoch: writer.epoch}, firstOffset: c.GetOffset(), openWatermarkMs: p.active.end.watermarkMs})
	}
	return true, nil
}

// finishImport aborts without markers, so that the partition ends exactly at the cut.
func (p *Partition) finishImport(c *statepb.FinishImport) error {
	end := p.active.end.offset
	if p.imported {
		return nil
	} else if c.GetEndOffset() != end || c.GetStartOffset() < 0 || c.GetStartOffset() > end {
		return errcode.New(errcode.OutOfOrderSequence, "the import is of offsets %d to %d, but the partition ends at %d", c.GetStartOffset(), c.GetEndOffset(), end)
	}
	for _, id := range slices.Sorted(maps.Keys(p.producers.open.byProducer)) {
		p.active.addAborted(Aborted{id, p.producers.open.byProducer[id].firstOffset, end})
		p.producers.drop(id)
	}
	p.start, p.imported = c.GetStartOffset(), true
	p.tiered = p.tiered.trimmed(p.start)
	return nil
}

// offsetOf returns the offset of the batch that follows a mark. Only an imported one can leave a gap.
func (m Mark) offsetOf(command *statepb.PartitionCommand) int64 {
	return cmp.Or(command.GetImportBatch().GetOffset(), m.offset)
}
