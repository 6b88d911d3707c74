package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// CompactionPolicy says when to compact, and how much memory to use.
type CompactionPolicy struct {
	// A run starts when at least MinDirtyRatio of the partition is not yet compacted,
	// and that part has MinDirtyBytes or began MinDirtyAgeMs ago; or when it began MaxLagMs ago.
	MinDirtyRatio float64
	MinDirtyBytes int64
	MinDirtyAgeMs int64
	MaxLagMs      int64
	// Records younger than MinLagMs are left as they are.
	MinLagMs int64
	// A tombstone is kept for TombstoneMs after the run that first saw it.
	TombstoneMs int64
	// A run holds about MaxKeys keys in memory, at 30 bytes each. With more, it uses its Scratch.
	MaxKeys int
	// ChunkBytes is how much is read, and written, at a time.
	ChunkBytes int
}

// Compaction is one run, on a partition's leader.
type Compaction struct {
	Policy  CompactionPolicy
	History statemachine.History
	Scratch Scratch
	NowMs   int64
	// Run differs from that of any other run that could be in the log beside it.
	Run uint64
	// Unread returns the first offset that a protected group has yet to read. Tombstones from there on
	// are kept. It is called only if the answer matters, and must give the same one each time. Nil protects none.
	Unread func() int64
	// Admit is told how much disk the run will take, before it writes to Scratch and before it writes to the log.
	Admit func(bytes int64) error
	// Commit returns once a command has been applied.
	Commit func(command *statepb.PartitionCommand, body []byte) error
}

// Compact keeps the latest record of each key, if the policy says that it is time, and reports whether it did.
func (p *Partition) Compact(ctx context.Context, c Compaction) (done bool, err error) {
	if c.Unread == nil {
		c.Unread = func() int64 { return math.MaxInt64 }
	}
	run := &compactor{Compaction: c, partition: p, ctx: ctx, oldestTombstoneMs: math.MaxInt64}
	if due, err := inspect(ctx, p, c.History, run.plan); err != nil || !due {
		return false, err
	}
	if err := run.collectKeys(); err != nil {
		return false, err
	}
	if run.through.offset <= run.start || (run.through.offset <= run.dirtyFrom && !run.tombstonesDue) {
		return false, nil
	}
	newJudge := func() judge { return run.keys.superseded }
	if run.keys == nil {
		defer func() { err = errors.Join(err, c.Scratch.Clear()) }()
		file, err := c.Scratch.create("superseded")
		if err != nil {
			return false, err
		}
		defer func() { _ = file.Close() }() // nothing in it has to last
		spilled, err := run.spill(file)
		if err != nil {
			return false, err
		}
		newJudge = spilled.reader
	}
	// What a failed run has written stays on disk until a later one succeeds. So a
	// dry run first finds any damage, and how much room is needed.
	var bytes int64
	dryRun := *run
	dryRun.Commit = func(_ *statepb.PartitionCommand, body []byte) error {
		bytes += int64(len(body))
		return nil
	}
	if err := dryRun.rewrite(newJudge()); err != nil {
		return false, err
	}
	if err := c.Admit(bytes); err != nil {
		return false, err
	}
	return true, run.rewrite(newJudge())
}

// A judge reports whether a record's key has a later offset. It is asked in the order of the offsets.
type judge func(key []byte, offset int64) (superseded bool, err error)

// CompactionPending reports whether a run has written chunks and not finished.
// They pin their segments until another run, or a FinishCompaction with no chunks.
func (p *Partition) CompactionPending() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.compacted.pending != nil
}

type compactor struct {
	Compaction
	partition *Partition
	ctx       context.Context

	// start follows the log start, which trims move while the run goes on.
	start, dirtyFrom, limit int64
	tombstonesDue           bool
	// keys is nil if the dirty records have more than it can hold.
	keys                     *keyTable
	dirtyRecords, dirtyBytes int64
	// through is the end of what this run covers, and throughTerm the term there.
	through     Mark
	throughTerm uint64

	body              []byte
	chunk             *statepb.Chunk
	chunks            uint32
	writtenThrough    int64
	oldestTombstoneMs int64
}

func (c *compactor) plan(v *view) (due bool, err error) {
	if v.localStart > v.LogStart {
		return false, nil
	}
	c.start, c.dirtyFrom, c.limit = v.LogStart, v.firstDirtyOffset(), v.LastStable
	c.through = Mark{offset: v.compacted.GetThroughOffset(), totalBytes: v.compacted.GetThroughBytes()}
	var cleanBytes int64
	if chunks := v.compacted.GetChunks(); c.start < c.dirtyFrom {
		last := chunks[len(chunks)-1]
		cleanBytes, c.through.appendTimeMs = last.GetTotalBytes(), last.GetAppendTimeMs()
		// A run for a tombstone that has to stay would be due again at once.
		c.tombstonesDue = c.NowMs-v.compacted.GetOldestTombstoneMs() > c.Policy.TombstoneMs && c.Unread() >= c.dirtyFrom
	}
	if c.tombstonesDue || c.dirtyFrom >= c.limit {
		return c.tombstonesDue, nil
	}
	first, found, err := c.partition.oldestDirty(v)
	if !found || err != nil {
		return false, err
	}
	ageMs, dirtyBytes := c.NowMs-first.appendTimeMs, v.active.end.totalBytes-first.totalBytes
	worthIt := dirtyBytes >= c.Policy.MinDirtyBytes || ageMs >= c.Policy.MinDirtyAgeMs
	if ageMs < c.Policy.MinLagMs || (!worthIt && ageMs < c.Policy.MaxLagMs) {
		return false, nil
	}
	// Only what the run could cover counts, or a long lag or transaction would make it run without end.
	held, found, err := v.firstBatch(func(m Mark) bool {
		return m.offset > c.dirtyFrom && (m.offset > c.limit || c.NowMs-m.appendTimeMs < c.Policy.MinLagMs)
	})
	if found {
		dirtyBytes = held.before.totalBytes - first.totalBytes
	}
	return ageMs >= c.Policy.MaxLagMs || float64(dirtyBytes) >= c.Policy.MinDirtyRatio*float64(dirtyBytes+cleanBytes), err
}

