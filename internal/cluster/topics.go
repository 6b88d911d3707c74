package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// leadersTimeout bounds the wait for a new topic's leaders.
const leadersTimeout = 25 * time.Second

// Topics creates, alters and deletes topics.
type Topics struct{ *env }

// CreateTopic returns once the topic's partitions can be written to.
func (s *Topics) CreateTopic(ctx context.Context, request *api.CreateTopicRequest) (*api.CreateTopicResponse, error) {
	if err := cmp.Or(s.checkCreation(request), s.Metadata.checkKnownEverywhere(ctx, request.GetConfig())); err != nil {
		return nil, err
	}
	id := uuid.New()
	if request.GetId() != "" {
		var err error
		if id, err = uuid.Parse(request.GetId()); err != nil {
			return nil, errcode.New(errcode.Invalid, "topic id %.100q is not a UUID", request.GetId())
		}
	}
	create := &statepb.CreateTopic{
		Name: request.GetName(), Id: id.String(), Config: request.GetConfig(), Down: s.Metadata.down(s.Metadata.View()),
		Partitions: request.GetPartitions(), ReplicationFactor: request.GetReplicationFactor(),
	}
	if err := s.assignNew(ctx, create, request.GetAssignments()); err != nil {
		return nil, err
	}
	view, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: create}})
	if err != nil {
		return nil, err
	}
	if created := view.TopicByID(id.String()); created != nil {
		s.logTopic("created a topic", created)
		if err := s.coordinators.Groups.CancelDeletions(ctx, view, created); err != nil {
			return nil, metadata.RemovalMayFinish("the topic with its protection", err)
		}
	}
	topic, err := s.whenLed(ctx, view, request.GetName(), id.String())
	return &api.CreateTopicResponse{Topic: topic}, err
}

// PreviewTopic returns what CreateTopic would make, or why it would refuse.
func (s *Topics) PreviewTopic(ctx context.Context, request *api.CreateTopicRequest) (*api.Topic, error) {
	if err := s.checkCreation(request); err != nil {
		return nil, err
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	create := &statepb.CreateTopic{
		Name: request.GetName(), Id: uuid.NewString(), Config: request.GetConfig(),
		Partitions: request.GetPartitions(), ReplicationFactor: request.GetReplicationFactor(),
	}
	if err := s.assignNew(ctx, create, request.GetAssignments()); err != nil {
		return nil, err
	}
	view, err = view.With(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: create}}, view.Index()+1)
	if err != nil {
		return nil, err
	}
	return s.Metadata.describeTopic(view.Topic(request.GetName())), nil
}

func (s *Topics) checkCreation(request *api.CreateTopicRequest) error {
	_, err := topicconfig.Parse(request.GetConfig())
	return cmp.Or(metadata.CheckName(request.GetName()), err, s.checkStore(request.GetConfig()))
}

func (s *Topics) checkStore(config map[string]string) error {
	if topicconfig.Same(topicconfig.TieredKey, config[topicconfig.TieredKey], "true") {
		return s.partitions.Tiers.CheckStore()
	}
	return nil
}

func (s *Topics) logTopic(message string, topic *metadata.Topic) {
	partitions := topic.GetPartitions()
	s.Logger.Info(message, "topic", topic.GetName(), "topic_id", topic.GetId(),
		"partitions", len(partitions), "replicas", len(partitions[0].GetReplicas()), "config", topic.GetConfig())
}

// whenLed describes a topic once each partition that can have a leader has one.
// The topic exists either way, so running out of time is not an error.
func (s *Topics) whenLed(ctx context.Context, view *metadata.View, name, id string) (*api.Topic, error) {
	topic, err := view.Find(name, id, 0)
	if err != nil {
		return nil, err
	}
	limit := leadersTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)*3/4)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for i := 0; i < len(topic.GetPartitions()); {
		changed := s.Host.LeadersChanged()
		info, _ := s.Host.LeaderOf(topic.GroupID(int32(i)))
		if len(info.InSync) > 0 || !s.Metadata.hasMajority(view, topic.GetPartitions()[i]) {
			i++
		} else if !wait.For(ctx, changed, time.Second) {
			break
		}
	}
	return s.Metadata.describeTopic(topic), nil
}

// AlterTopic changes a topic's partitions, replicas or settings. Replicas move in the background.
func (s *Topics) AlterTopic(ctx context.Context, request *api.AlterTopicRequest) (*api.AlterTopicResponse, error) {
	return s.alter(ctx, request, nil)
}

// EditConfig is AlterTopic for a change of settings that depends on the topic. The plan returns the change, and those of the
// topic's own keys that it has read. If another change of one of them comes first, it is asked again.
func (s *Topics) EditConfig(ctx context.Context, name string, dryRun bool, plan func(*metadata.Topic) (change map[string]string, read []string, _ error)) error {
	_, err := untilUncontested(func() (*api.AlterTopicResponse, error) {
		view, err := s.Metadata.Sync(ctx)
		if err != nil {
			return nil, err
		}
		topic, err := view.Find(name, "", 0)
		if err != nil {
			return nil, err
		}
		change, read, err := plan(topic)
		if err != nil {
			return nil, err
		}
		expected := map[string]string{}
		if view.FeatureLevel() >= metadata.LevelConfigs {
			for _, key := range read {
				expected[key] = topic.GetConfig()[key]
			}
		}
		return s.alter(ctx, &api.AlterTopicRequest{Name: name, Config: change, DryRun: dryRun}, expected)
	})
	return err
}

