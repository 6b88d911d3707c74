//go:build interop

package interop

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEdgeCasesGetTheSameAnswersAsFromApacheKafka(t *testing.T) {
	f := newFixture(t)
	apache := startApacheKafka(t)
	t.Run("every config key", func(t *testing.T) { compareEveryConfigKey(t, apache, f.kafkaAddr(1)) })
	scripts := map[string]func(*probe){
		"topic ids": topicIDEdges, "special timestamps": timestampEdges, "repeated partitions": repeatEdges,
		"topic configs": topicConfigEdges, "broker configs": brokerConfigEdges,

		"writes": writeEdges, "addresses": addressEdges,

		"placement": placementEdges, "pages": pageEdges, "cluster": clusterEdges,
		"epochs": epochEdges, "inspection": inspectionEdges,

		"topics": topicEdges, "offsets": offsetEdges, "batches": batchEdges, "sequences": sequenceEdges,
		"groups": groupEdges, "static members": staticMemberEdges, "transactions": transactionEdges,

		"consumer heartbeats": heartbeatEdges, "consumer groups": consumerGroupEdges, "static consumers": staticConsumerEdges, "group upgrades": upgradeEdges,
	}
	for _, name := range slices.Sorted(maps.Keys(scripts)) {
		t.Run(name, func(t *testing.T) {
			play := func(addr string) []answer {
				p := &probe{t: t, seed: dial(t, addr)}
				scripts[name](p)
				return p.answers
			}
			want := play(apache)
			for _, a := range want {
				t.Logf("%s: %s", a.question, a.text)
			}
			for i, got := range play(f.kafkaAddr(1)) {
				if got != want[i] {
					t.Errorf("%s: Millpond answers %s, and Kafka %s", got.question, got.text, want[i].text)
				}
			}
		})
	}
}

// noting returns a function that notes the two results of one of a shard's methods.
func (p *probe) noting(question string) func(int16, int64) {
	return func(code int16, offset int64) { p.note(question, code, offset) }
}

func plainBatch() []byte { return encodeBatch(anonymous, -1, 0, 10) }

func topicEdges(p *probe) {
	s := p.newShard("known")
	unknownTopic, unknownPartition := s, s
	unknownTopic.topic, unknownPartition.partition = "unknown", 1
	p.note("metadata of an unknown topic", p.metadata("unknown").Topics[0].ErrorCode)
	p.noting("produce to an unknown topic")(unknownTopic.produce(plainBatch()))
	p.noting("fetch from an unknown topic")(unknownTopic.fetch(0))
	p.noting("list offsets of an unknown topic")(unknownTopic.listOffset(-1))
	p.noting("produce to an unknown partition")(unknownPartition.produce(plainBatch()))
	p.noting("fetch from an unknown partition")(unknownPartition.fetch(0))
	p.note("delete an unknown topic", exchange[*kmsg.DeleteTopicsResponse](p.seed, 5,
		&kmsg.DeleteTopicsRequest{TopicNames: []string{"unknown"}, TimeoutMillis: 60_000}).Topics[0].ErrorCode)

	create := func(name string, partitions int32, replicas int16, configs ...kmsg.CreateTopicsRequestTopicConfig) int16 {
		return p.createTopic(kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas, Configs: configs})
	}
	p.note("create a topic twice", create("known", 1, 1))
	p.note("create a topic with a bad name", create("a b", 1, 1))
	p.note("create a topic with no partitions", create("new", 0, 1))
	p.note("create more replicas than brokers", create("new", 1, 5))
	p.note("create with an unknown config", create("new", 1, 1, kmsg.CreateTopicsRequestTopicConfig{Name: "colour", Value: new("red")}))
	p.note("create with a bad config value", create("new", 1, 1, kmsg.CreateTopicsRequestTopicConfig{Name: "retention.ms", Value: new("soon")}))
	p.note("grow a topic to its size", exchange[*kmsg.CreatePartitionsResponse](p.seed, 3, &kmsg.CreatePartitionsRequest{
		Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "known", Count: 1}}, TimeoutMillis: 60_000,
	}).Topics[0].ErrorCode)
}

func offsetEdges(p *probe) {
	s := p.newShard("offsets")
	p.noting("time lookup in an empty partition")(s.listOffset(0))
	for range 3 {
		p.noting("produce")(s.produce(plainBatch()))
	}
	p.noting("fetch at the end")(s.fetch(3))
	p.noting("fetch past the end")(s.fetch(4))
	p.noting("fetch at a negative offset")(s.fetch(-5))
	p.noting("time lookup after the last record")(s.listOffset(time.Now().Add(time.Hour).UnixMilli()))
	p.noting("delete records past the end")(s.deleteRecords(4))
	p.noting("delete records")(s.deleteRecords(2))
	p.noting("fetch before the start")(s.fetch(1))
	p.noting("earliest offset")(s.listOffset(-2))
	p.noting("time lookup before the start")(s.listOffset(0))
	s.leaderEpoch += 100
	p.noting("fetch with a future leader epoch")(s.fetch(2))
	p.noting("list offsets with a future leader epoch")(s.listOffset(-1))
}

func batchEdges(p *probe) {
	s := p.newShard("batches")
	damaged := plainBatch()
	damaged[len(damaged)-2] ^= 1
	p.noting("oversized batch")(s.produce(encodeBatch(anonymous, -1, 0, 2<<20)))
	p.noting("wrong checksum")(s.produce(damaged))
	p.noting("truncated batch")(s.produce(plainBatch()[:65]))
	p.noting("control batch")(s.produce(encodeBatch(anonymous, -1, controlBit, 10)))
	p.noting("two batches at once")(s.produce(append(plainBatch(), plainBatch()...)))
	p.noting("acks=2")(s.produceAs(nil, 2, plainBatch()))
	p.noting("a good batch after the refused ones")(s.produce(plainBatch()))
}

func sequenceEdges(p *probe) {
	s := p.newShard("sequences")
	code, first := p.initProducer(s.wire, nil, 0, anonymous)
	p.must(code)
	send := func(question string, from producer, sequence int32) {
		p.noting(question)(s.produce(encodeBatch(from, sequence, 0, 10)))
	}
	for sequence := range int32(7) {
		send("next sequence", first, sequence)
	}
	send("duplicate of the last batch", first, 6)
	send("duplicate of the fifth last batch", first, 2)
	send("duplicate of an older batch", first, 1)
	send("gap in the sequence", first, 8)

	second := producer{first.id, first.epoch + 1}
	send("new epoch that does not start at 0", second, 7)
	send("new epoch", second, 0)
	send("stale epoch", first, 7)
	send("unknown producer that does not start at 0", producer{first.id ^ 1<<20, 0}, 42)
}
