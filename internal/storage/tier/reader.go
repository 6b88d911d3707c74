package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// ReadBytes is the memory of a node's reads from the store. A fifth is for indexes and pages, so that blocks cannot push them out.
	ReadBytes = 80 << 20
	// maxWindow is how many blocks are fetched ahead of one reader. At 30 ms a request, that is 800 MB/s.
	maxWindow   = 24
	loadTimeout = 30 * time.Second
)

// ErrCold means that a node is not in memory yet. It is on its way, and the waker will be told.
var ErrCold = errors.New("the records are being fetched from the object store")

// Reader fetches nodes for all of a broker's partitions, within one budget. Readers of one node share its request.
type Reader struct {
	// FetchedBytes counts what it has got from the store.
	FetchedBytes atomic.Uint64

	store           objectstore.Store
	blocks, indexes *pool
	loads           *wait.Tasks
}

// NewReader returns a reader that holds about maxBytes. It must be closed.
func NewReader(store objectstore.Store, maxBytes int) *Reader {
	return &Reader{store: store, blocks: newPool(maxBytes - maxBytes/5), indexes: newPool(maxBytes / 5), loads: wait.NewTasks()}
}

// Close ends the requests under way. The store stays open.
func (r *Reader) Close() {
	r.loads.Close()
	r.blocks.wakeStarved()
	r.indexes.wakeStarved()
}

func (r *Reader) poolOf(e *statepb.Extent) *pool {
	if e.GetHeight() == BlockHeight {
		return r.blocks
	}
	return r.indexes
}

// Try returns a node, its recent failure, or ErrCold. It never waits. A block is kept in memory for a while, or until Release.
// Given a lease, a block's batches are valid only as long as that, and their memory is then used again.
func (r *Reader) Try(e *statepb.Extent, waker Waker, lease *segment.Lease) (*Node, error) {
	p := r.poolOf(e)
	if p == r.indexes {
		lease = nil
	}
	node, fresh, err := p.want(e, waker, lease)
	r.start(p, fresh, e)
	switch {
	case node == nil && err == nil:
		return nil, ErrCold
	case node != nil && p == r.indexes:
		p.release(e)
	}
	return node, err
}

// Get is Await without a lease.
func (r *Reader) Get(ctx context.Context, e *statepb.Extent) (*Node, error) {
	return r.Await(ctx, e, nil)
}

// Await is Try that waits.
func (r *Reader) Await(ctx context.Context, e *statepb.Extent, lease *segment.Lease) (node *Node, err error) {
	ctx, cancel := wait.Within(ctx, r.loads.Context(), 2*loadTimeout)
	defer cancel()
	woken := new(wait.Signal)
	if woken.Until(ctx, func() bool {
		node, err = r.Try(e, woken, lease)
		return !errors.Is(err, ErrCold)
	}) != nil {
		return nil, fmt.Errorf("object %q in %s was not fetched in time: %w", e.GetObject(), r.store, ctx.Err())
	}
	return node, err
}

// Release says that a reader is done with a block.
func (r *Reader) Release(block *statepb.Extent) {
	r.blocks.release(block)
	r.blocks.wakeStarved()
}

// Finish is Release for a reader that may go on. It returns how many of the following blocks to
// fetch ahead, which grows as those get read. So no more is wasted than was used.
func (r *Reader) Finish(index *Node, block *statepb.Extent) (window int) {
	window = r.blocks.release(block)
	if block.GetPosition() == 0 { // The reader may have got to this object before its index did.
		window = max(window, r.indexes.release(index.extent))
	}
	r.blocks.wakeStarved()
	return min(window+1, maxWindow)
}

// Prefetch starts to fetch the first window blocks between two offsets, as far as memory allows, and the indexes for twice as many.
func (r *Reader) Prefetch(extents []*statepb.Extent, from, to int64, window int) {
	passed := 0
	var visit func([]*statepb.Extent) bool
	visit = func(extents []*statepb.Extent) bool {
		for _, e := range After(extents, from) {
			if max(e.GetFirstOffset(), from) >= to || passed >= 2*window {
				return false
			}
			if e.GetHeight() == BlockHeight {
				passed++
			}
			if e.GetHeight() == BlockHeight && passed > window {
				continue
			}
			p := r.poolOf(e)
			node, fresh, room := p.wantAhead(e, window)
			r.start(p, fresh, e)
			if e.GetHeight() > BlockHeight && node == nil {
				passed += int(e.GetItems())
			}
			if !room || !visit(node.children()) {
				return false
			}
		}
		return true
	}
	visit(extents)
}

func (r *Reader) start(p *pool, s *slot, e *statepb.Extent) {
	if s == nil {
		return
	}
	r.loads.Go(func(ctx context.Context) {
		var buffer segment.Lease
		node, err := fetchInto(ctx, r.store, e, buffer.Take(int(e.GetLength())))
		if err == nil {
			r.FetchedBytes.Add(uint64(e.GetLength()))
		}
		p.fill(s, node, buffer, err)
	})
}

// Fetch reads and checks a node, past any cache. It fails with ErrDamaged if the store answers, but not with that node.
func Fetch(ctx context.Context, store objectstore.Store, e *statepb.Extent) (*Node, error) {
	return fetchInto(ctx, store, e, make([]byte, e.GetLength()))
}

func fetchInto(ctx context.Context, store objectstore.Store, e *statepb.Extent, stored []byte) (*Node, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	err := store.ReadAt(ctx, e.GetObject(), stored, e.GetPosition())
	if errors.Is(err, fs.ErrNotExist) {
		cluster, _, _ := strings.Cut(e.GetObject(), "/")
		if err := checkAnchor(ctx, store, cluster); err != nil {
			return nil, err
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("object %q is %w: %w", e.GetObject(), ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}
	return decode(e, stored)
}
