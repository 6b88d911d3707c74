package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sort"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Compaction goes through the log like any other write. The leader appends what
// survives as chunks, and then one entry that switches readers over to them. Old
// segments then go as they do after a trim. So every replica, a new one too, has
// the same data, and a crash at any point leaves the old data in force.

// compacted is the offsets that are served from chunks. Its messages are never changed once stored.
type compacted struct {
	// current covers the offsets below its through_offset.
	current *statepb.Compacted
	// pending is what the run in progress has written.
	pending *statepb.Compacted
}

func (c *compacted) addChunk(index uint64, command *statepb.Chunk, bytes int) error {
	var chunks []*statepb.ChunkRef
	if command.GetNumber() > 0 {
		if chunks = c.pending.GetChunks(); c.pending.GetRun() != command.GetRun() || len(chunks) != int(command.GetNumber()) {
			return errcode.New(errcode.Unavailable, "the compaction was superseded")
		}
	}
	ref := &statepb.ChunkRef{
		Index: index, EndOffset: command.GetEndOffset(), AppendTimeMs: command.GetAppendTimeMs(),
		MaxEventTimeMs: command.GetMaxEventTimeMs(), TotalBytes: int64(bytes),
	}
	if len(chunks) > 0 {
		ref.TotalBytes += chunks[len(chunks)-1].GetTotalBytes()
	}
	c.pending = &statepb.Compacted{Run: command.GetRun(), Chunks: append(chunks, ref)}
	return nil
}

func (p *Partition) finishCompaction(command *statepb.FinishCompaction, timeMs, nowMs int64) error {
	if command.GetChunks() == 0 {
		return p.compacted.finish(command, nowMs)
	}
	err := p.checkNotHeld(timeMs)
	if err == nil && p.localStart() > p.start {
		err = errcode.New(errcode.Unavailable, "a partition with records that are only in the object store cannot be compacted")
	}
	if err != nil {
		p.compacted.pending = nil
		return err
	}
	if err = p.compacted.finish(command, nowMs); err == nil {
		p.tiered = tiered{} // The objects have what the run has removed.
	}
	return err
}

// finish puts a run in force, or drops whatever is pending.
func (c *compacted) finish(command *statepb.FinishCompaction, nowMs int64) error {
	pending := c.pending
	c.pending = nil
	if command.GetChunks() == 0 {
		return nil
	}
	chunks := pending.GetChunks()
	if pending.GetRun() != command.GetRun() || len(chunks) != int(command.GetChunks()) ||
		chunks[len(chunks)-1].GetEndOffset() < c.current.GetThroughOffset() {
		return errcode.New(errcode.Unavailable, "the compaction was superseded")
	}
	c.current = &statepb.Compacted{
		Run: command.GetRun(), Chunks: chunks, ThroughOffset: chunks[len(chunks)-1].GetEndOffset(),
		ThroughBytes: command.GetThroughBytes(), StartedMs: command.GetStartedMs(), FinishedMs: max(nowMs, command.GetStartedMs()),
	}
	c.current.OldestTombstoneMs = inForceSince(c.current, command.GetOldestTombstoneMs())
	return nil
}

// inForceSince turns the time at which a batch was first compacted into that at
// which readers stopped seeing what it superseded.
func inForceSince(run *statepb.Compacted, compactedMs int64) int64 {
	if compactedMs == run.GetStartedMs() {
		return run.GetFinishedMs()
	}
	return compactedMs
}

// A chunk's body is its batches back to back, each behind this header:
//
//	offset (8) | append time (8) | term (8) | first compacted at (8) |
//	watermark before (8) | watermark after (8) | length (4)
const chunkHeaderBytes = 52

func appendToChunk(body []byte, b Batch) []byte {
	for _, field := range []int64{b.Offset, b.AppendTimeMs, int64(b.Term), b.compactedMs, b.before.watermarkMs, b.after.watermarkMs} {
		body = binary.LittleEndian.AppendUint64(body, uint64(field))
	}
	return append(binary.LittleEndian.AppendUint32(body, uint32(len(b.Data))), b.Data...)
}

func nextInChunk(body []byte) (b Batch, rest []byte, err error) {
	le := binary.LittleEndian
	if len(body) < chunkHeaderBytes || uint64(le.Uint32(body[48:])) > uint64(len(body)-chunkHeaderBytes) {
		return b, nil, fmt.Errorf("a compacted chunk is %w", statemachine.ErrUnreadable)
	}
	end := chunkHeaderBytes + int(le.Uint32(body[48:]))
	b = Batch{
		Offset: int64(le.Uint64(body)), AppendTimeMs: int64(le.Uint64(body[8:])), Term: le.Uint64(body[16:]),
		compactedMs: int64(le.Uint64(body[24:])), Data: body[chunkHeaderBytes:end:end],
		before: Mark{watermarkMs: int64(le.Uint64(body[32:]))}, after: Mark{watermarkMs: int64(le.Uint64(body[40:]))},
	}
	b.Header, err = batch.ParseHeader(b.Data)
	return b, body[end:], err
}

// firstDirtyOffset is the first offset that is served from the entries as they were appended.
func (v *view) firstDirtyOffset() int64 { return max(v.localStart, v.compacted.GetThroughOffset()) }

// chunkEnd returns the mark after a chunk. Its bytes are counted back from the
// first dirty batch, so that retention by size sees what is really kept.
func (v *view) chunkEnd(number int) Mark {
	chunks := v.compacted.GetChunks()
	c := chunks[number]
	return Mark{
		offset: c.GetEndOffset(), appendTimeMs: c.GetAppendTimeMs(), maxEventTimeMs: c.GetMaxEventTimeMs(),
		totalBytes: v.compacted.GetThroughBytes() - (chunks[len(chunks)-1].GetTotalBytes() - c.GetTotalBytes()),
	}
}

// findChunk returns the first chunk after which passed holds, or the number of chunks.
func (v *view) findChunk(passed func(Mark) bool) int {
	return sort.Search(len(v.compacted.GetChunks()), func(i int) bool { return passed(v.chunkEnd(i)) })
}

// scanChunk visits a chunk's batches until visit returns false.
func (v *view) scanChunk(number int, visit func(Batch) bool) error {
	chunks, end := v.compacted.GetChunks(), v.chunkEnd(number)
	entries, err := v.history.Read(v.ctx, chunks[number].GetIndex(), chunks[number].GetIndex(), 1)
	if _, ok := errors.AsType[*segment.DamageError](err); ok {
		from := v.localStart
		if number > 0 {
			from = max(from, chunks[number-1].GetEndOffset())
		}
		return errDamaged(from, end.offset)
	} else if err != nil {
		return err
	}
	for body := entries[0].Body; len(body) > 0; {
		var b Batch
		if b, body, err = nextInChunk(body); err != nil {
			return err
		}
		b.compactedMs = inForceSince(v.compacted, b.compactedMs)
		b.maxEventTimeMs = end.maxEventTimeMs // an upper bound
		b.after.offset, b.after.appendTimeMs = b.Offset+int64(b.Header.LastOffsetDelta)+1, b.AppendTimeMs
		b.after.totalBytes = end.totalBytes - int64(len(body))
		if !visit(b) {
			break
		}
	}
	return nil
}
