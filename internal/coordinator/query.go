package coordinator

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/pb/statepb"
)

// Query reads the state.
func (m *Machine) Query(query *statepb.CoordinatorQuery) *statepb.CoordinatorResult {
	m.mu.RLock()
	defer m.mu.RUnlock()
	result := new(statepb.CoordinatorResult)
	switch {
	case query.GetBackup():
		result.Backup = proto.CloneOf(m.backup)
	case query.GetListGroups():
		result.Groups = slices.Sorted(maps.Keys(m.groups.byName))
	case query.GetListTransactions():
		for _, state := range m.transactions.busy {
			result.Transactions = append(result.Transactions, proto.CloneOf(state))
		}
	case query.GetOffsetsOf() != "":
		if g := m.groups.byName[query.GetOffsetsOf()]; g != nil {
			result.Group = &statepb.GroupState{Name: g.name, Offsets: g.list()}
		}
	default:
		if g := m.groups.byName[query.GetGroup()]; g != nil {
			result.Group = g.toProto()
		}
	}
	return result
}

// Committed returns a group's offset in a partition, or -1.
func (m *Machine) Committed(group, topicID string, partition int32) int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if g := m.groups.byName[group]; g != nil {
		if offset, ok := g.offsets[partitionKey{topicID, partition}]; ok {
			return offset
		}
	}
	return -1
}
