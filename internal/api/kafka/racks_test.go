package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestAConsumerIsSentToItsRackAndBack(t *testing.T) {
	nodes := startThree(t) // 2 and 3 are in the rack "far"
	nodes[1].create("t", 3)
	var number, epoch int32
	testkit.Eventually(t, "broker 1 leads a partition that all have", func() bool {
		for _, p := range nodes[1].dial().describe("t").Partitions {
			if p.Leader == 1 && len(p.ISR) == 3 {
				number, epoch = p.Partition, p.LeaderEpoch
				return true
			}
		}
		return false
	})
	readIn := func(epoch int32, w wire, rack string, offset int64) kmsg.FetchResponseTopicPartition {
		request := fetchRequest("t", offset)
		request.Rack, request.Topics[0].Partitions[0].Partition, request.Topics[0].Partitions[0].CurrentLeaderEpoch = rack, number, epoch
		return fetched(w.ask(request))[0]
	}
	read := func(w wire, rack string, offset int64) kmsg.FetchResponseTopicPartition {
		return readIn(epoch, w, rack, offset)
	}
	leader := nodes[1].dial()
	leader.write("t", number, plain("v"))
	leader.write("t", number, plain("v"))
	_, err := nodes[1].grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", Partition: number, BeforeOffset: 1})
	testkit.Must(t, err)

	if got := read(leader, "far", 1); got.PreferredReadReplica != -1 || len(got.RecordBatches) == 0 {
		t.Errorf("without the selector, the leader answered %+v", got)
	}
	if got := readIn(epoch+1, nodes[2].dial(), "far", 1); got.ErrorCode != kerr.NotLeaderForPartition.Code || got.PreferredReadReplica != -1 {
		t.Errorf("without the selector, a follower answered %+v", got)
	}
	_, err = nodes[1].grpc.AlterConfig(testkit.Context(t), &api.AlterConfigRequest{Config: map[string]string{clusterconfig.SelectorKey: clusterconfig.RackSelector}})
	testkit.Must(t, err)
	if got := readIn(-1, leader, "far", 1); got.PreferredReadReplica != -1 || len(got.RecordBatches) == 0 {
		t.Errorf("a consumer without a leader epoch got %+v", got)
	}
	expectCode(t, "an offset that the leader lacks", read(leader, "far", 3).ErrorCode, kerr.OffsetOutOfRange)
	if got := read(leader, "nowhere", 1); got.PreferredReadReplica != -1 || len(got.RecordBatches) == 0 {
		t.Errorf("a rack without replicas got %+v", got)
	}
	sent := read(leader, "far", 1)
	if sent.ErrorCode != 0 || sent.PreferredReadReplica < 2 || len(sent.RecordBatches) > 0 {
		t.Fatalf("the leader answered %+v", sent)
	}
	if got := read(leader, "far", 1); got.PreferredReadReplica != -1 || len(got.RecordBatches) == 0 {
		t.Errorf("a consumer that came back with nothing got %+v", got)
	}

	follower := nodes[sent.PreferredReadReplica].dial()
	leader.write("t", number, plain("v"))
	var got kmsg.FetchResponseTopicPartition
	testkit.Eventually(t, "the follower serves", func() bool {
		got = read(follower, "far", 2)
		return got.ErrorCode == 0
	})
	if got.LogStartOffset != 1 || got.HighWatermark != 3 || len(got.RecordBatches) != len(plain("v")) || got.PreferredReadReplica != -1 {
		t.Errorf("the follower answered %+v", got)
	}
	for _, offset := range []int64{0, 4} {
		if got := read(follower, "far", offset); got.ErrorCode != kerr.OffsetNotAvailable.Code || got.PreferredReadReplica != 1 {
			t.Errorf("offset %d, which the follower lacks, got %+v", offset, got)
		}
	}
	expectCode(t, "a follower in another rack", read(follower, "nowhere", 2).ErrorCode, kerr.NotLeaderForPartition)

	refused := follower.ask(produceRequest("t", number, plain("v"))).(*kmsg.ProduceResponse)
	if hint := produced(refused).CurrentLeader; hint.LeaderID != 1 || len(refused.Brokers) != 1 || refused.Brokers[0].NodeID != 1 {
		t.Errorf("a write to the follower got %+v", refused)
	}
}
