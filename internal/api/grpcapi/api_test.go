package grpcapi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Each case gets a topic with three replicas, its leader, and a broker that does not lead it.
func TestAClusterOfThree(t *testing.T) {
	t.Parallel()
	nodes := []*embedded.Plain{embedded.StartPlain(t, broker.Config{})}
	for id := 2; id <= 3; id++ {
		nodes = append(nodes, embedded.StartPlain(t, broker.Config{ID: id, Join: nodes[0].Addr()}))
	}
	for _, test := range []struct {
		name string
		run  func(t *testing.T, topic string, leader, other *embedded.Plain)
	}{
		{"plain records pass through a broker that does not lead", plainRecords},
		{"a compressed batch is returned whole or decoded", compressedBatch},
		{"a long poll ends with a record or its time", longPoll},
		{"only acks=all returns an offset", ackModes},
		{"a produce stream keeps order and answers everything", produceStream},
		{"a subscription sends only while it has credit", streamCredit},
		{"streams refuse what the broker does not lead", streamsNeedTheLeader},
	} {
		t.Run(test.name, func(t *testing.T) {
			topic := nodes[0].Create(t, strings.NewReplacer(" ", "-", "=", "-").Replace(test.name), 1)
			var p *api.Partition
			testkit.Eventually(t, "the preferred replica leads", func() bool {
				response, err := nodes[0].API.Metadata(testkit.Context(t), &api.MetadataRequest{Topics: []string{topic.GetName()}})
				testkit.Must(t, err)
				p = response.GetTopics()[0].GetPartitions()[0]
				return p.GetLeader() == p.GetReplicas()[0] && len(p.GetInSync()) == 3
			})
			test.run(t, topic.GetName(), nodes[p.GetLeader()-1], nodes[p.GetReplicas()[1]-1])
		})
	}
}

func plainRecords(t *testing.T, topic string, _, other *embedded.Plain) {
	sent := []*api.Record{
		{Key: []byte("k"), Value: []byte("\xff\x00"), Headers: []*api.Header{{Key: "h", Value: []byte{}}, {Key: "h"}}, EventTimeMs: new(int64(0))},
		{Key: []byte{}, EventTimeMs: new(int64(7))},
		{Value: []byte{}, EventTimeMs: new(int64(3))},
	}
	before := time.Now().UnixMilli()
	other.Write(t, topic, "unstamped")
	produced := other.Produce(t, &api.ProduceRequest{Topic: topic, Records: sent})
	got := other.Fetch(t, &api.FetchRequest{Topic: topic}).GetRecords()
	if len(got) != 4 || produced.GetOffset() != 1 {
		t.Fatalf("produced %v, and fetched %v", produced, got)
	}
	for _, timeMs := range []int64{got[0].GetEventTimeMs(), produced.GetAppendTimeMs()} {
		if timeMs < before || timeMs > time.Now().UnixMilli() {
			t.Errorf("the broker stamped %d, and the test began at %d", timeMs, before)
		}
	}
	for i, want := range sent {
		want.WatermarkMs = got[0].EventTimeMs
		want.Offset, want.AppendTimeMs = int64(i+1), produced.GetAppendTimeMs()
		if !proto.Equal(got[i+1], want) {
			t.Errorf("got %v, want %v", got[i+1], want)
		}
	}
}

func encode(options batch.Options, values ...string) []byte {
	var builder batch.Builder
	for i, value := range values {
		builder.Add(batch.Record{TimeMs: int64(100 * i), Value: []byte(value)})
	}
	return builder.Finish(options)
}

func compressedBatch(t *testing.T, topic string, _, other *embedded.Plain) {
	values := []string{strings.Repeat("a", 500), strings.Repeat("b", 500), strings.Repeat("c", 500)}
	data := encode(batch.Options{Codec: batch.Zstd, Producer: batch.NoProducer}, values...)
	other.Produce(t, &api.ProduceRequest{Topic: topic, Batch: data})
	other.WantLog(t, topic, 1, values[1:]...)
	whole := other.Fetch(t, &api.FetchRequest{Topic: topic, Offset: 1, MaxBytes: 1, Encoding: api.Encoding_ENCODING_BATCHES})
	if b := whole.GetBatches(); len(b) != 1 || !slices.Equal(b[0].GetData(), data) || b[0].GetBaseOffset() != 0 || whole.GetNextOffset() != 3 {
		t.Errorf("as batches, got %v", whole)
	}
	if one := other.Fetch(t, &api.FetchRequest{Topic: topic, Offset: 1, MaxBytes: 1}); len(one.GetRecords()) != 1 || one.GetNextOffset() != 2 {
		t.Errorf("with room for one record, got %d and next offset %d", len(one.GetRecords()), one.GetNextOffset())
	}
	found, err := other.API.ListOffsets(testkit.Context(t), &api.ListOffsetsRequest{Topic: topic, Clock: api.Clock_CLOCK_EVENT, TimeMs: new(int64(101))})
	testkit.Must(t, err)
	if found.GetPartitions()[0].GetTimeOffset() != 2 {
		t.Errorf("by event time, got %v", found)
	}
}

func longPoll(t *testing.T, topic string, leader, other *embedded.Plain) {
	ctx, woken := testkit.Context(t), make(chan []string, 1)
	go func() {
		response, _ := other.API.Fetch(ctx, &api.FetchRequest{Topic: topic, MaxWaitMs: 30_000})
		woken <- embedded.Values(response)
	}()
	began := time.Now()
	if empty := other.Fetch(t, &api.FetchRequest{Topic: topic, MaxWaitMs: 200}); len(empty.GetRecords()) > 0 || time.Since(began) < 200*time.Millisecond {
		t.Errorf("got %v after %v", empty, time.Since(began))
	}
	leader.Write(t, topic, "news")
	if got := <-woken; !slices.Equal(got, []string{"news"}) {
		t.Errorf("the waiting fetch got %q", got)
	}
}

