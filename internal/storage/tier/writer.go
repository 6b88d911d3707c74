package tier

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

const (
	// ObjectBytes is the size at which an object is full. One batch can take it further.
	ObjectBytes = 16 << 20
	// A block is what a reader fetches, and what retention removes, at one time. It ends at any of these.
	blockBytes   = 1 << 20
	blockBatches = 2048
	blockSpan    = time.Hour
	// objectBlocks bounds an index when the blocks are small.
	objectBlocks = 1024
	verifyBytes  = 4 << 20
	// spareBytes is for the batch that takes an object past its size, and for the index.
	spareBytes = 1<<20 + 64<<10
	// putTimeout lets a full object go both ways at 300 KB/s.
	putTimeout = 2 * time.Minute
)

// Writer makes objects, one at a time, in a buffer that it keeps. The zero value is ready for Begin.
type Writer struct {
	// FullBytes, if set, takes the place of ObjectBytes. Blocks are then a sixteenth of it.
	FullBytes int

	object, readBack []byte
	blocks           []*statepb.Extent
	aborts           map[int64]*statepb.TierAbort // by first offset
	// open is the block whose batches are being added, and from where the next one begins.
	open    *statepb.Extent
	batches []*statepb.TierBatch
	from    int64
}

// Begin starts an object that covers the offsets from the given one on. Its first batch may begin before or after that.
func (w *Writer) Begin(firstOffset int64) {
	w.object, w.blocks, w.aborts, w.open, w.batches, w.from = w.object[:0], nil, map[int64]*statepb.TierAbort{}, nil, nil, firstOffset
}

// Room is how many more bytes of batches the object should get. It is not positive once the object is full.
func (w *Writer) Room() int {
	if len(w.blocks) >= objectBlocks {
		return 0
	}
	return cmp.Or(w.FullBytes, ObjectBytes) - len(w.object)
}

// EndOffset is where the object ends so far.
func (w *Writer) EndOffset() int64 { return max(w.from, w.open.GetEndOffset()) }

// Empty reports whether no batch has been added.
func (w *Writer) Empty() bool { return len(w.object) == 0 }

// Add copies the next batch.
func (w *Writer) Add(b *statepb.TierBatch, data []byte) {
	if w.open != nil && (len(w.object)+len(data)-int(w.open.GetPosition()) > cmp.Or(w.FullBytes/(ObjectBytes/blockBytes), blockBytes) ||
		len(w.batches) == blockBatches || b.GetAppendTimeMs()-w.open.GetFirstAppendTimeMs() > blockSpan.Milliseconds()) {
		w.endBlock()
	}
	if w.open == nil {
		w.open = &statepb.Extent{
			FirstOffset: w.from, FirstAppendTimeMs: b.GetAppendTimeMs(), FirstTotalBytes: b.GetTotalBytes() - int64(len(data)),
			MaxEventTimeMs: b.GetMaxEventTimeMs(), Position: int64(len(w.object)),
		}
	}
	// Past its first block an object is likely to fill. To get there by append would copy it four times over.
	if needed := len(w.object) + len(data); needed > max(cap(w.object), blockBytes) {
		w.object = slices.Grow(w.object, max(needed, cmp.Or(w.FullBytes, ObjectBytes))+spareBytes-len(w.object))
	}
	b.Length = uint32(len(data))
	w.object, w.batches = append(w.object, data...), append(w.batches, b)
	w.open.EndOffset, w.open.AppendTimeMs, w.open.TotalBytes = b.GetEndOffset(), b.GetAppendTimeMs(), b.GetTotalBytes()
	w.open.MaxEventTimeMs = max(w.open.MaxEventTimeMs, b.GetMaxEventTimeMs())
}

// AddAbort notes an aborted transaction that overlaps the batches. A repeat does nothing.
func (w *Writer) AddAbort(a *statepb.TierAbort) { w.aborts[a.GetFirstOffset()] = a }

func (w *Writer) endBlock() {
	w.object = appendNode(w.object, &statepb.TierNode{Batches: w.batches}, w.open)
	w.blocks, w.from = append(w.blocks, w.open), w.open.GetEndOffset()
	w.open, w.batches = nil, nil
}

// Destination is where a partition's leader stores objects.
type Destination struct {
	Store  objectstore.Store
	Folder string
	Term   uint64
}

// Store ends an object that is not empty, stores it, reads it back, and returns the extent of its index.
func (w *Writer) Store(ctx context.Context, to Destination) (*statepb.Extent, error) {
	w.endBlock()
	index := Span(w.blocks...)
	index.Height, index.Object, index.Position = IndexHeight, newName(to.Folder, index.GetEndOffset(), to.Term, false), int64(len(w.object))
	node := &statepb.TierNode{Extents: w.blocks}
	for _, block := range w.blocks {
		block.Object = index.GetObject()
	}
	for _, first := range slices.Sorted(maps.Keys(w.aborts)) {
		node.Aborts = append(node.Aborts, w.aborts[first])
	}
	w.object = appendNode(w.object, node, index)
	return index, w.put(ctx, to.Store, index.GetObject())
}

// StorePage is Store for a page of extents, which have one height and follow one another.
func (w *Writer) StorePage(ctx context.Context, to Destination, extents []*statepb.Extent) (*statepb.Extent, error) {
	page := Span(extents...)
	page.Height, page.Object = extents[0].GetHeight()+1, newName(to.Folder, page.GetEndOffset(), to.Term, true)
	w.object = appendNode(w.object[:0], &statepb.TierNode{Extents: extents}, page)
	return page, w.put(ctx, to.Store, page.GetObject())
}

// put reads every byte back, since the object is about to become the only copy.
func (w *Writer) put(ctx context.Context, store objectstore.Store, name string) error {
	ctx, cancel := context.WithTimeout(ctx, putTimeout)
	defer cancel()
	if err := store.Put(ctx, name, w.object); err != nil {
		return err
	}
	position := int64(0)
	for want := range slices.Chunk(w.object, verifyBytes) {
		w.readBack = slices.Grow(w.readBack[:0], len(want))[:len(want)]
		if err := store.ReadAt(ctx, name, w.readBack, position); err != nil {
			return err
		}
		if !bytes.Equal(w.readBack, want) {
			return fmt.Errorf("object %q in %s reads back with other bytes than were stored", name, store)
		}
		position += int64(len(want))
	}
	return nil
}
