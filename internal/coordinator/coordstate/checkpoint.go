package coordstate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// Version 2 has subscribers, group epochs, consumer groups, rewinds, the times of requests and the order of staged offsets. A state with none
	// is written as version 1, since during an upgrade it may be sent to an older broker.
	stateVersion = 2
	// A cluster that has been backed up within backupLifeMs keeps backupSegments of history for the next backup.
	backupSegments = 16
	backupLifeMs   = 31 * 24 * 3_600_000
)

// Checkpoint implements statemachine.Machine.
func (m *Machine) Checkpoint() (state, lookup []byte, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	stored := &statepb.CoordinatorState{
		Version: 1, TimeMs: m.timeMs, RecentRequests: m.recent.digests, RecentRequestMs: m.recent.storedTimes(), ProtectedIndex: m.protectedIndex,
		CommitFloorMs: m.commitFloorMs, Backup: m.backup,
		Fences: sortedValues(m.groups.fences), Transactions: sortedValues(m.transactions.byID), Subscribers: m.groups.subscribers.toProto(),
	}
	for _, g := range sortedValues(m.groups.byName) {
		stored.Groups = append(stored.Groups, g.toProto())
	}
	if len(stored.GetSubscribers()) > 0 || len(stored.GetRecentRequestMs()) > 0 || slices.ContainsFunc(stored.GetGroups(), needsVersion2) {
		stored.Version = stateVersion
	}
	if state, err = proto.Marshal(stored); err != nil {
		return nil, nil, err
	}
	lookup, err = proto.Marshal(m.history.toProto())
	return state, lookup, err
}

func needsVersion2(g *statepb.GroupState) bool {
	return g.GetGroupEpoch() > 0 || g.GetConsumers() != nil || len(g.GetRewinds()) > 0 || slices.ContainsFunc(g.GetStaged(), func(s *statepb.StagedOffsets) bool { return len(s.GetOrders()) > 0 })
}

func sortedValues[K string | int64, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// Restore implements statemachine.Machine.
func (m *Machine) Restore(state, lookup []byte) error {
	var stored statepb.CoordinatorState
	if err := proto.Unmarshal(state, &stored); err != nil || stored.GetVersion() > stateVersion {
		return fmt.Errorf("the coordinator's state is %w", statemachine.ErrUnreadable)
	}
	history, err := loadHistory(lookup)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.load(&stored)
	m.history = history
	return nil
}

func (m *Machine) load(stored *statepb.CoordinatorState) {
	m.timeMs, m.recent, m.protectedIndex = stored.GetTimeMs(), loadRecent(stored), stored.GetProtectedIndex()
	m.commitFloorMs, m.backup = stored.GetCommitFloorMs(), cmp.Or(stored.GetBackup(), new(statepb.BackupState))
	m.groups = loadGroups(stored, &m.history)
	m.transactions = loadTransactions(stored.GetTransactions())
	m.sweptBy.Store(nil)
}

// Retain implements statemachine.Machine. The state needs no old entry, but one
// sealed segment is kept so that a follower just behind is not sent the whole state.
func (m *Machine) Retain(_ context.Context, history statemachine.History) (statemachine.Retention, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	segments, keep := history.Segments(), 2
	if tickedMs := m.backup.GetTickedMs(); tickedMs > 0 && m.timeMs-tickedMs < backupLifeMs {
		keep = backupSegments
	}
	return statemachine.Retention{From: segments[max(0, len(segments)-keep)]}, nil
}
