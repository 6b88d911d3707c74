package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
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

// Salvage keeps only the groups' subscriptions and offsets, among them the staged
// ones of the producers that committed. Members and producers have to start afresh: this
// state may be older than what the partitions have seen of them.
//
// It may be newer too. An offset past its partition's end goes back to that end, or the
// group would skip the new records that get those offsets. Salvage counts such groups.
func (m *Machine) Salvage(committed func(producerID int64, afterSerial uint64) bool, end func(topicID string, partition int32) int64) (rewound int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := &statepb.CoordinatorState{TimeMs: m.timeMs, CommitFloorMs: m.commitFloorMs, Subscribers: m.groups.subscribers.toProto()}
	for _, g := range sortedValues(m.groups.byName) {
		for _, id := range slices.Sorted(maps.Keys(g.staged)) {
			if committed(id, g.staged[id].afterSerial) {
				g.commit(g.staged[id].effective()...)
			}
		}
		offsets, ahead := g.list(), false
		for _, o := range offsets {
			if limit := end(o.GetTopicId(), o.GetPartition()); o.GetOffset() > limit {
				o.Offset, ahead = limit, true
			}
		}
		if ahead {
			rewound++
		}
		if len(offsets) > 0 {
			kept.Groups = append(kept.Groups, &statepb.GroupState{Name: g.name, Offsets: offsets, ActiveMs: m.timeMs})
		}
	}
	m.load(kept)
	return rewound
}
