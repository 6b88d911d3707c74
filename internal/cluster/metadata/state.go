// Package metadata is the state machine of the metadata group: brokers, topics
// and where their replicas are.
package metadata

import (
	"context"
	"fmt"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const stateVersion = 1

// Machine is a statemachine.Machine. Each command makes a new View, which shares
// what did not change, so readers need no lock.
type Machine struct {
	// applied follows the log, and so goes back when the replica is reopened or replaced.
	applied *View
	view    atomic.Pointer[View]
	changed wait.Signal
}

// NewMachine returns a machine that knows of nothing.
func NewMachine() *Machine {
	m := &Machine{applied: newView(&statepb.MetadataState{})}
	m.view.Store(m.applied)
	return m
}

// View returns the newest state that the machine has had. It never goes back: while a
// damaged replica is copied again, users would seem deleted, or revoked ACLs in force.
func (m *Machine) View() *View { return m.view.Load() }

// Changed returns a channel that is closed when the view is next replaced.
func (m *Machine) Changed() <-chan struct{} { return m.changed.Next() }

// WaitFor returns a view that includes the command at index.
func (m *Machine) WaitFor(ctx context.Context, index uint64) (*View, error) {
	err := m.changed.Until(ctx, func() bool { return m.View().Index() >= index })
	return m.View(), err
}

func (m *Machine) publish(view *View) {
	m.applied = view
	if view.Index() >= m.View().Index() {
		m.view.Store(view)
		m.changed.Broadcast()
	}
}

// Apply implements statemachine.Machine. The result is a *statepb.MetadataResult.
func (m *Machine) Apply(entry segment.Entry) (proto.Message, error) {
	var command statepb.MetadataCommand
	if err := proto.Unmarshal(entry.Head, &command); err != nil {
		return nil, fmt.Errorf("a metadata command is %w", statemachine.ErrUnreadable)
	}
	next, err := m.applied.With(&command, entry.Index)
	if err != nil {
		return nil, err
	}
	m.publish(next)
	return &statepb.MetadataResult{Index: entry.Index}, nil
}

// Restore implements statemachine.Machine.
func (m *Machine) Restore(state, _ []byte) error {
	stored := new(statepb.MetadataState)
	if err := proto.Unmarshal(state, stored); err != nil || stored.GetVersion() > stateVersion {
		return fmt.Errorf("the metadata is %w", statemachine.ErrUnreadable)
	}
	m.publish(newView(stored))
	return nil
}

// Checkpoint implements statemachine.Machine.
func (m *Machine) Checkpoint() (state, lookup []byte, err error) {
	state, err = encode(m.applied.stored())
	return state, nil, err
}

// StartSegment implements statemachine.Machine.
func (m *Machine) StartSegment(uint64) {}

// Retain implements statemachine.Machine. The metadata log shortens itself at each checkpoint.
func (m *Machine) Retain(context.Context, statemachine.History) (statemachine.Retention, error) {
	return statemachine.Retention{}, nil
}

// Genesis returns the state of a new cluster. Every founder computes the same.
func Genesis(founders []*statepb.Broker) ([]byte, error) {
	e := &edit{before: new(View), MetadataState: &statepb.MetadataState{Version: stateVersion, Index: 1, Brokers: founders, Coordinators: &statepb.Topic{Id: CoordinatorsID}}}
	e.grow(e.Coordinators, CoordinatorCount)
	e.demand(e.Coordinators, min(len(founders), DefaultReplicas), nil)
	placeLevel1(e, nil)
	return encode(e.MetadataState)
}

// stored returns the whole state, whose elements are the view's.
func (v *View) stored() *statepb.MetadataState {
	state := v.copyState()
	for _, topic := range oldestFirst(v.byRevision.valuesFrom(0)) {
		state.Topics = append(state.Topics, topic.Topic)
	}
	return state
}

// encode gives equal states equal bytes, although a topic's settings are a map.
func encode(state *statepb.MetadataState) ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(state)
}

// Salvaged returns the state of a new cluster that has this view's topics, all on one broker.
func (v *View) Salvaged(survivor *statepb.Broker, index uint64) ([]byte, error) {
	e := v.edit(index, 0)
	e.Brokers, e.Draining, e.Removed, e.Abandoned = []*statepb.Broker{survivor}, nil, nil, nil
	for _, topic := range v.staged {
		e.abandonRestore(topic.GetRestoration().GetId())
	}
	state := proto.CloneOf(e.view().stored())
	for _, topic := range append([]*statepb.Topic{state.GetCoordinators()}, state.GetTopics()...) {
		for i, was := range topic.GetPartitions() {
			topic.Partitions[i] = &statepb.Placement{
				Replicas: []int32{survivor.GetId()}, Founders: []*statepb.Member{{Node: survivor.GetId(), Disk: survivor.GetDisk()}}, Epoch: index,
				CreatedMs: was.GetCreatedMs(),
			}
		}
	}
	return encode(state)
}
