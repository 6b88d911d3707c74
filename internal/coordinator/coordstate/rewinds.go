package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// noteRewinds precedes a commit, or the staging of one. See statepb.Rewind.
func (g *group) noteRewinds(at step, offsets []*statepb.Offset) {
	for _, o := range offsets {
		if stored, ok := g.offsets[metadata.IDOf(o)]; ok && o.GetOffset() < stored {
			g.setRewind(metadata.IDOf(o), at.index)
		}
	}
}

func (g *group) setRewind(key metadata.PartitionID, index uint64) {
	if g.rewinds == nil {
		g.rewinds = map[metadata.PartitionID]uint64{}
	}
	g.rewinds[key] = index
}

func (gs groups) confirmRewinds(c *statepb.ConfirmRewinds) {
	g := gs.byName[c.GetGroup()]
	for _, rewind := range c.GetRewinds() {
		if key := metadata.IDOf(rewind.GetPartition()); g != nil && g.rewinds[key] == rewind.GetIndex() {
			delete(g.rewinds, key)
		}
	}
}

func (g *group) listRewinds() (list []*statepb.Rewind) {
	for _, key := range slices.SortedFunc(maps.Keys(g.rewinds), metadata.PartitionID.Compare) {
		list = append(list, &statepb.Rewind{Partition: key.Ref(), Index: g.rewinds[key]})
	}
	return list
}

// Rewinds returns those that are not confirmed in the partitions of a commit.
func (m *Machine) Rewinds(c *statepb.CommitOffsets) (list []*statepb.Rewind) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	g := m.groups.byName[c.GetGroup()]
	if g == nil {
		return nil
	}
	for _, o := range c.GetOffsets() {
		if index, ok := g.rewinds[metadata.IDOf(o)]; ok {
			list = append(list, &statepb.Rewind{Partition: metadata.IDOf(o).Ref(), Index: index})
		}
	}
	return list
}

// lowestOffsets returns the group's offsets, lowered to where an open transaction would move them back.
// Nobody tells a partition's leader when that commits, so it must keep those records from the start.
func (g *group) lowestOffsets() []*statepb.Offset {
	list := g.list()
	for _, o := range list {
		for _, s := range g.staged {
			if staged, ok := s.offsets[metadata.IDOf(o)]; ok && s.notes[metadata.IDOf(o)] != nil {
				o.Offset = min(o.GetOffset(), max(staged, 0))
			}
		}
	}
	return list
}
