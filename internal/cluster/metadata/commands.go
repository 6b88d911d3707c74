package metadata

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// edit is a state being changed. Its slices are its own, or are clipped and only appended to.
// Their elements are shared with older views until they are cloned.
type edit struct {
	*statepb.MetadataState
	before *View
	// nowMs is the leader's clock. Holds run out by it and not by TimeMs, which never
	// goes back, so that a clock that was once far ahead does not end them for good.
	nowMs int64
	// demands are the topics whose replicas the command leaves to be placed.
	demands []demand
	// slots has where in Topics a topic was last found.
	slots map[string]int
}

// With returns the view after a command at the given index, or why it is refused.
func (v *View) With(command *statepb.MetadataCommand, index uint64) (*View, error) {
	return v.with(command, index, placeLevel1)
}

// with turns to place only if the command has no plan.
func (v *View) with(command *statepb.MetadataCommand, index uint64, place placer) (*View, error) {
	if plan := command.GetPlan(); plan != nil && plan.GetMetadataIndex() != v.Index() {
		return nil, ErrStalePlan
	}
	e := &edit{before: v, slots: map[string]int{}, nowMs: command.GetTimeMs(), MetadataState: &statepb.MetadataState{
		Version: stateVersion, Index: index, TimeMs: max(v.TimeMs(), command.GetTimeMs()), Coordinators: v.state.GetCoordinators(),
		Brokers: slices.Clone(v.state.GetBrokers()), Topics: slices.Clone(v.state.GetTopics()),
		Deletions: slices.Clip(v.state.GetDeletions()), Holds: slices.Clone(v.state.GetHolds()),
		Draining: slices.Clone(v.state.GetDraining()), Removed: slices.Clone(v.state.GetRemoved()), Abandoned: slices.Clone(v.state.GetAbandoned()),
		Users: slices.Clone(v.Users()), UsersIndex: v.UsersIndex(), UsersMs: v.state.GetUsersMs(),
		UserRequests: slices.Clip(v.state.GetUserRequests()), UserRequestMs: slices.Clip(v.state.GetUserRequestMs()),
		Cancellations: v.Cancellations(),
	}}
	var err error
	switch kind := command.GetKind().(type) {
	case *statepb.MetadataCommand_Register:
		err = e.register(kind.Register)
	case *statepb.MetadataCommand_Decommission:
		err = e.decommission(kind.Decommission)
	case *statepb.MetadataCommand_RemoveBroker:
		e.removeBroker(kind.RemoveBroker)
	case *statepb.MetadataCommand_Rebalance:
		for _, topic := range e.placed() {
			e.demand(topic, replicationFactor(topic), nil)
		}
	case *statepb.MetadataCommand_CancelMoves:
		err = e.cancelMoves(kind.CancelMoves)
	case *statepb.MetadataCommand_CreateTopic:
		err = e.createTopic(kind.CreateTopic)
	case *statepb.MetadataCommand_AlterTopic:
		err = e.alterTopic(kind.AlterTopic)
	case *statepb.MetadataCommand_DeleteTopic:
		err = e.deleteTopic(kind.DeleteTopic)
	case *statepb.MetadataCommand_AddHold:
		err = e.addHold(kind.AddHold)
	case *statepb.MetadataCommand_ReleaseHold:
		err = e.releaseHold(kind.ReleaseHold)
	case *statepb.MetadataCommand_BeginRestore:
		err = e.beginRestore(kind.BeginRestore)
	case *statepb.MetadataCommand_FinishRestore:
		err = e.finishRestore(kind.FinishRestore)
	case *statepb.MetadataCommand_AbandonRestore:
		e.abandonRestore(kind.AbandonRestore)
	case *statepb.MetadataCommand_PutUser:
		err = e.putUser(kind.PutUser)
	case *statepb.MetadataCommand_FinishMoves:
		e.finishMoves(kind.FinishMoves.GetMoves())
	default:
		err = fmt.Errorf("a metadata command is %w", statemachine.ErrUnreadable)
	}
	if err != nil {
		return nil, err
	}
	if command.GetPlan() == nil {
		place(e, command)
	} else if err := e.adopt(command.GetPlan()); err != nil {
		return nil, err
	}
	if v.FeatureLevel() >= LevelCancel {
		e.recordOrigins(command.GetCancelMoves() != nil)
	}
	if invariants.Enabled {
		e.checkInvariants()
	}
	return newViewAfter(v, e.MetadataState), nil
}

// topic returns a copy of a topic, in the original's place, or nil.
func (e *edit) topic(id string) *statepb.Topic {
	slot := &e.Coordinators
	if id != CoordinatorsID {
		i, found := e.slots[id]
		if !found || i >= len(e.Topics) || e.Topics[i].GetId() != id {
			i = slices.IndexFunc(e.Topics, func(t *statepb.Topic) bool { return t.GetId() == id })
		}
		if i < 0 {
			return nil
		}
		slot, e.slots[id] = &e.Topics[i], i
	}
	if original := e.before.TopicByID(id); *slot == e.before.state.GetCoordinators() || (original != nil && *slot == original.Topic) {
		*slot = proto.CloneOf(*slot)
	}
	return *slot
}

// checkInvariants holds every topic to what adopt asks of those in a plan.
func (e *edit) checkInvariants() {
	for _, topic := range append([]*statepb.Topic{e.Coordinators}, e.Topics...) {
		for i, p := range topic.GetPartitions() {
			if replicas := p.GetReplicas(); len(replicas) == 0 || len(replicas) != replicationFactor(topic) || !e.canHost(replicas) {
				invariants.Violated("partition %d of topic %s is on brokers %v", i, topic.GetId(), replicas)
			}
		}
	}
}
