package coordstate

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Query reads the state.
func (m *Machine) Query(query *statepb.CoordinatorQuery) *statepb.CoordinatorResult {
	m.mu.RLock()
	defer m.mu.RUnlock()
	result := new(statepb.CoordinatorResult)
	switch {
	case query.GetBackup():
		result.Backup = proto.CloneOf(m.backup)
	case query.GetListGroups() && query.StatesAfter != nil:
		return m.pageOfStates(query.GetStatesAfter())
	case query.GetListGroups():
		result.Groups = slices.Sorted(maps.Keys(m.groups.byName))
	case query.GetListTransactions():
		for _, state := range m.transactions.busy {
			result.Transactions = append(result.Transactions, proto.CloneOf(state))
		}
	case query.GetOffsetsOf() != "":
		if g := m.groups.byName[query.GetOffsetsOf()]; g != nil {
			result.Group = &statepb.GroupState{Name: g.name, Offsets: g.lowestOffsets()}
		}
	default:
		if g := m.groups.byName[query.GetGroup()]; g != nil {
			result.Group, result.LoneCommitMs = g.toProto(), map[string]int64{g.name: g.loneCommitMs}
		}
	}
	return result
}

// statesPageBytes ends a page, which keeps it within a message between brokers and bounds how long commits wait for it.
const statesPageBytes = 1 << 20

func (m *Machine) pageOfStates(after string) *statepb.CoordinatorResult {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(m.groups.byName)), func(name string) bool { return name <= after })
	slices.Sort(names)
	page, bytes := &statepb.CoordinatorResult{LoneCommitMs: map[string]int64{}}, 0
	for _, name := range names {
		if bytes >= statesPageBytes {
			page.More = true
			break
		}
		g := m.groups.byName[name]
		state := g.toProto()
		page.Groups, page.States, page.LoneCommitMs[name] = append(page.Groups, name), append(page.States, state), g.loneCommitMs
		bytes += proto.Size(state)
	}
	return page
}

// Committed returns a group's offset in a partition, or -1.
func (m *Machine) Committed(group, topicID string, partition int32) int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if g := m.groups.byName[group]; g != nil {
		if offset, ok := g.offsets[metadata.PartitionID{TopicID: topicID, Partition: partition}]; ok {
			return offset
		}
	}
	return -1
}
