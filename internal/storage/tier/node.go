// Package tier is the form that a partition's records have in an object store, and the memory through which they are read.
//
// An object is immutable. It holds blocks of batches and then their index, or else one page of a manifest. Each
// of those is a node, and a statepb.Extent names one and has its checksum. A partition's log has the extents of its newest
// objects and of its pages, so finding an offset or a time takes three requests: a page, an index and a block.
package tier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The heights of extents. Pages have PageHeight or more.
const (
	BlockHeight = iota
	IndexHeight
	PageHeight
)

const (
	nodeVersion = 1
	lengthBytes = 4
	// itemBytes is about what one decoded extent, abort or batch takes.
	itemBytes = 256
)

// ErrDamaged means that an object is missing, or is not what was stored.
var ErrDamaged = errors.New("missing or damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Node is a block, an index or a page. It is shared and must not be changed.
type Node struct {
	*statepb.TierNode
	extent *statepb.Extent
	data   []byte
}

func (n *Node) children() []*statepb.Extent {
	if n == nil {
		return nil
	}
	return n.GetExtents()
}

// All yields a block's batches with their bytes.
func (n *Node) All() iter.Seq2[*statepb.TierBatch, []byte] {
	return func(yield func(*statepb.TierBatch, []byte) bool) {
		rest := n.data
		for _, b := range n.GetBatches() {
			if !yield(b, rest[:b.GetLength():b.GetLength()]) {
				return
			}
			rest = rest[b.GetLength():]
		}
	}
}

func memoryBytes(e *statepb.Extent) int { return int(e.GetLength()) + itemBytes*(1+int(e.GetItems())) }

// appendNode ends the node whose batches are in object from e.Position on, and completes e.
func appendNode(object []byte, node *statepb.TierNode, e *statepb.Extent) []byte {
	node.Version = nodeVersion
	start := len(object)
	object, err := proto.MarshalOptions{}.MarshalAppend(object, node)
	if err != nil {
		panic(err) // Its only strings are names that Name has made.
	}
	object = binary.LittleEndian.AppendUint32(object, uint32(len(object)-start))
	e.Length, e.Checksum = uint32(int64(len(object))-e.GetPosition()), crc32.Checksum(object[e.GetPosition():], castagnoli)
	e.Items = uint32(len(node.GetExtents()) + len(node.GetAborts()) + len(node.GetBatches()))
	return object
}

// decode checks the stored bytes of a node against its extent.
func decode(e *statepb.Extent, stored []byte) (*Node, error) {
	damaged := func(cause string) error {
		return fmt.Errorf("object %q is %w: the %d bytes at %d %s", e.GetObject(), ErrDamaged, len(stored), e.GetPosition(), cause)
	}
	if len(stored) < lengthBytes || crc32.Checksum(stored, castagnoli) != e.GetChecksum() {
		return nil, damaged("fail their checksum")
	}
	end := len(stored) - lengthBytes
	start := int64(end) - int64(binary.LittleEndian.Uint32(stored[end:]))
	n := &Node{TierNode: new(statepb.TierNode), extent: e}
	if start < 0 || proto.Unmarshal(stored[start:end], n.TierNode) != nil || n.GetVersion() != nodeVersion {
		return nil, damaged("are of no known format")
	}
	n.data = stored[:start]
	for _, b := range n.GetBatches() {
		start -= int64(b.GetLength())
	}
	if start != 0 {
		return nil, damaged("do not hold the batches that they list")
	}
	return n, nil
}

// Span returns an extent with the range of those given, which follow one another. It names no node.
func Span(extents ...*statepb.Extent) *statepb.Extent {
	first, last := extents[0], extents[len(extents)-1]
	e := &statepb.Extent{
		FirstOffset: first.GetFirstOffset(), EndOffset: last.GetEndOffset(),
		FirstAppendTimeMs: first.GetFirstAppendTimeMs(), AppendTimeMs: last.GetAppendTimeMs(),
		FirstTotalBytes: first.GetFirstTotalBytes(), TotalBytes: last.GetTotalBytes(), MaxEventTimeMs: first.GetMaxEventTimeMs(),
	}
	for _, part := range extents {
		e.MaxEventTimeMs = max(e.MaxEventTimeMs, part.GetMaxEventTimeMs())
	}
	return e
}