func ackModes(t *testing.T, topic string, _, other *embedded.Plain) {
	var want []string
	for i, acks := range []api.Acks{api.Acks_ACKS_NONE, api.Acks_ACKS_LEADER, api.Acks_ACKS_ALL, api.Acks_ACKS_UNSPECIFIED} {
		want = append(want, acks.String())
		got := other.Produce(t, &api.ProduceRequest{Topic: topic, Acks: acks, Records: embedded.Records(acks.String())})
		if all := i >= 2; (got.Offset != nil) != all || (all && got.GetOffset() != int64(i)) {
			t.Errorf("%v got %v", acks, got)
		}
	}
	other.WantLog(t, topic, 0, want...)
}

func produceStream(t *testing.T, topic string, leader, _ *embedded.Plain) {
	const count = 100
	stream, err := leader.API.ProduceStream(testkit.Context(t))
	testkit.Must(t, err)
	// Request i has sequence i. After them come a retry and a gap.
	var want []string
	for id := range int32(count + 2) {
		first := id
		if id < count {
			want = append(want, fmt.Sprint(id))
		} else if id == count {
			first = count - 5
		}
		testkit.Must(t, stream.Send(&api.ProduceStreamRequest{Id: uint64(id), Produce: &api.ProduceRequest{
			Topic: topic, Records: embedded.Records(fmt.Sprint(first)), Sequence: &api.Sequence{ProducerId: 7, First: first},
		}}))
	}
	testkit.Must(t, stream.CloseSend())
	responses := make([]*api.ProduceStreamResponse, count+2)
	for range responses {
		response, err := stream.Recv()
		testkit.Must(t, err)
		responses[response.GetId()] = response
	}
	for i, response := range responses[:count] {
		if result := response.GetResult(); result == nil || result.GetOffset() != int64(i) || result.GetDuplicate() {
			t.Errorf("request %d got %v", i, response)
		}
	}
	if retry, gap := responses[count].GetResult(), responses[count+1].GetError(); !retry.GetDuplicate() || retry.GetOffset() != count-5 || gap.GetCode() != errcode.OutOfOrderSequence {
		t.Errorf("the retry got %v, and the gap %v", retry, gap)
	}
	leader.WantLog(t, topic, 0, want...)
}

func streamCredit(t *testing.T, topic string, leader, _ *embedded.Plain) {
	const starved, funded = 1, 2
	for _, value := range []string{"a", "b", "c"} {
		leader.Write(t, topic, value)
	}
	stream, err := leader.API.FetchStream(testkit.Context(t))
	testkit.Must(t, err)
	expect := func(id uint64, values ...string) int64 {
		t.Helper()
		got, err := stream.Recv()
		testkit.Must(t, err)
		if got.GetId() != id || !slices.Equal(embedded.Values(got.GetResult()), values) || got.GetCostBytes() <= 0 {
			t.Fatalf("got %v, want %q for subscription %d", got, values, id)
		}
		return got.GetCostBytes()
	}
	// An answer to the funded subscription shows that the starved one has had time to send, and did not.
	fence := func(value string) {
		t.Helper()
		leader.Write(t, topic, value)
		expect(funded, value)
	}
	credit := func(bytes int64) {
		testkit.Must(t, stream.Send(&api.FetchStreamRequest{Credit: []*api.Credit{{Id: starved, Bytes: bytes}}}))
	}
	subscribe := func(id uint64, offset, creditBytes int64) {
		testkit.Must(t, stream.Send(&api.FetchStreamRequest{Subscribe: []*api.Subscription{
			{Id: id, CreditBytes: creditBytes, Fetch: &api.FetchRequest{Topic: topic, Offset: offset, MaxBytes: 1}},
		}}))
	}
	subscribe(funded, 3, 1<<20)
	expect(funded)
	subscribe(starved, 0, 1)
	cost := expect(starved, "a")
	fence("d")
	credit(cost - 1) // back to zero
	fence("e")
	credit(1)
	expect(starved, "b")
	fence("f")
	testkit.Must(t, stream.Send(&api.FetchStreamRequest{Cancel: []uint64{starved}}))
	fence("g")
	credit(1 << 20)
	fence("h")
}

func streamsNeedTheLeader(t *testing.T, topic string, _, other *embedded.Plain) {
	produces, err := other.API.ProduceStream(testkit.Context(t))
	testkit.Must(t, err)
	testkit.Must(t, produces.Send(&api.ProduceStreamRequest{Produce: &api.ProduceRequest{Topic: topic, Records: embedded.Records("x")}}))
	if got, err := produces.Recv(); got.GetError().GetCode() != errcode.NotLeader {
		t.Errorf("the produce got %v (%v)", got, err)
	}
	fetches, err := other.API.FetchStream(testkit.Context(t))
	testkit.Must(t, err)
	testkit.Must(t, fetches.Send(&api.FetchStreamRequest{Subscribe: []*api.Subscription{{Fetch: &api.FetchRequest{Topic: topic}}}}))
	if got, err := fetches.Recv(); got.GetError().GetCode() != errcode.NotLeader {
		t.Errorf("the subscription got %v (%v)", got, err)
	}
	other.WantLog(t, topic, 0)
}
