//go:build interop

package interop

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These scripts place replicas only on broker 1, which is Kafka's only one and Millpond's seed.

// createOn creates a topic with the replicas given for each partition.
func (p *probe) createOn(topic string, replicas map[int32][]int32) int16 {
	request := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}
	for partition, brokers := range replicas {
		request.ReplicaAssignment = append(request.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: brokers})
	}
	return p.createTopic(request)
}

// placeOnSeed returns once the seed leads each partition of a new topic.
func (p *probe) placeOnSeed(topic string, partitions int32) {
	p.t.Helper()
	replicas := map[int32][]int32{}
	for partition := range partitions {
		replicas[partition] = []int32{1}
	}
	p.must(p.createOn(topic, replicas))
	for partition := range partitions {
		eventually(p.t, "the seed to lead", func() error {
			if code, _ := (shard{p.seed, topic, partition, -1}).listOffset(-1); code != 0 {
				return fmt.Errorf("it answers %s", codeName(code))
			}
			return nil
		})
	}
}

func placementEdges(p *probe) {
	p.placeOnSeed("placed", 2)
	p.note("assign an unknown broker", p.createOn("misplaced", map[int32][]int32{0: {9}}))
	p.note("assign a broker twice", p.createOn("misplaced", map[int32][]int32{0: {1, 1}}))
	p.note("assign no broker", p.createOn("misplaced", map[int32][]int32{0: {}}))
	p.note("assign with a gap in the partitions", p.createOn("misplaced", map[int32][]int32{0: {1}, 2: {1}}))
	p.note("assign to a topic that exists", p.createOn("placed", map[int32][]int32{0: {1}}))
	p.note("assign and count the partitions too", p.createTopic(kmsg.CreateTopicsRequestTopic{
		Topic: "misplaced", NumPartitions: 1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1}}},
	}))

	grow := func(question string, replicas ...[]int32) {
		topic := kmsg.CreatePartitionsRequestTopic{Topic: "placed", Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{}}
		for _, brokers := range replicas {
			topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: brokers})
		}
		request := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{topic}, TimeoutMillis: 60_000}
		p.note(question, exchange[*kmsg.CreatePartitionsResponse](p.seed, 3, request).Topics[0].ErrorCode)
	}
	grow("grow with an empty assignment")
	grow("grow with too many assignments", []int32{1}, []int32{1})
	grow("grow with another replication factor", []int32{1, 2})
	grow("grow onto an unknown broker", []int32{9})
	grow("grow", []int32{1})

	reassign := func(question, topic string, partition int32, replicas []int32) {
		partitions := []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}
		response := exchange[*kmsg.AlterPartitionAssignmentsResponse](p.seed, 1, &kmsg.AlterPartitionAssignmentsRequest{
			TimeoutMillis: 60_000, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: partitions}},
		})
		p.note(question, response.Topics[0].Partitions[0].ErrorCode, int64(response.ErrorCode))
	}
	reassign("reassign to where it is", "placed", 0, []int32{1})
	reassign("reassign to an unknown broker", "placed", 0, []int32{9})
	reassign("reassign to a broker twice", "placed", 0, []int32{1, 1})
	reassign("reassign to no broker", "placed", 0, []int32{})
	reassign("reassign an unknown partition", "placed", 7, []int32{1})
	reassign("reassign an unknown topic", "unknown", 0, []int32{1})
	reassign("cancel no move", "placed", 0, nil)
	listed := exchange[*kmsg.ListPartitionReassignmentsResponse](p.seed, 0, &kmsg.ListPartitionReassignmentsRequest{
		TimeoutMillis: 60_000, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: "placed", Partitions: []int32{0, 7}}, {Topic: "unknown", Partitions: []int32{0}}},
	})
	p.note("list no moves", listed.ErrorCode, int64(len(listed.Topics)))

	for kind := range int8(3) {
		response := exchange[*kmsg.ElectLeadersResponse](p.seed, 2, &kmsg.ElectLeadersRequest{
			ElectionType: kind, TimeoutMillis: 60_000,
			Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "placed", Partitions: []int32{0, 7}}, {Topic: "unknown", Partitions: []int32{0}}},
		})
		codes := map[string]int16{}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				codes[fmt.Sprint(topic.Topic, partition.Partition)] = partition.ErrorCode
			}
		}
		p.note(fmt.Sprint("an election of type ", kind), response.ErrorCode, int64(codes["placed0"]), int64(codes["placed7"]), int64(codes["unknown0"]))
	}
	p.note("unregister an unknown broker", exchange[*kmsg.UnregisterBrokerResponse](p.seed, 0, &kmsg.UnregisterBrokerRequest{BrokerID: 9}).ErrorCode)
}

