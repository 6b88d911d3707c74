package kafka_test

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// scene is a topic, a group and a transactional id with one name, and what an admin has done with them.
type scene struct {
	name       string
	admin      wire
	member     string
	generation int32
	producer   int64
	epoch      int16
}

// use is a request on a scene that succeeds with exactly these permissions. Each is a permission and a kind of resource.
type use struct {
	needs   []string
	prepare func(*scene)
	request func(scene) kmsg.Request
}

func needing(needs ...string) []string { return needs }

func joinRequest(group string, topics ...string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: group, InstanceID: new("static"), SessionTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)}},
	}
}

func commitRequest(group string, topics ...string) *kmsg.OffsetCommitRequest {
	request := &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}})
	}
	return request
}

func (s scene) initRequest() kmsg.Request {
	return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &s.name, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
}

func (s scene) addRequest(topics ...string) kmsg.Request {
	request := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: s.name, ProducerID: s.producer, ProducerEpoch: s.epoch}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: []int32{0}})
	}
	return request
}

func (s scene) addOffsetsRequest() kmsg.Request {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: s.name, ProducerID: s.producer, ProducerEpoch: s.epoch, Group: s.name}
}

func (s scene) transactionalWrite(topic string) kmsg.Request {
	request := produceRequest(topic, 0, batchOf(batch.Options{Producer: batch.Producer{ID: s.producer, Epoch: s.epoch}, Transactional: true}, "v", 1))
	request.TransactionID = &s.name
	return request
}

func (s *scene) join() {
	joined := s.admin.succeed(joinRequest(s.name, s.name)).(*kmsg.JoinGroupResponse)
	s.member, s.generation = joined.MemberID, joined.Generation
}

func (s *scene) commit() { s.admin.succeed(commitRequest(s.name, s.name)) }

func (s *scene) initProducer() {
	taken := s.admin.succeed(s.initRequest()).(*kmsg.InitProducerIDResponse)
	s.producer, s.epoch = taken.ProducerID, taken.ProducerEpoch
}

func (s *scene) openTransaction() {
	s.initProducer()
	s.admin.succeed(s.addRequest(s.name))
	s.admin.succeed(s.addOffsetsRequest())
}

func (s *scene) writeInTransaction() {
	s.openTransaction()
	s.admin.succeed(s.transactionalWrite(s.name))
}

func (s *scene) deleteTopic() {
	s.admin.succeed(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{s.name}})
}

func configsRequest(kind kmsg.ConfigResourceType, name string) kmsg.Request {
	return &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
}

func groupOffsetsRequest(group string, topics ...string) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Version: 8, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: []int32{0}})
		request.Groups[0].Topics = append(request.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: []int32{0}})
	}
	return request
}

const writeID = "write transactional_id"

