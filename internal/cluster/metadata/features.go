package metadata

import (
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Brokers of two versions apply the same logs during an upgrade. So whatever changes what an entry does
// has a level, like Kafka's metadata.version (KIP-778). A caller picks the form of its command by
// View.FeatureLevel, and every proposal then passes a Gate, so one that forgets cannot split the replicas.
const (
	// FeatureLevel is the newest level that this build can apply.
	FeatureLevel = 2

	// LevelSubscriptions brought the coordinators' Subscribe.
	LevelSubscriptions = 2
	// LevelOrderedCommits brought CommitOffsets.ordered.
	LevelOrderedCommits = 2
	// LevelRecentProducers brought PartitionCommand.keep_recent_producers and forget_producers.
	LevelRecentProducers = 2
	// LevelRecentRequests brought CoordinatorCommand.keep_recent, and the same rule for the metadata: see retries.go.
	LevelRecentRequests = 2
	// LevelPlans brought MetadataCommand.plan, and the coordinators' Assign with defer_assignment.
	LevelPlans = 2
	// LevelEpochBase brought DeleteTopic.last_term, and Topic.epoch_base: see epochs.go.
	LevelEpochBase = 2
	// LevelFollowerReads brought the call ReadIndexes, by which a follower serves readers.
	LevelFollowerReads = 2
	// LevelConsumerGroups brought RecordConsumers, for Kafka's consumer protocol (KIP-848).
	LevelConsumerGroups = 2
	// LevelCancel brought CancelMoves, and Placement.origin.
	LevelCancel = 2
	// LevelBindings brought ChangeAccess and FinishRestoreRequest.bindings, and users whose verifiers a client chose.
	LevelBindings = 2
	// LevelAssignments brought Reassign, the assignments of CreateTopic and AlterTopic, and Topic.mixed_factors.
	LevelAssignments = 2
	// LevelRewinds brought CommitOffsets.note_rewinds and ConfirmRewinds.
	LevelRewinds = 2
	// LevelConfigs brought PutConfig, the defaults that topics inherit, and the topic settings
	// that an older leader ignores, such as cleanup.paused: see topicconfig.BeyondLevel1.
	LevelConfigs = 2
	// LevelEpochBumps brought EndTransaction.bumps_epoch, and the requests that describe producers and transactional ids.
	LevelEpochBumps = 2
	// LevelTiers brought AddObject, AddPage, DropLocal, ForgetObjects and anchor_store.
	LevelTiers = 2
	// LevelFormat brought format 2 of the data directory, with its journal.
	LevelFormat = 2
)

// levelOf returns the level that a command needs. A test holds it to testdata/levels.txt, which lists every field.
func levelOf(command proto.Message) uint32 {
	level := uint32(1)
	needs := func(feature uint32, used bool) {
		if used {
			level = max(level, feature)
		}
	}
	switch c := command.(type) {
	case *statepb.MetadataCommand:
		_, anchors := c.GetKind().(*statepb.MetadataCommand_AnchorStore)
		needs(LevelEpochBase, c.GetDeleteTopic().GetLastTerm() != 0)
		needs(LevelBindings, c.GetChangeAccess() != nil || len(c.GetFinishRestore().GetBindings()) > 0)
		needs(LevelPlans, c.GetPlan() != nil)
		needs(LevelTiers, anchors)
		needs(LevelConfigs, usesConfigs(c))
		needs(LevelCancel, c.GetCancelMoves() != nil)
		needs(LevelAssignments, c.GetReassign() != nil || len(c.GetCreateTopic().GetAssignments())+len(c.GetAlterTopic().GetAssignments()) > 0)
	case *statepb.CoordinatorCommand:
		needs(LevelSubscriptions, c.GetSubscribe() != nil)
		needs(LevelConsumerGroups, c.GetRecordConsumers() != nil)
		needs(LevelRecentRequests, c.GetKeepRecent())
		needs(LevelEpochBumps, c.GetEnd().GetBumpsEpoch())
		needs(LevelOrderedCommits, c.GetCommit().GetOrdered() || c.GetSeek().GetOrdered())
		needs(LevelRewinds, c.GetCommit().GetNoteRewinds() || c.GetSeek().GetNoteRewinds() || c.GetConfirmRewinds() != nil)
		needs(LevelPlans, c.GetDeferAssignment() || c.GetAssign() != nil)
	case *statepb.PartitionCommand:
		needs(LevelTiers, c.GetAddObject() != nil || c.GetAddPage() != nil || c.GetDropLocal() != nil || c.GetForgetObjects() != nil)
		needs(LevelRecentProducers, c.GetKeepRecentProducers() || c.GetForgetProducers() != nil)
	}
	return level
}

// Gate returns the check for the proposals of a Raft group whose commands have the type of
// prototype. It refuses one that some broker could not apply, and decodes none once all could.
func (m *Machine) Gate(prototype proto.Message) func(head []byte) error {
	return func(head []byte) error {
		view := m.View()
		if view.FeatureLevel() >= FeatureLevel {
			return nil
		}
		command := prototype.ProtoReflect().New().Interface()
		if err := proto.Unmarshal(head, command); err != nil {
			return errcode.New(errcode.Invalid, "decode the command: %v", err)
		}
		return view.CheckLevel(levelOf(command), "the request")
	}
}

// CheckLevel refuses what some broker could not answer, or would ignore. The caller may try again later. A broker
// that is down may come back as it was, and a founder that has never started cannot be told from such a one.
func (v *View) CheckLevel(level uint32, what string) error {
	if max(v.FeatureLevel(), 1) >= level {
		return nil
	}
	for _, broker := range v.Brokers() {
		if broker.GetFeatureLevel() < level {
			return errcode.New(errcode.Unavailable, "%s needs feature level %d, which broker %d lacks: upgrade it first, and start or decommission it if it is down", what, level, broker.GetId())
		}
	}
	return errcode.New(errcode.Unavailable, "%s needs feature level %d, and this broker does not know the cluster's yet", what, level)
}

// FeatureLevel returns the least level of all brokers, those that are down included.
func (v *View) FeatureLevel() uint32 { return v.featureLevel }
