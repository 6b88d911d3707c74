//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomACLs(r *rand.Rand, count int) (acls []aclCreation) {
	for range count {
		c := aclCreation{
			Principal: pick(r, "User:ada", "User:ada", "User:ada", "User:*", "User:*", "User:bob", "Group:ada"),
			Host:      pick(r, "*", "*", "*", "127.0.0.1", "127.0.0.0/8", "127.0.0.2", "10.0.0.0/8"),
			ResourceType: pick(r, kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup,
				kmsg.ACLResourceTypeTransactionalId, kmsg.ACLResourceTypeCluster),
			ResourceName:        pick(r, "a", "ab", "abc", "*"),
			ResourcePatternType: pick(r, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed),
			Operation:           kmsg.ACLOperationAll + kmsg.ACLOperation(max(r.IntN(13)-2, 0)),
			PermissionType:      pick(r, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny),
		}
		if c.ResourceType == kmsg.ACLResourceTypeCluster {
			c.ResourceName = "kafka-cluster"
			if c.Principal == "User:*" && c.PermissionType == kmsg.ACLPermissionTypeDeny {
				c.Principal = "User:ada" // Millpond's superuser is a user, and could not remove it
			}
		}
		acls = append(acls, c)
	}
	return acls
}

// randomFilter takes some fields of a random ACL.
func randomFilter(r *rand.Rand) aclFilter {
	c := randomACLs(r, 1)[0]
	return aclFilter{
		Principal: pick(r, nil, nil, &c.Principal), Host: pick(r, nil, nil, nil, &c.Host), ResourceName: pick(r, nil, &c.ResourceName, new("abcd")),
		ResourceType:        pick(r, kmsg.ACLResourceTypeAny, c.ResourceType),
		ResourcePatternType: pick(r, kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch, c.ResourcePatternType),
		Operation:           pick(r, kmsg.ACLOperationAny, kmsg.ACLOperationAny, c.Operation),
		PermissionType:      pick(r, kmsg.ACLPermissionTypeAny, c.PermissionType),
	}
}

func filterText(f aclFilter) string {
	text := func(s *string) string { return *cmp.Or(s, new("any")) }
	return aclText(aclCreation{
		Principal: text(f.Principal), Host: text(f.Host), ResourceName: text(f.ResourceName), ResourceType: f.ResourceType,
		ResourcePatternType: f.ResourcePatternType, Operation: f.Operation, PermissionType: f.PermissionType,
	})
}

// decisionMatrix tries every request under seeded sets of ACLs. There are topics "a" and "ab", and no "abc".
func decisionMatrix(p guardedProbe) {
	const seeds = 50
	ada := p.newUser("ada")
	for _, name := range []string{"a", "ab"} {
		p.newTopic(name)
		// Kafka makes its coordinators when they are first asked for.
		for _, kind := range []int8{ofGroup, ofTransaction} {
			p.must(p.settled(func() int16 {
				return exchange[*kmsg.FindCoordinatorResponse](p.seed, 3, &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: name}).ErrorCode
			}))
		}
		p.must(p.settled(func() int16 { return (&member{wire: p.seed, group: name + "-listed", generation: -1}).commit(name, 0) }))
	}
	outcomes := map[string]map[string]bool{}
	for seed := range uint64(seeds) {
		r := rand.New(rand.NewPCG(seed, 0))
		p.setACLs(randomACLs(r, 5+r.IntN(100))...)
		requests := clusterRequests()
		for _, name := range []string{"a", "ab", "abc"} {
			requests = append(requests, requestsOn(name)...)
		}
		for i, request := range requests {
			api, decided := kmsg.NameForKey(request.Key()), decisionIn(exchange[kmsg.Response](ada, request.GetVersion(), request))
			p.noteText(fmt.Sprintf("seed %d, request %d, %s", seed, i, api), decided)
			if outcomes[api] == nil {
				outcomes[api] = map[string]bool{}
			}
			outcomes[api][decided] = true
		}
	}
	p.setACLs()
	for api, seen := range outcomes {
		if len(seen) < 2 {
			p.t.Errorf("under every set of ACLs, %s had the outcome %v", api, seen)
		}
	}
}

