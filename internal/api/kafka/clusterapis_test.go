package kafka_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
)

func pageRequest(limit int32, topics ...string) *kmsg.DescribeTopicPartitionsRequest {
	request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: topic})
	}
	return request
}

func reassignRequest(topic string, replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	partitions := []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}
	return &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func electRequest(topic string) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
}

func logDirRequest(dir, topic string) *kmsg.AlterReplicaLogDirsRequest {
	topics := []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{0}}}
	return &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{Dir: dir, Topics: topics}}}
}

func quorumRequest() kmsg.Request {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}}
}

func featureRequest(name string, version int16) kmsg.Request {
	return &kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: name, MaxVersionLevel: version, UpgradeType: 1}}}
}

func (w wire) logDir() kmsg.DescribeLogDirsResponseDir {
	return w.succeed(&kmsg.DescribeLogDirsRequest{Version: 4}).(*kmsg.DescribeLogDirsResponse).Dirs[0]
}

// failsWith is a trial of a request that the one broker must refuse.
func failsWith(request kmsg.Request, want *kerr.Error) trial {
	return func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return request, func(r kmsg.Response) bool { return fmt.Sprint(errorsIn(r)) == fmt.Sprint([]error{want}) }
	}
}

var clusterTrials = map[kmsg.Key]trial{
	kmsg.AlterPartitionAssignments: failsWith(reassignRequest("t"), kerr.NoReassignmentInProgress),
	kmsg.ElectLeaders:              failsWith(electRequest("t"), kerr.ElectionNotNeeded),
	kmsg.AlterReplicaLogDirs:       failsWith(logDirRequest("/elsewhere", "t"), kerr.LogDirNotFound),
	kmsg.UpdateFeatures:            failsWith(featureRequest("group.version", 0), kerr.InvalidUpdateVersion),
	kmsg.UnregisterBroker:          failsWith(&kmsg.UnregisterBrokerRequest{BrokerID: 1}, kerr.InvalidRequest),
	kmsg.ListPartitionReassignments: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.ListPartitionReassignmentsRequest{}, judged(func(r *kmsg.ListPartitionReassignmentsResponse) bool { return r.ErrorCode == 0 && len(r.Topics) == 0 })
	},
	kmsg.DescribeTopicPartitions: func(int16, string) (kmsg.Request, func(kmsg.Response) bool) {
		return pageRequest(1, "t"), judged(func(r *kmsg.DescribeTopicPartitionsResponse) bool {
			return r.Topics[0].Partitions[0].LeaderID == 1 && r.NextCursor.Partition == 1
		})
	},
	kmsg.DescribeLogDirs: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		return &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "t", Partitions: []int32{0, 99}}}},
			judged(func(r *kmsg.DescribeLogDirsResponse) bool {
				dir := r.Dirs[0]
				return filepath.IsAbs(dir.Dir) && len(dir.Topics) == 1 && len(dir.Topics[0].Partitions) == 1 && (version < 4 || dir.TotalBytes >= dir.UsableBytes && dir.UsableBytes > 0)
			})
	},
	kmsg.DescribeQuorum: func(version int16, _ string) (kmsg.Request, func(kmsg.Response) bool) {
		return quorumRequest(), judged(func(r *kmsg.DescribeQuorumResponse) bool {
			q := r.Topics[0].Partitions[0]
			return q.LeaderID == 1 && q.HighWatermark > 0 && q.CurrentVoters[0].LogEndOffset == q.HighWatermark && (version < 2 || len(r.Nodes) == 1)
		})
	},
}

var clusterUses = map[kmsg.Key][]use{
	kmsg.DescribeTopicPartitions:    {{needing("see topic"), nil, func(s scene) kmsg.Request { return pageRequest(10, s.name) }}},
	kmsg.AlterPartitionAssignments:  {{needing("admin cluster"), nil, func(s scene) kmsg.Request { return reassignRequest(s.name, 1) }}},
	kmsg.ListPartitionReassignments: {{needing("read cluster"), nil, func(scene) kmsg.Request { return &kmsg.ListPartitionReassignmentsRequest{} }}},
	kmsg.AlterReplicaLogDirs:        {{needing("admin cluster"), nil, func(s scene) kmsg.Request { return logDirRequest(s.admin.logDir().Dir, s.name) }}},
	kmsg.DescribeQuorum:             {{needing("read cluster"), nil, func(scene) kmsg.Request { return quorumRequest() }}},
	kmsg.UpdateFeatures:             {{needing("admin cluster"), nil, func(scene) kmsg.Request { return featureRequest("group.version", 1) }}},
}

