package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// waiting makes a fetch wait for longer than a test does.
func waiting(request *kmsg.FetchRequest, minBytes int) *kmsg.FetchRequest {
	request.MinBytes, request.MaxWaitMillis = int32(minBytes), int32(2*testkit.Patience.Milliseconds())
	return request
}

// beginPolling returns once the node has read the fetch, which it shows by storing a write sent after it.
func beginPolling(n *node, request *kmsg.FetchRequest) wire {
	n.create("sign", 1)
	w, other := n.dial(), n.dial()
	w.send(request)
	w.send(produceRequest("sign", 0, plain("v")))
	testkit.Eventually(n.t, "the fetch has been read", func() bool { return listed(other.ask(offsetsRequest("sign", -1))).Offset == 1 })
	return w
}

func TestTheMetricsCountWhatAFetchSendsAndNotWhatItReadsAgain(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{}, embedded.HTTP)
	n.create("t", 1)
	w, three := n.dial(), batchOf(batch.Options{Producer: batch.NoProducer}, "v", 1, 2, 3)
	w.write("t", 0, three)
	expect := func(records, bytes int) {
		t.Helper()
		page := n.Metrics()
		for name, value := range map[string]int{"records": records, "bytes": bytes} {
			if want := fmt.Sprintf("millpond_fetched_%s_total{topic=\"t\"} %d\n", name, value); !strings.Contains(page, want) {
				t.Errorf("the metrics lack %q", want)
			}
		}
	}
	// It never reaches min_bytes, so it reads the batch until its time is up.
	patient := fetchRequest("t", 0)
	patient.MinBytes, patient.MaxWaitMillis = 1<<20, 120
	w.succeed(patient)
	expect(3, len(three))
	w.succeed(fetchRequest("t", 2))
	w.succeed(fetchRequest("t", 3))
	w.expectErrors(fetchRequest("t", 4), kerr.OffsetOutOfRange)
	expect(4, 2*len(three))
}

func TestALongPollIsWokenByAnyOfItsPartitions(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 8)
	request := waiting(fetchRequest("t", make([]int64, 8)...), 1)
	w := beginPolling(n, request)
	n.dial().write("t", 5, plain("v"))
	for i, answer := range fetched(w.receive(request)) {
		if has := len(answer.RecordBatches) > 0; answer.ErrorCode != 0 || has != (i == 5) || answer.RecordBatches == nil {
			t.Errorf("partition %d: %+v", i, answer)
		}
	}
}

func TestALongPollEndsWhenItsTopicIsDeleted(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	request := waiting(fetchRequest("t", 0), 1)
	w := beginPolling(n, request)
	_, err := n.grpc.DeleteTopic(testkit.Context(t), &api.DeleteTopicRequest{Name: "t"})
	testkit.Must(t, err)
	if err := kerr.ErrorForCode(fetched(w.receive(request))[0].ErrorCode); !kerr.IsRetriable(err) {
		t.Errorf("got %v, want an error that makes the client ask for metadata", err)
	}
}

func TestAFetchWaitsForMinBytesOrElseItsTime(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	size := len(plain("v"))
	n.dial().write("t", 0, plain("v"))
	request := fetchRequest("t", 0)
	request.MinBytes, request.MaxWaitMillis = int32(2*size), 50
	if got := len(fetched(n.dial().ask(request))[0].RecordBatches); got != size {
		t.Errorf("at the end of its time, a fetch got %d bytes, want %d", got, size)
	}

	request.MaxWaitMillis = 10_000
	w := beginPolling(n, request)
	n.dial().write("t", 0, plain("v"))
	if got := len(fetched(w.receive(request))[0].RecordBatches); got != 2*size {
		t.Errorf("got %d bytes, want %d", got, 2*size)
	}
}

func TestOnlyTheFirstBatchOfAResponseExceedsTheLimits(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 2)
	w, size := n.dial(), len(plain("v"))
	for i := range int32(6) {
		w.write("t", i%2, plain("v"))
	}
	for _, c := range []struct {
		offsets                []int64
		maxBytes, perPartition int
		want                   []int
	}{
		{[]int64{0, 0}, 1, 1 << 20, []int{1, 0}},
		{[]int64{0, 0}, 0, 0, []int{1, 0}},
		{[]int64{3, 0}, 1, 1, []int{0, 1}},
		{[]int64{0, 0}, 4*size + 1, 1 << 20, []int{3, 1}},
		{[]int64{0, 1}, 1 << 20, 2*size + 1, []int{2, 2}},
	} {
		request := waiting(fetchRequest("t", c.offsets...), 1<<20)
		request.MaxBytes = int32(c.maxBytes)
		for i := range c.offsets {
			request.Topics[0].Partitions[i].PartitionMaxBytes = int32(c.perPartition)
		}
		var got []int
		for _, answer := range fetched(w.ask(request)) {
			got = append(got, len(answer.RecordBatches)/size)
			if answer.HighWatermark != 3 {
				t.Errorf("%+v: the end is given as %d", c, answer.HighWatermark)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v batches", c, got)
		}
	}
}

