package metadata

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// edit is a state being changed. Its slices are its own, or are clipped and must be copied to be changed in place.
// Their elements are shared with older views until they are cloned. Its Topics stay empty.
type edit struct {
	*statepb.MetadataState
	before *View
	// defaults follows Configs.
	defaults defaults
	// nowMs is the leader's clock. Holds run out by it and not by TimeMs, which never
	// goes back, so that a clock that was once far ahead does not end them for good.
	nowMs int64
	// demands are the topics whose replicas the command leaves to be placed.
	demands []demand
	// topics has, by id, those that the command has made or changed, and nil for those that it has deleted.
	topics map[string]*statepb.Topic
	// touched has the keys of topics, in the order in which they came.
	touched []string
	// addedPartitions is how many more partitions there are than before.
	addedPartitions int
	// forgottenDeletions counts those that have been dropped from the front of Deletions.
	forgottenDeletions int
}

func (v *View) edit(index uint64, nowMs int64) *edit {
	e := &edit{before: v, defaults: v.defaults, nowMs: nowMs, MetadataState: v.copyState()}
	e.Version, e.Index, e.TimeMs = stateVersion, index, max(v.TimeMs(), nowMs)
	return e
}

func (v *View) copyState() *statepb.MetadataState {
	s := v.state
	return &statepb.MetadataState{
		Version: s.GetVersion(), Index: s.GetIndex(), TimeMs: s.GetTimeMs(), Coordinators: s.GetCoordinators(), Brokers: slices.Clone(s.GetBrokers()),
		Deletions: slices.Clip(s.GetDeletions()), NextEpochBase: s.GetNextEpochBase(), Holds: slices.Clip(s.GetHolds()),
		Draining: slices.Clone(s.GetDraining()), Removed: slices.Clip(s.GetRemoved()), Abandoned: slices.Clone(s.GetAbandoned()),
		Configs: s.GetConfigs(), ConfigsMs: s.GetConfigsMs(),
		Users: slices.Clip(s.GetUsers()), Bindings: s.GetBindings(), UsersIndex: s.GetUsersIndex(), UsersMs: s.GetUsersMs(),
		UserRequests: slices.Clip(s.GetUserRequests()), UserRequestMs: slices.Clip(s.GetUserRequestMs()),
		Cancellations: s.GetCancellations(), StoreAnchor: s.GetStoreAnchor(),
	}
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
	e := v.edit(index, command.GetTimeMs())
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
			e.demandAsIs(topic, nil)
		}
	case *statepb.MetadataCommand_CancelMoves:
		err = e.cancelMoves(kind.CancelMoves)
	case *statepb.MetadataCommand_Reassign:
		err = e.reassign(kind.Reassign)
	case *statepb.MetadataCommand_CreateTopic:
		err = e.createTopic(kind.CreateTopic)
	case *statepb.MetadataCommand_AlterTopic:
		err = e.alterTopic(kind.AlterTopic)
	case *statepb.MetadataCommand_PutConfig:
		err = e.putConfig(kind.PutConfig)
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
	case *statepb.MetadataCommand_ChangeAccess:
		err = e.changeAccess(kind.ChangeAccess)
	case *statepb.MetadataCommand_PutUser:
		err = e.putUser(kind.PutUser)
	case *statepb.MetadataCommand_AnchorStore:
		e.StoreAnchor = kind.AnchorStore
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
		e.recordOrigins(command)
	}
	after := e.view()
	if invariants.Enabled {
		e.checkInvariants(after)
	}
	return after, nil
}

// topic returns a copy of a topic, in the original's place, or nil.
func (e *edit) topic(id string) *statepb.Topic {
	if id == CoordinatorsID {
		if e.Coordinators == e.before.state.GetCoordinators() {
			e.Coordinators = proto.CloneOf(e.Coordinators)
		}
		return e.Coordinators
	}
	topic, touched := e.topics[id]
	if original := e.before.TopicByID(id); !touched && original != nil {
		topic = proto.CloneOf(original.Topic)
		e.put(id, topic)
	}
	return topic
}

// put makes or replaces a topic, or deletes it if given nil.
func (e *edit) put(id string, topic *statepb.Topic) {
	if e.topics == nil {
		e.topics = map[string]*statepb.Topic{}
	}
	if _, touched := e.topics[id]; !touched {
		e.touched = append(e.touched, id)
	}
	e.topics[id] = topic
}

// edited returns the topics that have been made or changed.
func (e *edit) edited() (topics []*statepb.Topic) {
	for _, id := range e.touched {
		if topic := e.topics[id]; topic != nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

// checkInvariants holds every topic to what adopt asks of those in a plan.
func (e *edit) checkInvariants(after *View) {
	for _, topic := range after.Placed() {
		for i, p := range topic.GetPartitions() {
			replicas := p.GetReplicas()
			if len(replicas) == 0 || (len(replicas) != replicationFactor(topic.Topic) && !topic.GetMixedFactors()) || !e.canHost(replicas) {
				invariants.Violated("partition %d of topic %s is on brokers %v", i, topic.GetId(), replicas)
			}
		}
	}
}
