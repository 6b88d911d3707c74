// Package coordinator is the state machine of a coordinator group, which holds
// the consumer groups whose names hash to it.
package coordinator

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/segment"
	"github.com/millpond-log/millpond/replication"
)

const stateVersion = 1

// Of returns which of count coordinators holds a name.
func Of(name string, count int) int32 {
	sum := fnv.New32a()
	_, _ = sum.Write([]byte(name))
	return int32(sum.Sum32() % uint32(count))
}

// Machine is a replication.Machine.
type Machine struct {
	mu     sync.RWMutex
	timeMs int64
	groups map[string]*group
}

// NewMachine returns a coordinator with no groups.
func NewMachine() *Machine { return &Machine{groups: map[string]*group{}} }

// Apply implements replication.Machine. The result is a *statepb.CoordinatorResult.
func (m *Machine) Apply(entry segment.Entry) (proto.Message, error) {
	var command statepb.CoordinatorCommand
	if err := proto.Unmarshal(entry.Head, &command); err != nil || command.GetKind() == nil {
		return nil, fmt.Errorf("a coordinator command is %w", replication.ErrUnreadable)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timeMs = max(m.timeMs, command.GetTimeMs())
	result := new(statepb.CoordinatorResult)
	switch kind := command.GetKind().(type) {
	case *statepb.CoordinatorCommand_Commit:
		m.group(kind.Commit.GetGroup()).offsets.advance(kind.Commit.GetOffsets())
	case *statepb.CoordinatorCommand_Seek:
		g := m.group(kind.Seek.GetGroup())
		result.Group = g.toProto()
		g.offsets.set(kind.Seek.GetOffsets())
	case *statepb.CoordinatorCommand_DeleteGroup:
		if m.groups[kind.DeleteGroup] == nil {
			return nil, fault.New(fault.UnknownGroup, "there is no group %q", kind.DeleteGroup)
		}
		delete(m.groups, kind.DeleteGroup)
	case *statepb.CoordinatorCommand_ForgetTopics:
		for _, g := range m.groups {
			g.offsets.forget(kind.ForgetTopics.GetTopicIds())
		}
	}
	return result, nil
}

func (m *Machine) group(name string) *group {
	if m.groups[name] == nil {
		m.groups[name] = &group{name: name, offsets: offsets{}}
	}
	return m.groups[name]
}

// Query reads the state.
func (m *Machine) Query(query *statepb.CoordinatorQuery) *statepb.CoordinatorResult {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if query.GetListGroups() {
		return &statepb.CoordinatorResult{Groups: slices.Sorted(maps.Keys(m.groups))}
	}
	if g := m.groups[query.GetGroup()]; g != nil {
		return &statepb.CoordinatorResult{Group: g.toProto()}
	}
	return &statepb.CoordinatorResult{}
}

// Topics returns the ids of the topics for which a group has an offset.
func (m *Machine) Topics() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	ids := map[string]bool{}
	for _, g := range m.groups {
		for key := range g.offsets {
			ids[key.topicID] = true
		}
	}
	return slices.Sorted(maps.Keys(ids))
}

// Checkpoint implements replication.Machine.
func (m *Machine) Checkpoint() (state, lookup []byte, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	stored := &statepb.CoordinatorState{Version: stateVersion, TimeMs: m.timeMs}
	for _, name := range slices.Sorted(maps.Keys(m.groups)) {
		stored.Groups = append(stored.Groups, m.groups[name].toProto())
	}
	state, err = proto.Marshal(stored)
	return state, nil, err
}

// Restore implements replication.Machine.
func (m *Machine) Restore(state, _ []byte) error {
	var stored statepb.CoordinatorState
	if err := proto.Unmarshal(state, &stored); err != nil || stored.GetVersion() > stateVersion {
		return fmt.Errorf("the coordinator's state is %w", replication.ErrUnreadable)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timeMs, m.groups = stored.GetTimeMs(), map[string]*group{}
	for _, g := range stored.GetGroups() {
		m.group(g.GetName()).offsets.set(g.GetOffsets())
	}
	return nil
}

// StartSegment implements replication.Machine.
func (m *Machine) StartSegment(uint64) {}

// Retain implements replication.Machine. The state needs no old entry, but one
// sealed segment is kept so that a follower just behind is not sent the whole state.
func (m *Machine) Retain(_ context.Context, history replication.History) (replication.Retention, error) {
	segments := history.Segments()
	return replication.Retention{FromSegment: segments[max(0, len(segments)-2)]}, nil
}

type group struct {
	name    string
	offsets offsets
}

func (g *group) toProto() *statepb.GroupState {
	return &statepb.GroupState{Name: g.name, Offsets: g.offsets.toProto()}
}
