package metadata

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/replication"
	"github.com/millpond-log/millpond/internal/topicconfig"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxPartitions        = 10_000
	maxClusterPartitions = 100_000
	maxReplicas          = 7
	maxNameLength        = 249
	// A broker that sleeps through more deletes than this keeps the oldest ones' data.
	maxDeletedTopics = 10_000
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
		err = fmt.Errorf("a metadata command is %w", replication.ErrUnreadable)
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

// CheckName returns why a topic name is not allowed, or nil.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameLength || name == "." || name == ".." || strings.ContainsFunc(name, func(c rune) bool { return !nameRune(c) }) {
		return fault.New(fault.Invalid, `topic name %.300q is not valid: use 1 to %d of A-Z a-z 0-9 . _ - (but not "." or "..")`, name, maxNameLength)
	}
	return nil
}

func nameRune(c rune) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '.' || c == '_' || c == '-'
}

func (e edit) createTopic(c *statepb.CreateTopic) error {
	if existing := e.before.Topic(c.GetName()); existing != nil {
		if existing.GetId() == c.GetId() {
			return nil // a retry
		}
		return fault.New(fault.TopicExists, "topic %q already exists", c.GetName())
	}
	if e.before.TopicByID(c.GetId()) != nil || e.before.Deleted(c.GetId()) {
		return fault.New(fault.Invalid, "topic id %s has been used before", c.GetId())
	}
	_, err := e.addTopic(c)
	return err
}

func (e edit) addTopic(c *statepb.CreateTopic) (*statepb.Topic, error) {
	partitions, replicas := c.GetPartitions(), c.GetReplicationFactor()
	if partitions == 0 {
		partitions = 1
	}
	if replicas == 0 {
		if replicas = 1; e.active() >= DefaultReplicas {
			replicas = DefaultReplicas
		}
	}
	if err := e.checkShape(0, partitions, replicas); err != nil {
		return nil, err
	}
	if err := checkSettings(c.GetConfig(), replicas); err != nil {
		return nil, err
	}
	planner := newPlanner(e.MetadataState)
	planner.avoid(c.GetDown(), int(replicas))
	placements := e.born(planner.place(int(partitions), int(replicas), e.Index))
	topic := &statepb.Topic{Name: c.GetName(), Id: c.GetId(), Config: c.GetConfig(), ConfiguredMs: e.TimeMs, Partitions: placements}
	e.Topics = append(e.Topics, topic)
	return topic, nil
}

func (e edit) born(partitions []*statepb.Placement) []*statepb.Placement {
	for _, p := range partitions {
		p.CreatedMs = e.TimeMs
	}
	return partitions
}

func (e edit) checkShape(had int, partitions, replicas int32) error {
	if partitions < 1 || partitions > maxPartitions {
		return fault.New(fault.Invalid, "a topic has 1 to %d partitions, not %d", maxPartitions, partitions)
	}
	if int(partitions) < had {
		return fault.New(fault.Invalid, "the topic has %d partitions, and their number can only grow", had)
	}
	total := int(partitions) - had
	for _, topic := range e.Topics {
		total += len(topic.GetPartitions())
	}
	if total > maxClusterPartitions {
		return fault.New(fault.Invalid, "a cluster has at most %d partitions, and this would make %d", maxClusterPartitions, total)
	}
	if replicas < 1 || replicas > maxReplicas {
		return fault.New(fault.InvalidReplication, "the replication factor is 1 to %d, not %d", maxReplicas, replicas)
	}
	if int(replicas) > e.active() {
		return fault.New(fault.InvalidReplication, "replication factor %d needs %d brokers, and the cluster has %d", replicas, replicas, e.active())
	}
	return nil
}

func (e edit) alterTopic(a *statepb.AlterTopic) error {
	if e.before.TopicByID(a.GetId()) == nil {
		return fault.New(fault.UnknownTopic, "the topic has been deleted")
	}
	topic := e.topic(a.GetId())
	had := len(topic.GetPartitions())
	partitions, replicas := a.GetPartitions(), a.GetReplicationFactor()
	if partitions == 0 {
		partitions = int32(had)
	}
	if replicas == 0 {
		replicas = int32(len(topic.GetPartitions()[0].GetReplicas()))
	}
	if err := e.checkShape(had, partitions, replicas); err != nil {
		return err
	}
	planner := newPlanner(e.MetadataState)
	planner.avoid(a.GetDown(), int(replicas))
	planner.resize(topic, int(replicas), e.Index)
	planner.focus(topic.GetPartitions())
	topic.Partitions = append(topic.Partitions, e.born(planner.place(int(partitions)-had, int(replicas), e.Index))...)
	if topic.Config == nil {
		topic.Config = map[string]string{}
	}
	if len(a.GetConfig()) > 0 {
		topic.ConfiguredMs = e.TimeMs
	}
	maps.Copy(topic.Config, a.GetConfig())
	maps.DeleteFunc(topic.Config, func(_, value string) bool { return value == "" })
	return checkSettings(topic.GetConfig(), replicas)
}

func checkSettings(config map[string]string, replicas int32) error {
	settings, _ := topicconfig.Parse(config) // each value was checked before it was proposed
	return settings.CheckReplicas(int(replicas))
}

func (e edit) deleteTopic(d *statepb.DeleteTopic) error {
	topic := e.before.TopicByID(d.GetId())
	if topic == nil {
		return nil // a retry
	}
	if err := topic.CheckNotHeld(e.nowMs); err != nil {
		return err
	}
	e.Topics = slices.DeleteFunc(e.Topics, func(t *statepb.Topic) bool { return t.GetId() == d.GetId() })
	// The next topic of this name must not seem to be there at the same time.
	e.TimeMs = max(e.TimeMs, d.GetTimeMs())
	e.recordDeletion(&api.Deletion{
		TopicId: d.GetId(), Topic: topic.GetName(), CreatedMs: topic.GetPartitions()[0].GetCreatedMs(),
		TimeMs: d.GetTimeMs(), WrittenMs: d.GetWrittenMs(), EndTotal: d.GetEndTotal(),
	})
	return nil
}

func (e edit) recordDeletion(d *api.Deletion) {
	d.MetadataIndex = e.Index
	e.Deletions = append(e.Deletions[max(0, len(e.Deletions)+1-maxDeletedTopics):], d)
}

// finishMoves lets former replicas delete their data, unless the partition has been moved again since.
func (e edit) finishMoves(moves []*statepb.FinishedMove) {
	for _, move := range moves {
		partitions := e.topic(move.GetTopicId()).GetPartitions()
		if i := int(move.GetPartition()); i >= 0 && i < len(partitions) && partitions[i].GetEpoch() == move.GetEpoch() {
			partitions[i].Leaving, partitions[i].Moving = nil, false
		}
	}
}