// oldestDirty returns the bytes before the first dirty batch and its append time. It
// remembers them, so that a partition with nothing to do is checked without I/O.
func (p *Partition) oldestDirty(v *view) (Mark, bool, error) {
	p.mu.RLock()
	known := p.dirty
	p.mu.RUnlock()
	if known.index != 0 && known.offset == v.firstDirtyOffset() {
		return known, true, nil
	}
	b, found, err := v.firstBatch(func(m Mark) bool { return m.offset > v.firstDirtyOffset() })
	if found && err == nil {
		known = Mark{index: b.after.index, offset: v.firstDirtyOffset(), appendTimeMs: b.AppendTimeMs, totalBytes: b.before.totalBytes}
		p.mu.Lock()
		p.dirty = known
		p.mu.Unlock()
	}
	return known, found, err
}

// each visits the batches from one offset to another, which ends a batch. It skips those that are trimmed before it gets
// to them. That misleads no judge: a record is trimmed only after all that it supersedes.
func (c *compactor) each(from, to int64, visit func(b Batch, visible bool) (more bool, err error)) error {
	request := ReadRequest{Offset: from, MaxBytes: c.Policy.ChunkBytes, Committed: true}
	for request.Offset < to {
		result, err := c.partition.Read(c.ctx, c.History, request)
		if errcode.CodeOf(err) == errcode.OutOfRange && result.LogStart > request.Offset {
			c.start, request.Offset = result.LogStart, result.LogStart
			continue
		} else if err != nil {
			return err
		}
		if len(result.Batches) == 0 {
			return fmt.Errorf("nothing was read at offset %d", request.Offset)
		}
		for _, b := range result.Batches {
			if b.Offset >= to {
				return nil
			}
			// One read can hold hundreds of batches that each decompress to 64 MiB.
			if err := c.ctx.Err(); err != nil {
				return err
			}
			if more, err := visit(b, result.Visible(b)); !more || err != nil {
				return err
			}
		}
		request.Offset, request.Resume = result.Next, result.Resume
	}
	return nil
}

// collectKeys finds how far the lag and the stable offset let the run go, and notes the latest offset of each key up to there.
func (c *compactor) collectKeys() error {
	c.keys = newKeyTable(int(min(int64(c.Policy.MaxKeys), max(c.limit-c.dirtyFrom, 0))))
	return c.each(c.dirtyFrom, c.limit, func(b Batch, visible bool) (bool, error) {
		if c.NowMs-b.AppendTimeMs < c.Policy.MinLagMs {
			return false, nil
		}
		c.through, c.throughTerm = b.after, b.Term
		if !visible {
			return true, nil
		}
		c.dirtyRecords, c.dirtyBytes = c.dirtyRecords+int64(b.Header.Count), c.dirtyBytes+int64(len(b.Data))
		return true, c.collect(b)
	})
}

func (c *compactor) collect(b Batch) error {
	if c.keys == nil {
		return nil
	}
	for record, err := range batch.Records(b.Data) {
		if err != nil {
			return err
		}
		if offset := b.Offset + int64(record.OffsetDelta); record.Key != nil && offset >= c.dirtyFrom && !c.keys.put(record.Key, offset) {
			c.keys = nil
			break
		}
	}
	return nil
}

// rewrite appends the survivors and puts them in force. Markers and aborted records are not among them.
func (c *compactor) rewrite(superseded judge) error {
	err := c.each(c.start, c.through.offset, func(b Batch, visible bool) (bool, error) {
		c.throughTerm, c.through.watermarkMs = b.Term, b.after.watermarkMs
		if !visible {
			return true, nil
		}
		return true, c.keep(b, superseded)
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

func (c *compactor) keep(b Batch, superseded judge) (err error) {
	seenBefore := b.compactedMs != 0
	if !seenBefore {
		b.compactedMs = max(c.NowMs, 1)
	}
	maxEventTimeMs := int64(noTime)
	var judgeErr error
	b.Data, err = batch.Filter(b.Data, func(r batch.RecordView) bool {
		offset := b.Offset + int64(r.OffsetDelta)
		if offset < c.start || judgeErr != nil {
			return false
		}
		if r.Key != nil {
			var gone bool
			gone, judgeErr = superseded(r.Key, offset)
			if gone {
				return false
			}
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
	if err := cmp.Or(err, judgeErr); b.Data == nil || err != nil {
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