// uses has the ways to use each API that acts on a named resource.
var uses = map[kmsg.Key][]use{
	kmsg.Produce: {
		{needing("write topic"), nil, func(s scene) kmsg.Request { return produceRequest(s.name, 0, plain("v")) }},
		{needing("write topic", writeID), (*scene).openTransaction, func(s scene) kmsg.Request { return s.transactionalWrite(s.name) }},
	},
	kmsg.Fetch:                {{needing("read topic"), nil, func(s scene) kmsg.Request { return fetchRequest(s.name, 0) }}},
	kmsg.ListOffsets:          {{needing("see topic"), nil, func(s scene) kmsg.Request { return offsetsRequest(s.name, -1) }}},
	kmsg.OffsetForLeaderEpoch: {{needing("see topic"), nil, func(s scene) kmsg.Request { return epochRequest(s.name, 0) }}},
	kmsg.Metadata: {
		{needing("see topic"), nil, func(s scene) kmsg.Request { return metadataRequest(s.name) }},
		{needing("admin topic"), (*scene).deleteTopic, func(s scene) kmsg.Request {
			request := metadataRequest(s.name)
			request.AllowAutoTopicCreation = true
			return request
		}},
	},
	kmsg.CreateTopics: {{needing("admin topic", "see group"), (*scene).deleteTopic, func(s scene) kmsg.Request {
		configs := []kmsg.CreateTopicsRequestTopicConfig{{Name: "protect.groups", Value: &s.name}}
		return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: s.name, NumPartitions: 1, ReplicationFactor: 1, Configs: configs}}}
	}}},
	kmsg.DeleteTopics: {{needing("admin topic"), nil, func(s scene) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TopicNames: []string{s.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &s.name}}}
	}}},
	kmsg.DeleteRecords: {{needing("admin topic"), nil, func(s scene) kmsg.Request {
		return &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: s.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}}}
	}}},
	kmsg.CreatePartitions: {{needing("admin topic"), nil, func(s scene) kmsg.Request {
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: s.name, Count: 2}}}
	}}},
	kmsg.DescribeConfigs: {
		{needing("see topic"), nil, func(s scene) kmsg.Request { return configsRequest(kmsg.ConfigResourceTypeTopic, s.name) }},
		{needing("read cluster"), nil, func(scene) kmsg.Request { return configsRequest(kmsg.ConfigResourceTypeBroker, "1") }},
		{needing("see group"), nil, func(s scene) kmsg.Request { return configsRequest(kmsg.ConfigResourceTypeGroupConfig, s.name) }},
	},
	kmsg.ListConfigResources: {{needing("read cluster"), nil, func(scene) kmsg.Request { return &kmsg.ListConfigResourcesRequest{} }}},
	kmsg.AlterConfigs: {
		{needing("admin topic", "see group"), nil, func(s scene) kmsg.Request {
			return replaceRequest(kmsg.ConfigResourceTypeTopic, s.name, "protect.groups="+s.name)
		}},
		{needing("admin cluster"), nil, func(scene) kmsg.Request {
			return replaceRequest(kmsg.ConfigResourceTypeBroker, "", "log.roll.ms=60000")
		}},
		{needing("admin group"), nil, func(s scene) kmsg.Request {
			return replaceRequest(kmsg.ConfigResourceTypeGroupConfig, s.name, "consumer.session.timeout.ms=50000")
		}},
	},
	kmsg.IncrementalAlterConfigs: {{needing("admin topic", "see group"), nil, func(s scene) kmsg.Request {
		return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "protect.groups", Op: kmsg.IncrementalAlterConfigOpAppend, Value: &s.name}},
		}}}
	}}},

	kmsg.FindCoordinator: {
		{needing("see group"), nil, func(s scene) kmsg.Request {
			return &kmsg.FindCoordinatorRequest{CoordinatorKey: s.name, CoordinatorKeys: []string{s.name}}
		}},
		{needing("see transactional_id"), nil, func(s scene) kmsg.Request {
			return &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: s.name, CoordinatorKeys: []string{s.name}}
		}},
	},
	kmsg.JoinGroup: {{needing("read group", "read topic"), nil, func(s scene) kmsg.Request { return joinRequest(s.name, s.name) }}},
	kmsg.SyncGroup: {{needing("read group"), (*scene).join, func(s scene) kmsg.Request {
		return &kmsg.SyncGroupRequest{Group: s.name, MemberID: s.member, Generation: s.generation}
	}}},
	kmsg.Heartbeat: {{needing("read group"), (*scene).join, func(s scene) kmsg.Request {
		return &kmsg.HeartbeatRequest{Group: s.name, MemberID: s.member, Generation: s.generation}
	}}},
	kmsg.LeaveGroup: {{needing("read group"), (*scene).join, func(s scene) kmsg.Request {
		return &kmsg.LeaveGroupRequest{Group: s.name, MemberID: s.member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: s.member}}}
	}}},
	kmsg.ConsumerGroupHeartbeat: {{needing("read group", "see topic"), nil, func(s scene) kmsg.Request { return consumerJoin(s.name, "member", s.name) }}},
	kmsg.ConsumerGroupDescribe: {{needing("see group", "see topic"), (*scene).joinAsConsumer, func(s scene) kmsg.Request {
		return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.name}}
	}}},
	kmsg.OffsetCommit: {{needing("read group", "read topic"), nil, func(s scene) kmsg.Request { return commitRequest(s.name, s.name) }}},
	kmsg.OffsetFetch:  {{needing("see group", "see topic"), (*scene).commit, func(s scene) kmsg.Request { return groupOffsetsRequest(s.name, s.name) }}},
	kmsg.OffsetDelete: {{needing("admin group", "see topic"), (*scene).commit, func(s scene) kmsg.Request {
		return &kmsg.OffsetDeleteRequest{Group: s.name, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: s.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}}}
	}}},
	kmsg.DescribeGroups: {{needing("see group"), (*scene).join, func(s scene) kmsg.Request { return &kmsg.DescribeGroupsRequest{Groups: []string{s.name}} }}},
	kmsg.DeleteGroups:   {{needing("admin group"), (*scene).commit, func(s scene) kmsg.Request { return &kmsg.DeleteGroupsRequest{Groups: []string{s.name}} }}},

	kmsg.InitProducerID: {
		{needing(writeID), (*scene).openTransaction, scene.initRequest},
		{needing("write topic"), nil, func(scene) kmsg.Request { return kmsg.NewPtrInitProducerIDRequest() }},
	},
	kmsg.AddPartitionsToTxn: {{needing(writeID, "write topic"), (*scene).initProducer, func(s scene) kmsg.Request { return s.addRequest(s.name) }}},
	kmsg.AddOffsetsToTxn:    {{needing(writeID, "read group"), (*scene).initProducer, scene.addOffsetsRequest}},
	kmsg.TxnOffsetCommit: {{needing(writeID, "read group", "read topic"), (*scene).openTransaction, func(s scene) kmsg.Request {
		return &kmsg.TxnOffsetCommitRequest{
			TransactionalID: s.name, Group: s.name, ProducerID: s.producer, ProducerEpoch: s.epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}}}},
		}
	}}},
	kmsg.DescribeProducers: {{needing("read topic"), nil, func(s scene) kmsg.Request {
		return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.name, Partitions: []int32{0}}}}
	}}},
	kmsg.DescribeTransactions: {{needing("see transactional_id"), (*scene).openTransaction, func(s scene) kmsg.Request {
		return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name}}
	}}},
	kmsg.WriteTxnMarkers: {{needing("admin cluster"), (*scene).writeInTransaction, func(s scene) kmsg.Request {
		topics := []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.name, Partitions: []int32{0}}}
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{ProducerID: s.producer, ProducerEpoch: s.epoch, Topics: topics}}}
	}}},
	kmsg.EndTxn: {{needing(writeID), (*scene).openTransaction, func(s scene) kmsg.Request {
		return &kmsg.EndTxnRequest{TransactionalID: s.name, ProducerID: s.producer, ProducerEpoch: s.epoch}
	}}},
}