func TestAFetchThatCannotBeServedSaysWhyAtOnce(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	w.write("t", 0, sequenced(0, 0))
	_, err := n.grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 1})
	testkit.Must(t, err)
	inEpoch := func(ahead int32) *kmsg.FetchRequest {
		request := fetchRequest("t", 2)
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = w.describe("t").Partitions[0].LeaderEpoch + ahead
		return request
	}
	for what, c := range map[string]struct {
		request *kmsg.FetchRequest
		code    *kerr.Error
	}{
		"unknown topic":   {fetchRequest("nope", 0), kerr.UnknownTopicOrPartition},
		"below the start": {fetchRequest("t", 0), kerr.OffsetOutOfRange},
		"negative":        {fetchRequest("t", -5), kerr.OffsetOutOfRange},
		"past the end":    {fetchRequest("t", 3), kerr.OffsetOutOfRange},
		"stale epoch":     {inEpoch(-1), kerr.FencedLeaderEpoch},
		"future epoch":    {inEpoch(1), kerr.UnknownLeaderEpoch},
	} {
		answer := fetched(w.ask(waiting(c.request, 1)))[0]
		expectCode(t, what, answer.ErrorCode, c.code)
		if answer.HighWatermark != -1 {
			t.Errorf("%s: the end is given as %d", what, answer.HighWatermark)
		}
	}
	session := fetchRequest("t", 1)
	session.SessionID, session.SessionEpoch = 5, 1
	expectCode(t, "a session", w.ask(session).(*kmsg.FetchResponse).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestKafkaReadsTheTransactionsOfGRPCByItsIsolation(t *testing.T) {
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	n.create("t", 1)
	session, err := n.grpc.InitTransactions(ctx, &api.InitTransactionsRequest{TransactionalId: "x", Holder: 1})
	testkit.Must(t, err)
	next := session.GetNext()
	for _, value := range []string{"aborted", "committed", "open"} {
		_, err := n.grpc.Produce(ctx, &api.ProduceRequest{
			Topic: "t", TransactionalId: "x", Records: []*api.Record{{Value: []byte(value)}, {Value: []byte(value)}},
			Sequence: &api.Sequence{ProducerId: next.GetProducerId(), Epoch: next.GetEpoch()},
		})
		testkit.Must(t, err)
		if value != "open" {
			ended, err := n.grpc.EndTransaction(ctx, &api.EndTransactionRequest{Transaction: next, Commit: value == "committed"})
			testkit.Must(t, err)
			next = ended.GetNext()
		}
	}
	for level, want := range map[int8][]int64{0: {1, 3, 4, 6, 7}, 1: {3, 4}} {
		isolation := []kgo.IsolationLevel{kgo.ReadUncommitted(), kgo.ReadCommitted()}[level]
		// From the middle of the aborted transaction.
		from := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset().At(1)}})
		var got []int64
		for _, r := range poll(t, n.client(from, kgo.FetchIsolationLevel(isolation)), len(want)) {
			got = append(got, r.Offset)
		}
		latest := offsetsRequest("t", -1)
		latest.IsolationLevel = level
		if end := listed(n.dial().ask(latest)).Offset; !slices.Equal(got, want) || end != []int64{8, 6}[level] {
			t.Errorf("isolation %d: read offsets %v, want %v; the latest is %d", level, got, want, end)
		}
	}
}

func TestOffsetsAreFoundByTimeInsideACompressedBatch(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	if answer := listed(w.ask(offsetsRequest("t", -3))); answer.ErrorCode != 0 || answer.Offset != -1 {
		t.Errorf("the latest time of an empty log is %+v", answer)
	}
	w.write("t", 0, batchOf(batch.Options{Codec: batch.LZ4, Producer: batch.NoProducer}, strings.Repeat("x", 200), 10, 20, 50, 30, 50))
	_, err := n.grpc.TrimPartition(testkit.Context(t), &api.TrimPartitionRequest{Topic: "t", BeforeOffset: 1})
	testkit.Must(t, err)
	epoch := w.describe("t").Partitions[0].LeaderEpoch
	for timestamp, want := range map[int64][2]int64{-1: {5, -1}, -2: {1, -1}, -3: {2, 50}, 0: {1, 20}, 20: {1, 20}, 21: {2, 50}, 51: {-1, -1}} {
		answer := listed(w.ask(offsetsRequest("t", timestamp)))
		if got := [2]int64{answer.Offset, answer.Timestamp}; answer.ErrorCode != 0 || got != want || (answer.LeaderEpoch == epoch) != (want[0] >= 0) {
			t.Errorf("timestamp %d: got %+v, want offset and time %v", timestamp, answer, want)
		}
	}
	expectCode(t, "unknown topic", listed(w.ask(offsetsRequest("nope", -1))).ErrorCode, kerr.UnknownTopicOrPartition)
}
