package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

func offsetFetch(ctx context.Context, c *call, request *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse) {
	if request.Version >= 8 { // KIP-709
		for _, group := range distinct(request.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			response.Groups = append(response.Groups, c.fetchGroupOffsets(ctx, group, request.RequireStable))
		}
		return
	}
	group := kmsg.OffsetFetchRequestGroup{Group: request.Group}
	if request.Topics != nil {
		group.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range request.Topics {
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	fetched := c.fetchGroupOffsets(ctx, group, request.RequireStable)
	// Version 1 has room for an error only beside each partition.
	response.ErrorCode = fetched.ErrorCode
	if response.ErrorCode != 0 && request.Version == 1 {
		fetched.Topics = pickOffsets(group.Topics, nil, false, nil)
	}
	for _, topic := range fetched.Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata, ErrorCode: max(p.ErrorCode, response.ErrorCode),
			})
		}
		response.Topics = append(response.Topics, answer)
	}
}

func (c *call) fetchGroupOffsets(ctx context.Context, group kmsg.OffsetFetchRequestGroup, stable bool) kmsg.OffsetFetchResponseGroup {
	var offsets map[metadata.TopicPartition]coordinator.KafkaOffset
	denied, err := c.checkOffsetFetch(group)
	if err == nil {
		offsets, err = c.service.Offsets.KafkaOffsets(ctx, group.Group, allowedPartitions(group.Topics, denied), stable)
	}
	if err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: group.Group, ErrorCode: groupCode(err)}
	}
	if group.Topics == nil {
		group.Topics = slices.DeleteFunc(committedTopics(offsets), func(t kmsg.OffsetFetchRequestGroupTopic) bool { return c.HidesTopic(t.Topic) })
	}
	return kmsg.OffsetFetchResponseGroup{Group: group.Group, Topics: pickOffsets(group.Topics, offsets, stable, denied)}
}

// checkOffsetFetch returns the topics that are refused, or an error for the whole group.
func (c *call) checkOffsetFetch(group kmsg.OffsetFetchRequestGroup) (denied map[string]bool, _ error) {
	if err := c.checkGroup(access.Describe, group.Group); err != nil {
		return nil, err
	}
	denied = map[string]bool{}
	for _, topic := range group.Topics {
		// Clients retry a coordinator's error only if it is the group's.
		if err := c.checkTopic(access.Describe, topic.Topic); errcode.CodeOf(err) == errcode.Unavailable {
			return nil, err
		} else if err != nil {
			denied[topic.Topic] = true
		}
	}
	return denied, nil
}

func allowedPartitions(topics []kmsg.OffsetFetchRequestGroupTopic, denied map[string]bool) (allowed []metadata.TopicPartition) {
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			if !denied[topic.Topic] {
				allowed = append(allowed, metadata.TopicPartition{Topic: topic.Topic, Partition: partition})
			}
		}
	}
	return allowed
}

// committedTopics is what a request for all topics stands for.
func committedTopics(offsets map[metadata.TopicPartition]coordinator.KafkaOffset) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	byTopic := map[string][]int32{}
	for _, o := range offsets {
		if o.Offset >= 0 {
			byTopic[o.Topic] = append(byTopic[o.Topic], o.Partition)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		slices.Sort(byTopic[name])
		topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, Partitions: byTopic[name]})
	}
	return topics
}

// pickOffsets answers each partition once.
func pickOffsets(wanted []kmsg.OffsetFetchRequestGroupTopic, offsets map[metadata.TopicPartition]coordinator.KafkaOffset, stable bool, denied map[string]bool) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	seen := map[metadata.TopicPartition]bool{}
	for _, topic := range wanted {
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			key := metadata.TopicPartition{Topic: topic.Topic, Partition: partition}
			if seen[key] {
				continue
			}
			seen[key] = true
			p := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			if o, ok := offsets[key]; denied[topic.Topic] {
				p.ErrorCode = kerr.TopicAuthorizationFailed.Code
			} else if o.Unstable && stable {
				p.ErrorCode = kerr.UnstableOffsetCommit.Code // KIP-447
			} else if ok {
				p.Offset = o.Offset
				if o.Note != nil {
					p.LeaderEpoch, p.Metadata = o.Note.GetLeaderEpoch(), new(string(o.Note.GetMetadata()))
				}
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		topics = append(topics, answer)
	}
	return topics
}
