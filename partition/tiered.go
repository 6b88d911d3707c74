package partition

import (
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/tier"
)

// Tiered storage (KIP-405) goes through the log in three steps, each an entry of the leader's:
//
//  1. AddObject, once an object is stored and has been read back. Until then the object counts for nothing.
//  2. AddPage, now and then, so that the state does not grow with the number of objects.
//  3. DropLocal, which moves readers over to the objects. Old segments then go as they do after a trim.
//
// ForgetObjects undoes the first step for an object that has been lost before the third.
// A trim drops the extents below the log start, and only then may their objects be deleted.
//
// The obvious way is to upload segment files, as Kafka does. But segments differ between replicas, are addressed by
// Raft index, and hold refused batches. An object has only the batches below the last stable offset, with all
// that a reader needs to know of them, so it never changes and any replica can read it.
//
// Invariants:
//
//   - log start <= local start <= remote end <= last stable offset, where the last two are at least the log start.
//   - The extents cover the offsets from the log start to the remote end, without a gap.
//   - No compaction comes into force while readers use an object, and one that does drops the extents.

// tiered is nil while the store has nothing of the partition. It is never changed once stored.
type tiered struct{ *statepb.Tiered }

var errObjectSuperseded = errcode.New(errcode.Unavailable, "the object does not follow those that the partition has")

func (t tiered) endOffset() int64 {
	if extents := t.GetExtents(); len(extents) > 0 {
		return extents[len(extents)-1].GetEndOffset()
	}
	return 0
}

func (t tiered) with(extents []*statepb.Extent) tiered {
	if len(extents) == 0 {
		return tiered{}
	}
	return tiered{&statepb.Tiered{Extents: extents, Dropped: t.GetDropped()}}
}

func (t tiered) trimmed(start int64) tiered { return t.with(tier.After(t.GetExtents(), start)) }

func (p *Partition) addObject(c *statepb.AddObject) error {
	index, end := c.GetIndex(), p.tiered.endOffset()
	if index.GetFirstOffset() < end || index.GetFirstOffset() > max(end, p.start) || index.GetEndOffset() <= max(end, p.start) ||
		index.GetEndOffset() > p.offsets().LastStable || c.GetCompactionRun() != p.compacted.current.GetRun() {
		return errObjectSuperseded
	}
	p.tiered = p.tiered.with(append(slices.Clip(p.tiered.GetExtents()), index))
	return nil
}

func (p *Partition) addPage(page *statepb.Extent) error {
	extents := p.tiered.GetExtents()
	from := len(extents) - len(tier.After(extents, page.GetFirstOffset()))
	to := len(extents) - len(tier.After(extents, page.GetEndOffset()))
	if from >= to || extents[to-1].GetEndOffset() != page.GetEndOffset() || max(extents[from].GetFirstOffset(), p.start) < page.GetFirstOffset() {
		return errObjectSuperseded
	}
	p.tiered = p.tiered.with(slices.Concat(extents[:from], []*statepb.Extent{page}, extents[to:]))
	return nil
}

func (p *Partition) forgetObjects(c *statepb.ForgetObjects) error {
	from, extents := c.GetFromOffset(), p.tiered.GetExtents()
	left := p.tiered.with(slices.Concat(extents[:len(extents)-len(tier.After(extents, from))], c.GetKept())).trimmed(p.start)
	if from < p.localStart() || from >= p.tiered.endOffset() || max(left.endOffset(), p.start) != from {
		return errObjectSuperseded
	}
	p.tiered = left
	return nil
}

func (p *Partition) dropLocal(objects *statepb.Extent) error {
	if objects.GetFirstOffset() > p.localStart() || objects.GetEndOffset() <= p.localStart() || objects.GetEndOffset() > p.tiered.endOffset() {
		return errObjectSuperseded
	}
	if p.localStart() > p.start {
		objects = tier.Span(p.tiered.GetDropped(), objects)
	}
	p.tiered = tiered{&statepb.Tiered{Extents: p.tiered.GetExtents(), Dropped: objects}}
	return nil
}

func (p *Partition) localStart() int64 { return max(p.start, p.tiered.GetDropped().GetEndOffset()) }

// Tiers says where a partition's records are.
type Tiers struct {
	// The offsets from LogStart to RemoteEnd are in the store, and those from LocalStart on are on the replicas' disks.
	LogStart, LocalStart, RemoteEnd int64
	// Roots is the top of the manifest. It must not be changed.
	Roots []*statepb.Extent
}

// Tiers takes no I/O.
func (p *Partition) Tiers() Tiers {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return Tiers{LogStart: p.start, LocalStart: p.localStart(), RemoteEnd: max(p.start, p.tiered.endOffset()), Roots: p.tiered.GetExtents()}
}

// UseTier gives the partition its way to the object store, before the first read.
func (p *Partition) UseTier(reader *tier.Reader) { p.remote = reader }
