package client

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Topic describes a topic.
type Topic struct {
	Name string
	// ID is a UUID. A topic that is deleted and created again gets a new one.
	ID string
	// Config holds the keys that were set. The rest have their defaults.
	Config map[string]string
	// Inherited holds the defaults that are not the built-in ones: the cluster's, and
	// the earlier ones that the topic keeps. See [Client.AlterConfig].
	Inherited map[string]string
	// ConfigHidden means that the user may not describe the configs, so Config and the retention are not set.
	ConfigHidden bool
	// MaxMessageBytes limits the key, value and headers of a record together.
	MaxMessageBytes int
	// RetentionMs and RetentionBytes are -1 where they set no limit.
	RetentionMs, RetentionBytes int64
	Partitions                  []Partition
	// Unconfirmed is set by [Client.DescribeTopic] if the broker that answered could not reach
	// the metadata's leader. The topic may have been changed or deleted since.
	Unconfirmed bool
}

// Partition describes a partition. Brokers are given by id.
type Partition struct {
	Partition int32
	// Leader is 0 while there is none.
	Leader   int32
	Replicas []int32
	InSync   []int32
	// StartOffset and EndOffset are filled in only by [Client.DescribeTopic],
	// for a partition whose leader answers. Otherwise they are -1.
	StartOffset, EndOffset int64
}

// TopicSpec describes a topic to create.
type TopicSpec struct {
	Name string
	// Partitions defaults to the cluster's num.partitions, which is 1 unless it is set.
	Partitions int32
	// ReplicationFactor defaults to the cluster's default.replication.factor, or else to 3, or to 1 with fewer than three brokers.
	ReplicationFactor int32
	// Config takes keys such as "retention.ms" and "max.message.bytes".
	Config map[string]string
	// Assignments, if set, has the ids of the brokers for each partition, the preferred leader first.
	// Each must have as many. Partitions and ReplicationFactor follow from it.
	Assignments [][]int32
}

// TopicChange describes a change to a topic. What is zero stays as it is.
type TopicChange struct {
	Name string
	// Partitions can only grow. Keys then map to different partitions.
	Partitions        int32
	ReplicationFactor int32
	// Assignments, if set, has the ids of the brokers for each partition that Partitions adds.
	Assignments [][]int32
	// Config sets keys. An empty value returns a key to its default.
	Config map[string]string
	// DryRun checks the change and reports its effect, but does not make it.
	DryRun bool
}

// AlterResult is the effect of a [TopicChange].
type AlterResult struct {
	Topic Topic
	// RecordsExpiring is, after a dry run, the most records that the new retention would remove now.
	// It counts offsets, and is 0 under a hold.
	RecordsExpiring int64
	// Expiring is, after a dry run, what the new retention would remove now if the topic had no hold.
	// [Client.CountRecords] counts the records there.
	Expiring []OffsetRange
}

// CreateTopic creates a topic, and returns once its partitions have leaders.
func (c *Client) CreateTopic(ctx context.Context, spec TopicSpec) (Topic, error) {
	resp, err := call(ctx, c, writing, pb.BrokerServiceClient.CreateTopic, &pb.CreateTopicRequest{
		Name: spec.Name, Partitions: spec.Partitions, ReplicationFactor: spec.ReplicationFactor, Config: spec.Config,
		Assignments: assignmentsToProto(spec.Assignments),
		Id:          uuid.NewString(), // by which a retry recognises its own topic
	})
	if err != nil {
		return Topic{}, err
	}
	topic := topicFrom(resp.GetTopic())
	return topic, checkAssigned(topic, spec.Assignments)
}