// decisionIn returns the refusals and authorized operations of a response, and the names in a list.
func decisionIn(response kmsg.Response) string {
	var found []string
	var visit func(reflect.Value)
	visit = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for field, value := range v.Fields() {
				switch {
				case strings.HasSuffix(field.Name, "ErrorCode") && strings.HasSuffix(codeName(int16(value.Int())), "AUTHORIZATION_FAILED"):
					found = append(found, codeName(int16(value.Int())))
				case strings.HasSuffix(field.Name, "AuthorizedOperations") && value.Int() >= 0:
					found = append(found, fmt.Sprintf("%s=%b", field.Name, value.Int()))
				default:
					visit(value)
				}
			}
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		}
	}
	visit(reflect.ValueOf(response).Elem())
	if listed, ok := response.(*kmsg.ListGroupsResponse); ok {
		for _, g := range listed.Groups {
			if strings.HasSuffix(g.Group, "-listed") {
				found = append(found, g.Group)
			}
		}
	}
	return strings.Join(slices.Compact(sorted(found)), " ")
}

// clusterRequests change nothing, even if they are allowed.
func clusterRequests() []kmsg.Request {
	return []kmsg.Request{
		&kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1, IncludeClusterAuthorizedOperations: true},
		&kmsg.ListGroupsRequest{Version: 4},
		&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1, TransactionTimeoutMillis: 60_000},
		&kmsg.DescribeACLsRequest{Version: 3, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1},
		&kmsg.CreateACLsRequest{Version: 3, Creations: []aclCreation{allowing("bob", kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "")}},
		&kmsg.DeleteACLsRequest{Version: 3, Filters: []aclFilter{filterOf(new("User:nobody"))}},
		// Kafka never answers a refused one that has no list of users.
		&kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "ada"}}},
		&kmsg.DescribeClientQuotasRequest{Version: 1},
		&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []credentialRemoval{{Name: "nobody", Mechanism: 1}}},
		&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}},
		&kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}},
		alterConfig(kmsg.ConfigResourceTypeBroker, "", "log.roll.ms"),
		&kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{}},
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 60_000},
		&kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 60_000},
		&kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "a", Partitions: []int32{0}}}},
		&kmsg.DescribeQuorumRequest{Version: 1, Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}},
	}
}

func alterConfig(kind kmsg.ConfigResourceType, name, key string) kmsg.Request {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, ValidateOnly: true, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: new("50000")}},
	}}}
}

// requestsOn are about the topic, group and transactional id of one name. None creates or deletes a topic.
func requestsOn(name string) []kmsg.Request {
	names, first := []string{name}, []int32{0}
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Version, fetch.Topics = 12, []kmsg.FetchRequestTopic{{Topic: name, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	return []kmsg.Request{
		fetch,
		&kmsg.MetadataRequest{Version: 10, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}, IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true},
		&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: name}}},
		&kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{Topic: name, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: plainBatch()}}}}},
		&kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}}}},
		&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: first}}},
		&kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}}},
		&kmsg.CreatePartitionsRequest{Version: 3, ValidateOnly: true, TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 2}}},
		&kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: name, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}},
		&kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: 60_000, TopicNames: []string{name + "-absent"}},
		&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}},
		&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name}}},
		alterConfig(kmsg.ConfigResourceTypeTopic, name, "segment.ms"),
		alterConfig(kmsg.ConfigResourceTypeGroupConfig, name, "consumer.session.timeout.ms"),

		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: names},
		&kmsg.JoinGroupRequest{Version: 7, Group: name + "-joined", ProtocolType: "consumer", SessionTimeoutMillis: 1, Protocols: []kmsg.JoinGroupRequestProtocol{
			{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: names}).AppendTo(nil)},
		}},
		&kmsg.HeartbeatRequest{Version: 4, Group: name, MemberID: "nobody"},
		&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: name + "-joined", MemberID: "nobody", MemberEpoch: 7, RebalanceTimeoutMillis: -1, SubscribedTopicNames: names},
		&kmsg.OffsetCommitRequest{Version: 8, Group: name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: name, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}},
		&kmsg.OffsetFetchRequest{Version: 7, Group: name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: name, Partitions: first}}},
		&kmsg.OffsetDeleteRequest{Group: "ab-listed", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 1}}}}},
		&kmsg.DescribeGroupsRequest{Version: 5, Groups: names, IncludeAuthorizedOperations: true},
		&kmsg.ConsumerGroupDescribeRequest{Groups: names, IncludeAuthorizedOperations: true},
		&kmsg.DeleteGroupsRequest{Version: 2, Groups: names},

		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: ofTransaction, CoordinatorKeys: names},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: names},
		&kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: name, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: name, Partitions: first}}},
		&kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: name, Group: name},
		&kmsg.TxnOffsetCommitRequest{Version: 3, TransactionalID: name, Group: name, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: name, Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)}}},
		&kmsg.EndTxnRequest{Version: 3, TransactionalID: name},
	}
}
