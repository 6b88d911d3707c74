package kafka_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expectCode(t *testing.T, what string, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Errorf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

// node is an embedded broker with a Kafka listener, and a gRPC client of it.
type node struct {
	*embedded.Node
	t    *testing.T
	grpc api.BrokerServiceClient
	// tls is what a client of a secured node needs.
	tls *tls.Config
}

func start(t *testing.T, config broker.Config, options ...embedded.Option) *node {
	t.Helper()
	n := embedded.StartPlain(t, config, append(options, embedded.Kafka)...)
	return &node{Node: n.Node, t: t, grpc: n.API}
}

// startThree returns a healthy cluster's nodes by id.
func startThree(t *testing.T) map[int32]*node {
	nodes := map[int32]*node{1: start(t, broker.Config{})}
	for id := int32(2); id <= 3; id++ {
		nodes[id] = start(t, broker.Config{ID: int(id), Join: nodes[1].Addr(), Rack: "far"})
	}
	nodes[1].awaitHealth()
	return nodes
}

func (n *node) awaitHealth() {
	testkit.Eventually(n.t, "the cluster is healthy", func() bool {
		status, _ := n.grpc.ClusterStatus(testkit.Context(n.t), &api.ClusterStatusRequest{})
		return status.GetHealthy()
	})
}

// create makes a topic over gRPC. Settings are key=value.
func (n *node) create(name string, partitions int32, settings ...string) {
	n.t.Helper()
	_, err := n.grpc.CreateTopic(testkit.Context(n.t), &api.CreateTopicRequest{Name: name, Partitions: partitions, Config: testkit.Settings(settings...)})
	testkit.Must(n.t, err)
}

func (n *node) client(options ...kgo.Opt) *kgo.Client {
	n.t.Helper()
	return embedded.Franz(n.t, []string{n.KafkaAddr()}, options...)
}

func (n *node) admin() *kadm.Client { return kadm.NewClient(n.client()) }

func poll(t *testing.T, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := testkit.Context(t); len(records) < count; {
		fetches := client.PollFetches(ctx)
		testkit.Must(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// wire sends requests exactly as they are given.
type wire struct {
	t *testing.T
	net.Conn
}

func (n *node) dial() wire {
	n.t.Helper()
	conn, err := net.Dial("tcp", n.KafkaAddr())
	testkit.Must(n.t, err)
	n.t.Cleanup(func() { conn.Close() })
	testkit.Must(n.t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	if n.tls != nil {
		return wire{n.t, tls.Client(conn, n.tls)}
	}
	return wire{n.t, conn}
}

func (w wire) send(request kmsg.Request) {
	w.t.Helper()
	_, err := w.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, int32(request.Key())))
	testkit.Must(w.t, err)
}

func (w wire) receive(request kmsg.Request) kmsg.Response {
	w.t.Helper()
	var head struct{ Size, CorrelationID int32 }
	testkit.Must(w.t, binary.Read(w, binary.BigEndian, &head))
	if head.CorrelationID != int32(request.Key()) {
		w.t.Fatalf("got a response to %s, want one to %T", kmsg.NameForKey(int16(head.CorrelationID)), request)
	}
	body := make([]byte, head.Size-4)
	_, err := io.ReadFull(w, body)
	testkit.Must(w.t, err)
	response := request.ResponseKind()
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	testkit.Must(w.t, response.ReadFrom(body))
	return response
}

func (w wire) ask(request kmsg.Request) kmsg.Response {
	w.t.Helper()
	w.send(request)
	return w.receive(request)
}

// batchOf returns a batch of one record for each time.
func batchOf(options batch.Options, value string, timesMs ...int64) []byte {
	var builder batch.Builder
	for _, timeMs := range timesMs {
		builder.Add(batch.Record{TimeMs: timeMs, Value: []byte(value)})
	}
	return builder.Finish(options)
}

func plain(value string) []byte { return batchOf(batch.Options{Producer: batch.NoProducer}, value, 1) }

func produceRequest(topic string, partition int32, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}}},
	}}
}

func produced(response kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func (w wire) write(topic string, partition int32, data []byte) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	answer := produced(w.ask(produceRequest(topic, partition, data)))
	testkit.Must(w.t, kerr.ErrorForCode(answer.ErrorCode))
	return answer
}

// fetchRequest reads partition i from offsets[i], without waiting.
func fetchRequest(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

func fetched(response kmsg.Response) []kmsg.FetchResponseTopicPartition {
	return response.(*kmsg.FetchResponse).Topics[0].Partitions
}

func offsetsRequest(topic string, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}},
	}}
}

func listed(response kmsg.Response) kmsg.ListOffsetsResponseTopicPartition {
	return response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

func epochRequest(topic string, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}}},
	}}
}

func epochEnd(response kmsg.Response) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	return response.(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
}

func metadataRequest(topic string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

func (w wire) describe(topic string) kmsg.MetadataResponseTopic {
	w.t.Helper()
	return w.ask(metadataRequest(topic)).(*kmsg.MetadataResponse).Topics[0]
}