// ListTopics returns every topic, sorted by name.
func (c *Client) ListTopics(ctx context.Context) ([]Topic, error) {
	resp, err := c.metadata(ctx, reading, &pb.MetadataRequest{AllTopics: true})
	if err != nil {
		return nil, err
	}
	var topics []Topic
	for _, t := range resp.GetTopics() {
		topics = append(topics, topicFrom(t))
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, nil
}

// DescribeTopic returns a topic with its offsets. It does not wait for a
// partition that has no leader.
func (c *Client) DescribeTopic(ctx context.Context, name string) (Topic, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	t, described, err := c.topicMetadata(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	topic := topicFrom(t)
	topic.Unconfirmed = described.GetUnconfirmed()
	req := &pb.ListOffsetsRequest{Topic: name}
	led := map[int32]*Partition{}
	for i, p := range topic.Partitions {
		if p.Leader != 0 {
			req.Partitions = append(req.Partitions, p.Partition)
			led[p.Partition] = &topic.Partitions[i]
		}
	}
	if len(led) == 0 {
		return topic, nil
	}
	// A description matters most when leaders are in trouble, so it does without their offsets.
	brief, cancelBrief := context.WithTimeout(ctx, c.timeout/2)
	defer cancelBrief()
	resp, err := callAbout(brief, c, reading, pb.BrokerServiceClient.ListOffsets, req, subject{topic: name})
	if err != nil && !errors.Is(err, ErrUnavailable) {
		return Topic{}, err
	}
	for _, o := range resp.GetPartitions() {
		if p := led[o.GetPartition()]; p != nil && o.GetError() == nil {
			p.StartOffset, p.EndOffset = o.GetStartOffset(), o.GetEndOffset()
		}
	}
	return topic, nil
}

// AlterTopic changes a topic. It asks nobody, even if records go as a result: see [TopicChange.DryRun].
// After [ErrOutcomeUnknown] a new protection may not hold in every partition yet, so call it again.
func (c *Client) AlterTopic(ctx context.Context, change TopicChange) (AlterResult, error) {
	resp, err := callAbout(ctx, c, writingUnless(change.DryRun), pb.BrokerServiceClient.AlterTopic, &pb.AlterTopicRequest{
		Name: change.Name, Partitions: change.Partitions, ReplicationFactor: change.ReplicationFactor,
		Config: change.Config, DryRun: change.DryRun, Assignments: assignmentsToProto(change.Assignments),
	}, subject{topic: change.Name})
	if err != nil {
		return AlterResult{}, err
	}
	result := AlterResult{Topic: topicFrom(resp.GetTopic()), RecordsExpiring: resp.GetRecordsExpiring()}
	for _, e := range resp.GetExpiring() {
		result.Expiring = append(result.Expiring, OffsetRange{Partition: e.GetPartition(), From: e.GetStartOffset(), To: e.GetBeforeOffset()})
	}
	return result, checkAssigned(result.Topic, change.Assignments)
}

// DeleteTopic deletes a topic and its records.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	// With the id, a late retry cannot delete the next topic of this name.
	t, _, err := c.topicMetadata(ctx, name)
	if err != nil {
		return err
	}
	_, err = call(ctx, c, writing, pb.BrokerServiceClient.DeleteTopic, &pb.DeleteTopicRequest{Name: name, Id: t.GetId()})
	return err
}

// TrimPartition deletes the records before an offset, and returns the new start
// offset, which stops short at an open transaction.
func (c *Client) TrimPartition(ctx context.Context, topic string, partition int32, before int64) (start int64, err error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	t, _, err := c.topicMetadata(ctx, topic)
	if err != nil {
		return 0, err
	}
	resp, err := callAbout(ctx, c, writing, pb.BrokerServiceClient.TrimPartition, &pb.TrimPartitionRequest{
		Topic: topic, TopicId: t.GetId(), Partition: partition, BeforeOffset: before,
	}, subject{topic, t.GetId(), partition})
	if e := asOutOfRange(err, TopicPartition{topic, partition}); e != nil {
		return 0, e
	}
	return resp.GetStartOffset(), err
}

func topicFrom(t *pb.Topic) Topic {
	topic := Topic{
		Name: t.GetName(), ID: t.GetId(), Config: t.GetConfig(), Inherited: t.GetInherited(), MaxMessageBytes: int(t.GetMaxMessageBytes()),
		RetentionMs: t.GetRetentionMs(), RetentionBytes: t.GetRetentionBytes(), ConfigHidden: t.GetConfigHidden(),
	}
	for _, p := range t.GetPartitions() {
		topic.Partitions = append(topic.Partitions, Partition{
			Partition: p.GetPartition(), Leader: p.GetLeader(), Replicas: p.GetReplicas(), InSync: p.GetInSync(),
			StartOffset: -1, EndOffset: -1,
		})
	}
	return topic
}
