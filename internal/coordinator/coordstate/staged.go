package coordstate

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// staged is the offsets of one open transaction.
//
// A Kafka client's commit can move an offset back, so it matters which of two is the later.
// As in Kafka, that is the order in which they were sent, not that of the markers.
type staged struct {
	offsetStore
	afterSerial uint64
	// orders has an entry for each offset that was staged by an ordered commit.
	orders map[metadata.PartitionID]*statepb.StagedOrder
}

func loadStaged(state *statepb.StagedOffsets) staged {
	s := staged{newOffsetStore(), state.GetAfterSerial(), map[metadata.PartitionID]*statepb.StagedOrder{}}
	s.advance(state.GetOffsets()...)
	for _, o := range state.GetOrders() {
		s.orders[metadata.IDOf(o.GetPartition())] = o
	}
	return s
}

func (s staged) toProto(producerID int64) *statepb.StagedOffsets {
	state := &statepb.StagedOffsets{ProducerId: producerID, Offsets: s.list(), AfterSerial: s.afterSerial}
	for _, key := range slices.SortedFunc(maps.Keys(s.orders), metadata.PartitionID.Compare) {
		state.Orders = append(state.Orders, proto.CloneOf(s.orders[key]))
	}
	return state
}

// effective returns the offsets that the transaction's commit would store.
func (s staged) effective() []*statepb.Offset {
	return slices.DeleteFunc(s.list(), func(o *statepb.Offset) bool { return s.orders[metadata.IDOf(o)].GetSuperseded() })
}

func (g *group) stage(at step, c *statepb.CommitOffsets) {
	id := c.GetTransaction().GetProducerId()
	if _, ok := g.staged[id]; !ok {
		g.staged[id] = loadStaged(&statepb.StagedOffsets{AfterSerial: c.GetAfterSerial()})
	}
	s := g.staged[id]
	s.advance(c.GetOffsets()...)
	for _, o := range c.GetOffsets() {
		if c.GetOrdered() {
			s.orders[metadata.IDOf(o)] = &statepb.StagedOrder{Partition: metadata.IDOf(o).Ref(), Index: at.index}
		} else {
			delete(s.orders, metadata.IDOf(o))
		}
	}
}

// supersede follows a commit that was sent at index. Offsets that were staged before it give way, unless it was ignored.
func (g *group) supersede(committed *statepb.Offset, index uint64) {
	key := metadata.IDOf(committed)
	if g.offsets[key] > max(committed.GetOffset(), 0) {
		return
	}
	for _, s := range g.staged {
		if earlier := s.orders[key]; earlier != nil && earlier.GetIndex() < index {
			earlier.Superseded = true
		}
	}
}

func (g *group) commitStaged(at step, s staged) {
	offsets := s.effective()
	g.move(at, processed, offsets)
	for _, o := range offsets {
		g.supersede(o, s.orders[metadata.IDOf(o)].GetIndex())
	}
}

func (g *group) isStaged(key metadata.PartitionID) bool {
	for _, s := range g.staged {
		if _, ok := s.offsets[key]; ok {
			return true
		}
	}
	return false
}
