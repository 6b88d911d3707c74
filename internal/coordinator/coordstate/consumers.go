package coordstate

import (
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// recordConsumers stores a change that the leader's consumer.Group has made.
func (gs groups) recordConsumers(at step, r *statepb.RecordConsumers) error {
	g, err := gs.open(r.GetGroup())
	if err != nil {
		return err
	}
	if len(g.members) > 0 {
		return consumer.ErrOtherProtocol
	}
	g.classic, g.consumers = nil, consumer.Merge(g.consumers, r)
	g.touch(at)
	gs.subscribers.touch(at, g.name)
	gs.keep(g)
	return nil
}

// Consumers returns a group's record under the consumer protocol, or nil. It must not be changed.
func (m *Machine) Consumers(name string) *statepb.ConsumerGroup {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if g := m.groups.byName[name]; g != nil {
		return g.consumers
	}
	return nil
}

// HasRoomForMember reports whether the coordinator's groups may gain one.
func (m *Machine) HasRoomForMember() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.groups.usage.members < maxAllMembers
}