func pageEdges(p *probe) {
	p.placeOnSeed("paged-a", 3)
	p.placeOnSeed("paged-b", 1)
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	page := func(question string, limit int32, from *cursor, topics ...string) {
		request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: from}
		for _, topic := range topics {
			request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: topic})
		}
		response, text := exchange[*kmsg.DescribeTopicPartitionsResponse](p.seed, 0, request), ""
		for _, topic := range response.Topics {
			text += fmt.Sprint(*topic.Topic, " ", codeName(topic.ErrorCode), " ")
			for _, d := range topic.Partitions {
				text += fmt.Sprint(d.Partition, d.ErrorCode, d.LeaderID, d.Replicas, d.ISR, d.OfflineReplicas, d.EligibleLeaderReplicas == nil, d.LastKnownELR == nil, "; ")
			}
		}
		if next := response.NextCursor; next != nil {
			text += fmt.Sprint("next ", next.Topic, " ", next.Partition)
		}
		p.answers = append(p.answers, answer{question, text})
	}
	page("a page that ends in a topic", 2, nil, "paged-b", "paged-a")
	page("a page that ends with a topic", 3, nil, "paged-b", "paged-a")
	page("the last page", 2, &cursor{Topic: "paged-a", Partition: 2}, "paged-b", "paged-a")
	page("a page of no partitions", 0, nil, "paged-a")
	page("a page of all topics", 1, &cursor{Topic: "paged-a", Partition: 1})
	page("a cursor past a topic's end", 5, &cursor{Topic: "paged-a", Partition: 9}, "paged-a", "paged-b")
	page("a cursor in another topic", 5, &cursor{Topic: "paged-b"}, "paged-a")
	page("a negative cursor", 5, &cursor{Topic: "paged-a", Partition: -1}, "paged-a")
	page("a page with bad and repeated names", 5, nil, "unknown", "a b", "paged-b", "paged-b")
}

func clusterEdges(p *probe) {
	p.placeOnSeed("measured", 2)
	described := exchange[*kmsg.DescribeLogDirsResponse](p.seed, 5, &kmsg.DescribeLogDirsRequest{
		Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "measured", Partitions: []int32{1, 7}}, {Topic: "unknown", Partitions: []int32{0}}},
	})
	dir := described.Dirs[0]
	replica := dir.Topics[0].Partitions[0]
	// Both run on one file system.
	p.note("describe log dirs", dir.ErrorCode, int64(len(described.Dirs)), int64(len(dir.Topics)), int64(len(dir.Topics[0].Partitions)), int64(replica.Partition), replica.OffsetLag, dir.TotalBytes)
	none := exchange[*kmsg.DescribeLogDirsResponse](p.seed, 5, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
	p.note("describe log dirs without topics", none.ErrorCode, int64(len(none.Dirs)), int64(len(none.Dirs[0].Topics)))
	move := func(question, dir, topic string) {
		topics := []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{0}}}
		request := &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{Dir: dir, Topics: topics}}}
		p.note(question, exchange[*kmsg.AlterReplicaLogDirsResponse](p.seed, 2, request).Topics[0].Partitions[0].ErrorCode)
	}
	move("move a replica to its own directory", dir.Dir, "measured")
	move("move a replica to an unknown directory", dir.Dir+"-other", "measured")
	move("move an unknown replica", dir.Dir, "absent")

	for _, topic := range []string{"__cluster_metadata", "measured"} {
		request := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: topic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}}
		response := exchange[*kmsg.DescribeQuorumResponse](p.seed, 2, request)
		p.note("the quorum of "+topic, response.Topics[0].Partitions[0].ErrorCode, int64(response.ErrorCode))
	}
	for endpoint := range int8(4) {
		response := exchange[*kmsg.DescribeClusterResponse](p.seed, 2, &kmsg.DescribeClusterRequest{EndpointType: endpoint})
		p.note(fmt.Sprint("describe endpoints of type ", endpoint), response.ErrorCode, int64(response.EndpointType))
	}

	update := func(question, feature string, level int16, kind int8) {
		for _, version := range []int16{1, 2} {
			response := exchange[*kmsg.UpdateFeaturesResponse](p.seed, version, &kmsg.UpdateFeaturesRequest{
				TimeoutMillis: 60_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: feature, MaxVersionLevel: level, UpgradeType: kind}},
			})
			p.note(question, response.ErrorCode, int64(len(response.Results)))
		}
	}
	update("keep a feature as it is", "group.version", 1, 1)
	update("raise a feature too far", "group.version", 9, 1)
	update("lower a feature as an upgrade", "group.version", 0, 1)
	update("give a feature a negative version", "group.version", -1, 2)
	update("update in an unknown way", "group.version", 1, 9)
	update("turn on an unknown feature", "colour.version", 1, 1)
}
