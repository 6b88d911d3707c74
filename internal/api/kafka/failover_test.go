package kafka_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestAStoppedBrokerIsListedForProducersAsLongAsInKafka(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := embedded.NewCluster(t, 3, embedded.Kafka)
		c.Create("t", 1)
		c.AwaitHealth()
		first := c.Franz().Broker(1)
		listed := func(request *kmsg.MetadataRequest) int {
			response, err := request.RequestWith(c.Ctx, first)
			testkit.Must(t, err)
			return len(response.Brokers)
		}
		c.Nodes[3].Stop()
		stoppedAt := time.Now()
		c.Eventually("administrators do not see it", func() bool { return listed(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}) == 2 })
		c.Eventually("producers do not see it", func() bool { return listed(metadataRequest("t")) == 2 })
		if took := time.Since(stoppedAt); took < 8*time.Second || took > 10*time.Second {
			t.Errorf("it was listed for %v of virtual time", took)
		}
	})
}

func TestClientsCarryOnWhenTheLeaderStops(t *testing.T) {
	nodes, ctx := startThree(t), testkit.Context(t)
	nodes[1].create("t", 1)
	nodes[1].awaitHealth()
	before := nodes[1].dial().describe("t").Partitions[0]
	follower := nodes[before.Leader%3+1]
	w := follower.dial()
	expectCode(t, "a write to a follower", produced(w.ask(produceRequest("t", 0, plain("v")))).ErrorCode, kerr.NotLeaderForPartition)
	expectCode(t, "a read from a follower", fetched(w.ask(fetchRequest("t", 0)))[0].ErrorCode, kerr.NotLeaderForPartition)

	const count = 3000
	producer := follower.client(kgo.DefaultProduceTopic("t"), kgo.ProducerBatchMaxBytes(512), kgo.ProducerLinger(0))
	consumer := follower.client(kgo.ConsumeTopics("t"))
	promise := kgo.AbortingFirstErrPromise(producer)
	send := func(from, to int) {
		for i := from; i < to; i++ {
			producer.Produce(ctx, kgo.StringRecord(strconv.Itoa(i)), promise.Promise())
		}
	}
	send(0, count-100)
	records := poll(t, consumer, 1)
	testkit.Must(t, nodes[before.Leader].Close())
	send(count-100, count)
	testkit.Must(t, promise.Err())
	records = append(records, poll(t, consumer, count-len(records))...)
	var firstEpochEnd int64
	for i, r := range records {
		if r.Offset != int64(i) || string(r.Value) != strconv.Itoa(i) {
			t.Fatalf("record %d is %q at offset %d", i, r.Value, r.Offset)
		}
		if r.LeaderEpoch == before.LeaderEpoch {
			firstEpochEnd = r.Offset + 1
		}
	}

	var metadata *kmsg.MetadataResponse
	testkit.Eventually(t, "the stopped broker is offline", func() bool {
		metadata = w.ask(metadataRequest("t")).(*kmsg.MetadataResponse)
		return len(metadata.Topics[0].Partitions[0].OfflineReplicas) > 0 && metadata.Topics[0].Partitions[0].ErrorCode == 0
	})
	after := metadata.Topics[0].Partitions[0]
	if after.LeaderEpoch <= before.LeaderEpoch || len(after.OfflineReplicas) != 1 || after.OfflineReplicas[0] != before.Leader {
		t.Errorf("the partition was %+v and is %+v", before, after)
	}
	leader := nodes[after.Leader].dial()
	for epoch, want := range map[int32]int64{before.LeaderEpoch: firstEpochEnd, after.LeaderEpoch: count, after.LeaderEpoch + 1: -1} {
		if answer := epochEnd(leader.ask(epochRequest("t", epoch))); answer.ErrorCode != 0 || answer.EndOffset != want {
			t.Errorf("epoch %d: got %+v, want it to end at %d", epoch, answer, want)
		}
	}

	// Alone, the leader can know neither the end of the log nor the fate of a write.
	testkit.Must(t, nodes[6-before.Leader-after.Leader].Close())
	write := produceRequest("t", 0, plain("v"))
	write.TimeoutMillis = 1000
	if code := produced(leader.ask(write)).ErrorCode; code != kerr.RequestTimedOut.Code {
		expectCode(t, "a write without a majority", code, kerr.NotLeaderForPartition)
	}
	expectCode(t, "the end without a majority", listed(leader.ask(offsetsRequest("t", -1))).ErrorCode, kerr.NotLeaderForPartition)
}
