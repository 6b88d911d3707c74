package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
)

func offsetFetch(ctx context.Context, c *call, request *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse) {
	catalog := c.service.Metadata.Catalog()
	if request.Version >= 8 { // KIP-709
		for _, group := range distinct(request.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
			response.Groups = append(response.Groups, c.fetchGroupOffsets(ctx, request, catalog, group))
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
	fetched := c.fetchGroupOffsets(ctx, request, catalog, group)
	// Version 1 has room for an error only beside each partition.
	response.ErrorCode = fetched.ErrorCode
	if response.ErrorCode != 0 && request.Version == 1 {
		fetched.Topics = pickOffsets(group.Topics, make([]int16, len(group.Topics)), nil, false)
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

func (c *call) fetchGroupOffsets(ctx context.Context, request *kmsg.OffsetFetchRequest, catalog *cluster.Catalog, group kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	var offsets map[metadata.TopicPartition]coordinator.KafkaOffset
	refusals, err := c.screenOffsetFetch(ctx, catalog, group, request.Version >= firstOffsetByIDVersion)
	if err == nil {
		offsets, err = c.service.Offsets.KafkaOffsets(ctx, group.Group, allowedPartitions(group.Topics, refusals), request.RequireStable)
	}
	// This follows the read, which has confirmed the coordinator's leader. Tools name no member.
	if err == nil && request.Version >= firstEpochVersion && (group.MemberID != nil || group.MemberEpoch >= 0) {
		err = c.service.Groups.CheckEpoch(ctx, group.Group, orEmpty(group.MemberID), group.MemberEpoch)
	}
	if err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: group.Group, ErrorCode: epochCode(err)}
	}
	if group.Topics == nil {
		group.Topics = slices.DeleteFunc(committedTopics(offsets), func(t kmsg.OffsetFetchRequestGroupTopic) bool { return c.HidesTopic(t.Topic) })
		refusals = make([]int16, len(group.Topics))
	}
	return kmsg.OffsetFetchResponseGroup{Group: group.Group, Topics: pickOffsets(group.Topics, refusals, offsets, request.RequireStable)}
}

// screenOffsetFetch returns an error code for each topic, or an error for the whole group. It names the topics that came by id.
func (c *call) screenOffsetFetch(ctx context.Context, catalog *cluster.Catalog, group kmsg.OffsetFetchRequestGroup, byID bool) (refusals []int16, _ error) {
	if err := c.checkGroup(access.Describe, group.Group); err != nil {
		return nil, err
	}
	for i := range group.Topics {
		topic := &group.Topics[i]
		var err error
		if byID {
			topic.Topic, _, err = c.nameOfTopic(ctx, catalog, topic.TopicID)
		}
		if err == nil {
			err = c.checkTopic(access.Describe, topic.Topic)
		}
		// Clients retry a coordinator's error only if it is the group's.
		if code := groupCode(err); code == kerr.CoordinatorNotAvailable.Code || code == kerr.NotCoordinator.Code {
			return nil, err
		}
		refusals = append(refusals, errorCode(err))
	}
	return refusals, nil
}

func allowedPartitions(topics []kmsg.OffsetFetchRequestGroupTopic, refusals []int16) (allowed []metadata.TopicPartition) {
	for i, topic := range topics {
		for _, partition := range topic.Partitions {
			if refusals[i] == 0 {
				allowed = append(allowed, metadata.TopicPartition{Topic: topic.Topic, Partition: partition})
			}
		}
	}
	return allowed
}

// committedTopics is what a request for all topics stands for.
func committedTopics(offsets map[metadata.TopicPartition]coordinator.KafkaOffset) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	byTopic, ids := map[string][]int32{}, map[string]string{}
	for _, o := range offsets {
		if o.Offset >= 0 {
			byTopic[o.Topic], ids[o.Topic] = append(byTopic[o.Topic], o.Partition), o.TopicID
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		slices.Sort(byTopic[name])
		topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: topicUUID(ids[name]), Partitions: byTopic[name]})
	}
	return topics
}

// pickOffsets answers each partition once.
func pickOffsets(wanted []kmsg.OffsetFetchRequestGroupTopic, refusals []int16, offsets map[metadata.TopicPartition]coordinator.KafkaOffset, stable bool) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	type asked struct {
		metadata.TopicPartition
		id [16]byte
	}
	seen := map[asked]bool{}
	for i, topic := range wanted {
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			key := asked{metadata.TopicPartition{Topic: topic.Topic, Partition: partition}, topic.TopicID}
			if seen[key] {
				continue
			}
			seen[key] = true
			p := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			switch o, stored := offsets[key.TopicPartition]; {
			case refusals[i] != 0 || !stored:
				p.ErrorCode = refusals[i]
			case key.id != [16]byte{} && key.id != topicUUID(o.TopicID): // another topic has just taken the name
				p.ErrorCode = kerr.UnknownTopicID.Code
			case o.Unstable && stable:
				p.ErrorCode = kerr.UnstableOffsetCommit.Code // KIP-447
			case o.Note != nil:
				p.Offset, p.LeaderEpoch, p.Metadata = o.Offset, o.Note.GetLeaderEpoch(), new(string(o.Note.GetMetadata()))
			default:
				p.Offset = o.Offset
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		topics = append(topics, answer)
	}
	return topics
}