func (s *Topics) alter(ctx context.Context, request *api.AlterTopicRequest, expected map[string]string) (*api.AlterTopicResponse, error) {
	if err := cmp.Or(topicconfig.CheckChange(request.GetConfig()), s.checkStore(request.GetConfig()), s.Metadata.checkKnownEverywhere(ctx, request.GetConfig())); err != nil {
		return nil, err
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	topic, err := view.Find(request.GetName(), "", 0)
	if err != nil {
		return nil, err
	}
	command := &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AlterTopic{AlterTopic: &statepb.AlterTopic{
		Id: topic.GetId(), Partitions: request.GetPartitions(), ReplicationFactor: request.GetReplicationFactor(), Config: request.GetConfig(),
		Down: s.Metadata.down(view), Expected: expected,
	}}}
	if command.GetAlterTopic().Assignments, err = s.checkAssignments(ctx, request.GetAssignments()); err != nil {
		return nil, err
	}
	after, err := s.Metadata.previewMoves(ctx, view, command)
	if err != nil {
		return nil, err
	}
	if request.GetDryRun() {
		return s.previewAlter(ctx, after, topic)
	}
	if view, err = s.Metadata.change(ctx, command); err != nil {
		return nil, err
	}
	if altered := view.TopicByID(topic.GetId()); altered != nil {
		s.logTopic("altered a topic", altered)
		if config := request.GetConfig(); config[topicconfig.ProtectGroupsKey] != "" || config[topicconfig.ProtectMaxLagKey] != "" || topicconfig.Same(topicconfig.PausedKey, config[topicconfig.PausedKey], "true") {
			if err := cmp.Or(s.coordinators.Groups.CancelDeletions(ctx, view, altered), s.partitions.Retention.CancelRemovals(ctx, view, metadata.PartitionsOf(topic))); err != nil {
				return nil, metadata.RemovalMayFinish("the change", err)
			}
		}
	}
	described, err := s.whenLed(ctx, view, topic.GetName(), topic.GetId())
	return &api.AlterTopicResponse{Topic: described}, err
}

func (s *Topics) previewAlter(ctx context.Context, view *metadata.View, topic *metadata.Topic) (*api.AlterTopicResponse, error) {
	altered := view.TopicByID(topic.GetId())
	response := &api.AlterTopicResponse{Topic: s.Metadata.describeTopic(altered)}
	if !altered.Settings.HasRetention() && !altered.Settings.DiscardsRemote() || altered.Settings.Paused {
		return response, nil
	}
	nowMs := s.Now().UnixMilli()
	var err error
	if response.Expiring, err = s.partitions.Retention.Expiring(ctx, altered, len(topic.GetPartitions()), nowMs); err != nil {
		return nil, err
	}
	if altered.MayRemove(nowMs) {
		for _, e := range response.GetExpiring() {
			response.RecordsExpiring += e.GetBeforeOffset() - e.GetStartOffset()
		}
	}
	return response, nil
}

// DeleteTopic commits a topic's deletion. Each broker then removes its replicas.
func (s *Topics) DeleteTopic(ctx context.Context, request *api.DeleteTopicRequest) (*api.DeleteTopicResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if view.Deleted(request.GetId()) {
		return &api.DeleteTopicResponse{}, nil
	}
	topic, err := view.Find(request.GetName(), request.GetId(), 0)
	if err != nil {
		return nil, err
	}
	// The metadata decides whether the topic is held. Looking here only spares a refusal the wait.
	if topic.CheckNotHeld(s.Now().UnixMilli()) == nil {
		s.partitions.Backups.AwaitBackup(ctx, topic, metadata.PartitionsOf(topic))
	}
	// The time is taken before the look at the partitions, so that what is written
	// while the command is on its way counts as written after the deletion.
	_, nowMs, err := s.Metadata.syncWithTime(ctx)
	if err != nil {
		return nil, err
	}
	deletion := &statepb.DeleteTopic{Id: topic.GetId()}
	deletion.WrittenMs, deletion.EndTotal = s.partitions.Backups.LastWritten(ctx, topic, metadata.PartitionsOf(topic), nowMs)
	deletion.TimeMs = max(nowMs, deletion.GetWrittenMs()) + 1
	deletion.LastTerm = s.Metadata.lastTerm(topic)
	_, err = s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_DeleteTopic{DeleteTopic: deletion}})
	if err == nil {
		s.Logger.Info("deleted a topic", "topic", topic.GetName(), "topic_id", topic.GetId())
	}
	return &api.DeleteTopicResponse{}, err
}
