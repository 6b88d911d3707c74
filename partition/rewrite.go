package partition

import (
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// rewrite appends the survivors and puts them in force. Markers and aborted records are not among them.
func (c *compactor) rewrite() error {
	err := c.each(c.start, c.through.offset, func(b Batch, visible bool) (bool, error) {
		c.throughTerm, c.through.watermarkMs = b.Term, b.after.watermarkMs
		if !visible {
			return true, nil
		}
		return true, c.keep(b)
	})
	// A Kafka consumer's position reaches the end only by way of a batch.
	if err == nil && c.writtenThrough < c.through.offset {
		last := Batch{Data: batch.Empty(c.through.appendTimeMs), Offset: c.through.offset - 1, AppendTimeMs: c.through.appendTimeMs, Term: c.throughTerm}
		last.before, last.after = c.through, c.through
		err = c.write(last, c.through.offset, noTime)
	}
	if err == nil {
		err = c.flush()
	}
	if err != nil {
		return err
	}
	return c.Commit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_FinishCompaction{FinishCompaction: &statepb.FinishCompaction{
		Run: c.Run, Chunks: c.chunks, ThroughBytes: c.through.totalBytes, OldestTombstoneMs: c.oldestTombstoneMs, StartedMs: c.NowMs,
	}}}, nil)
}

func (c *compactor) keep(b Batch) (err error) {
	seenBefore := b.compactedMs != 0
	if !seenBefore {
		b.compactedMs = max(c.NowMs, 1)
	}
	maxEventTimeMs := int64(noTime)
	b.Data, err = batch.Filter(b.Data, func(r batch.Record) bool {
		offset := b.Offset + int64(r.OffsetDelta)
		if offset < c.start || (r.Key != nil && c.keys.superseded(r.Key, offset)) {
			return false
		}
		if r.Key != nil && r.Value == nil {
			if seenBefore && c.NowMs-b.compactedMs > c.Policy.TombstoneMs && offset < c.Unread() {
				return false
			}
			c.oldestTombstoneMs = min(c.oldestTombstoneMs, b.compactedMs)
		}
		maxEventTimeMs = max(maxEventTimeMs, r.TimeMs)
		return true
	})
	if b.Data == nil || err != nil {
		return err
	}
	return c.write(b, b.End(), maxEventTimeMs)
}

func (c *compactor) write(b Batch, end, maxEventTimeMs int64) error {
	if len(c.body) > 0 && len(c.body)+len(b.Data) > c.Policy.ChunkBytes {
		if err := c.flush(); err != nil {
			return err
		}
	}
	if c.chunk == nil {
		c.chunk = &statepb.Chunk{Run: c.Run, Number: c.chunks, MaxEventTimeMs: noTime}
	}
	c.body, c.writtenThrough = appendToChunk(c.body, b), end
	c.chunk.EndOffset, c.chunk.AppendTimeMs = end, b.AppendTimeMs
	c.chunk.MaxEventTimeMs = max(c.chunk.MaxEventTimeMs, maxEventTimeMs)
	return nil
}

func (c *compactor) flush() error {
	chunk, body := c.chunk, c.body
	c.chunk, c.body = nil, nil
	c.chunks++
	return c.Commit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Chunk{Chunk: chunk}}, body)
}
