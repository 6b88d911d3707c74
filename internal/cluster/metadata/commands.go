package metadata

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// edit is a state being changed. Its slices are its own, but their elements are
// shared with older views until they are cloned.
type edit struct {
	*statepb.MetadataState
	before *View
	// nowMs is the leader's clock. Holds run out by it and not by TimeMs, which never
	// goes back, so that a clock that was once far ahead does not end them for good.
	nowMs int64
}

// With returns the view after a command at the given index, or why it is refused.
func (v *View) With(command *statepb.MetadataCommand, index uint64) (*View, error) {
	e := edit{before: v, nowMs: command.GetTimeMs(), MetadataState: &statepb.MetadataState{
		Version: stateVersion, Index: index, TimeMs: max(v.TimeMs(), command.GetTimeMs()), Coordinators: v.state.GetCoordinators(),
		Brokers: slices.Clone(v.state.GetBrokers()), Topics: slices.Clone(v.state.GetTopics()),
		Deletions: slices.Clone(v.state.GetDeletions()), Holds: slices.Clone(v.state.GetHolds()),
		Draining: slices.Clone(v.state.GetDraining()), Removed: slices.Clone(v.state.GetRemoved()), Abandoned: slices.Clone(v.state.GetAbandoned()),
		Users: slices.Clone(v.Users()), UsersIndex: v.UsersIndex(), UsersMs: v.state.GetUsersMs(), UserRequests: slices.Clone(v.state.GetUserRequests()),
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
		e.rebalance()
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
	return newView(e.MetadataState), nil
}

// topic returns a copy of a topic, in the original's place, or nil.
func (e edit) topic(id string) *statepb.Topic {
	slot := &e.Coordinators
	if id != CoordinatorsID {
		i := slices.IndexFunc(e.Topics, func(t *statepb.Topic) bool { return t.GetId() == id })
		if i < 0 {
			return nil
		}
		slot = &e.Topics[i]
	}
	if original := e.before.TopicByID(id); *slot == e.before.state.GetCoordinators() || (original != nil && *slot == original.Topic) {
		*slot = proto.CloneOf(*slot)
	}
	return *slot
}
