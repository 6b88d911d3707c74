package partition

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// remote is a view's part that is read from the object store: the offsets from its log start to its local start.
type remote struct {
	*view
	// noWait has a node that is not in memory fail with tier.ErrCold. The partition's watchers hear when it is.
	noWait bool
}

func endOf(e *statepb.Extent) Mark {
	return Mark{offset: e.GetEndOffset(), appendTimeMs: e.GetAppendTimeMs(), totalBytes: e.GetTotalBytes(), maxEventTimeMs: e.GetMaxEventTimeMs()}
}

// load fails with the offsets that cannot be read.
func (r remote) load(e *statepb.Extent) (node *tier.Node, err error) {
	p := r.partition
	switch {
	case p.remote == nil:
		err = errors.New("the partition's leader was started without --object-store")
	case r.noWait:
		node, err = p.remote.Try(e, &p.changed, r.lease)
	default:
		node, err = p.remote.Await(r.ctx, e, r.lease)
	}
	from, resume := max(e.GetFirstOffset(), r.LogStart), min(e.GetEndOffset(), r.localStart)
	switch {
	case err == nil || errors.Is(err, tier.ErrCold):
		return node, err
	case p.Offsets().LogStart >= e.GetEndOffset():
		return nil, segment.ErrDropped // It has been trimmed, and deleted, since the view was taken.
	case errors.Is(err, tier.ErrDamaged):
		return nil, errcode.New(errcode.DataDamaged, "offsets %d to %d cannot be read: %v; reading can resume at %d", from, resume-1, err, resume)
	}
	return nil, errcode.New(errcode.Unavailable, "offsets %d to %d are only in the object store, which cannot be read now: %v", from, resume-1, err)
}

// find returns the first retained block after which passed holds, and its object's index. With an error, it returns the smallest
// extent that it found the block to be in. It returns no extent if the block would have no offset below the local start.
func (r remote) find(passed func(Mark) bool) (found *statepb.Extent, index *tier.Node, err error) {
	if r.LogStart >= r.localStart || !passed(endOf(r.tiered.GetDropped())) {
		return nil, nil, nil
	}
	for extents := r.tiered.GetExtents(); ; extents = index.GetExtents() {
		extents = tier.After(extents, r.LogStart)
		i := sort.Search(len(extents), func(i int) bool { return passed(endOf(extents[i])) })
		if i == len(extents) || extents[i].GetFirstOffset() >= r.localStart {
			return nil, nil, nil
		}
		if found = extents[i]; found.GetHeight() == tier.BlockHeight {
			return found, index, nil
		}
		if index, err = r.load(found); err != nil {
			return found, nil, err
		}
	}
}

// scanBlock visits a block's batches until visit returns false.
func (r remote) scanBlock(block *statepb.Extent, visit func(Batch) bool) error {
	node, err := r.load(block)
	if err != nil {
		return err
	}
	for stored, data := range node.All() {
		b := Batch{
			Data: data, Offset: stored.GetOffset(), AppendTimeMs: stored.GetAppendTimeMs(), Term: stored.GetTerm(),
			maxEventTimeMs: stored.GetMaxEventTimeMs(), outcome: stored.GetOutcome(),
			before: Mark{watermarkMs: watermark.FromOptional(stored.WatermarkBeforeMs)},
			after: Mark{
				offset: stored.GetEndOffset(), appendTimeMs: stored.GetAppendTimeMs(), totalBytes: stored.GetTotalBytes(),
				watermarkMs: watermark.FromOptional(stored.WatermarkMs),
			},
		}
		if b.Header, err = batch.ParseHeader(data); err != nil || !visit(b) {
			break
		}
	}
	return err
}

// lookInBlock is scanBlock for a search, which will not read on.
func (r remote) lookInBlock(block *statepb.Extent, visit func(Batch) bool) error {
	err := r.scanBlock(block, visit)
	if err == nil {
		r.partition.remote.Release(block)
	}
	return err
}

// read fills a result from one object, and has the blocks after it fetched. It waits for the first block at most.
func (r remote) read(request ReadRequest, result *ReadResult, collect func(Batch) bool) error {
	from := request.Offset
	block, index, err := r.find(func(m Mark) bool { return m.offset > from })
	if err != nil || block == nil {
		return err
	}
	window, more, blockBytes := 0, true, 0
	for _, block := range tier.After(index.GetExtents(), from) {
		// A read that takes a small part of a block would hold all of it, and so would the next.
		room := request.MaxBytes - blockBytes
		if !more || block.GetFirstOffset() >= r.localStart || (2*room < request.MaxBytes && room < int(block.GetLength())) {
			break
		}
		err := r.scanBlock(block, func(b Batch) bool {
			more = collect(b)
			return more
		})
		if err != nil && len(result.Batches) == 0 {
			return err
		} else if err != nil {
			break // What came before a failure is served first.
		}
		if result.Next >= block.GetEndOffset() {
			window = r.partition.remote.Finish(index, block)
		}
		r.noWait, blockBytes = true, blockBytes+int(block.GetLength())
	}
	if window > 0 {
		r.partition.remote.Prefetch(r.tiered.GetExtents(), result.Next, r.localStart, window)
	}
	// A caller pays only for the size of its batches, so they must not keep much more in memory. With a lease, Read sees to that.
	if r.lease == nil && 2*result.Bytes() < blockBytes {
		for i := range result.Batches {
			result.Batches[i].Data = slices.Clone(result.Batches[i].Data)
		}
	}
	if request.Committed {
		result.Aborted = abortedIn(index, from, result.Next)
		markAborted(result.Batches, result.Aborted)
	}
	return nil
}

// abortedIn returns the aborted transactions that overlap the offsets from..to of an object, by first offset.
func abortedIn(index *tier.Node, from, to int64) (found []Aborted) {
	for _, a := range index.GetAborts() {
		if a.GetFirstOffset() < to && a.GetMarkerOffset() >= from {
			found = append(found, Aborted{a.GetProducerId(), a.GetFirstOffset(), a.GetMarkerOffset()})
		}
	}
	return found
}

// seekEventTime goes through the extents that may have a late enough record, in order.
func (r remote) seekEventTime(extents []*statepb.Extent, e *eventSearch) {
	for _, extent := range tier.After(extents, r.LogStart) {
		switch {
		case !e.goesOn() || r.tiered.GetDropped().GetMaxEventTimeMs() < e.timeMs || max(extent.GetFirstOffset(), r.LogStart) >= r.localStart:
			return
		case extent.GetMaxEventTimeMs() < e.timeMs:
		case extent.GetHeight() == tier.BlockHeight:
			e.fail(r.lookInBlock(extent, e.visit))
		default:
			node, err := r.load(extent)
			if e.fail(err); err == nil {
				r.seekEventTime(node.GetExtents(), e)
			}
		}
	}
}

// Warm waits until the block with an offset is in memory, if it is only in the store. A caller that holds what
// readers of local data need, such as memory, does this before it takes that, and then reads with NoWait.
func (p *Partition) Warm(ctx context.Context, history statemachine.History, offset int64) error {
	if tiers := p.Tiers(); offset < tiers.LogStart || offset >= tiers.LocalStart {
		return nil
	}
	_, err := inspect(ctx, p, history, func(v *view) (*tier.Node, error) {
		v.lease = new(segment.Lease)
		defer v.lease.Release()
		r := remote{view: v}
		block, _, err := r.find(func(m Mark) bool { return m.offset > offset })
		if err != nil || block == nil {
			return nil, err
		}
		return r.load(block)
	})
	return err
}
