package coordinator

import (
	"maps"

	"github.com/millpond-log/millpond/internal/pb/statepb"
)

// Commits returns the last decision of each producer, by id, where that was to commit.
func (m *Machine) Commits() map[int64]*statepb.Decision {
	m.mu.RLock()
	defer m.mu.RUnlock()
	commits := map[int64]*statepb.Decision{}
	for _, t := range m.transactions.byID {
		if last := t.GetLast(); last.GetCommitted() {
			commits[last.GetTransaction().GetProducerId()] = last
		}
	}
	return commits
}

// Salvage keeps only the groups' offsets, among them the staged ones of the
// producers that committed. Members and producers have to start afresh: this
// state may be older than what the partitions have seen of them.
func (m *Machine) Salvage(committed func(producerID int64) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := &statepb.CoordinatorState{TimeMs: m.timeMs}
	for _, g := range sortedValues(m.groups.byName) {
		offsets := maps.Clone(g.offsets)
		for id, staged := range g.staged {
			if committed(id) {
				offsets.advance(staged.toProto())
			}
		}
		if len(offsets) > 0 {
			kept.Groups = append(kept.Groups, &statepb.GroupState{Name: g.name, Offsets: offsets.toProto(), ActiveMs: m.timeMs})
		}
	}
	m.load(kept)
}