func init() {
	maps.Copy(dataTrials, clusterTrials)
	maps.Copy(uses, clusterUses)
}

// tryClusterAPIs is for those that do not fit a use: an entitled user gets an error too, or one who is not gets none.
func (w walk) tryClusterAPIs() {
	w.create("elected", 1)
	unregister, denied := &kmsg.UnregisterBrokerRequest{BrokerID: 9}, kerr.ClusterAuthorizationFailed
	if dirs := w.user.ask(&kmsg.DescribeLogDirsRequest{Version: 1}).(*kmsg.DescribeLogDirsResponse).Dirs; len(dirs) > 0 {
		w.t.Errorf("a stranger was shown %+v", dirs)
	}
	w.user.expectErrors(&kmsg.DescribeLogDirsRequest{Version: 3}, denied)
	w.grant("u", "read cluster")
	w.user.logDir()
	w.user.expectErrors(electRequest("elected"), denied)
	w.user.expectErrors(unregister, denied)
	w.revoke("u", "read cluster")
	w.admin.expectErrors(electRequest("elected"), kerr.ElectionNotNeeded)
	w.admin.expectErrors(unregister, kerr.BrokerIDNotRegistered)
}

func TestPagesOfPartitionsHoldEachThatTheUserMaySeeOnce(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for name, partitions := range map[string]int32{"a": 3, "b": 1, "c": 1, "d": 2} {
		w.create(name, partitions)
	}
	w.grant("u", "read topic a", "read topic b", "read topic d")
	for want, request := range map[string]*kmsg.DescribeTopicPartitionsRequest{
		"a0 a1 | a2 b0 | d0 d1 |": pageRequest(2),
		"a0 a1 a2 c! | d0 d1 |":   pageRequest(3, "d", "c", "a", "a"),
	} {
		var got []string
		for more := true; more; {
			page := w.user.ask(request).(*kmsg.DescribeTopicPartitionsResponse)
			for _, topic := range page.Topics {
				if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code {
					got = append(got, *topic.Topic+"!")
				}
				for _, p := range topic.Partitions {
					got = append(got, fmt.Sprint(*topic.Topic, p.Partition))
				}
			}
			got, more = append(got, "|"), page.NextCursor != nil
			request.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(page.NextCursor)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("the pages are %q, want %q", got, want)
		}
	}
}

func TestALogDirHasTheSizeOfWhatWasWritten(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 2)
	w := n.dial()
	const bytes = 100_000
	w.write("t", 1, plain(strings.Repeat("v", bytes)))
	if sizes := w.logDir().Topics[0].Partitions; sizes[0].Size > bytes/10 || sizes[1].Size < bytes || sizes[1].Size > 2*bytes {
		t.Errorf("the sizes are %+v", sizes)
	}
}

func TestUnregisteringADeadBrokerRemovesItAndLeavesChosenReplicas(t *testing.T) {
	t.Parallel()
	nodes := startThree(t)
	w := nodes[1].dial()
	assignment := []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{2}}}
	w.succeed(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: assignment}}, Version: 7})
	w.expectErrors(reassignRequest("t", 2, 4), kerr.InvalidReplicaAssignment)
	fixed := reassignRequest("t", 2, 1)
	fixed.Version = 1
	w.expectErrors(fixed, kerr.InvalidReplicationFactor)

	nodes[3].Stop()
	ctx := testkit.Context(t)
	testkit.Until(ctx, t, "broker 3 is seen to be down", func() bool { return len(errorsIn(w.ask(&kmsg.UnregisterBrokerRequest{BrokerID: 3}))) == 0 })
	testkit.Until(ctx, t, "broker 3 is removed", func() bool {
		described := w.ask(&kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1, IncludeFencedBrokers: true}).(*kmsg.DescribeClusterResponse)
		return len(described.Brokers) == 2
	})
	testkit.WantEqual(t, "the chosen replicas", w.describe("t").Partitions[0].Replicas, 2)
}
