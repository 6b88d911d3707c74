package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// askEach returns the answer of every broker.
func askEach[Response kmsg.Response](c *cluster, request kmsg.Request) (responses []Response) {
	c.T.Helper()
	for _, broker := range c.kafka.SeedBrokers() {
		response, err := broker.Request(c.Ctx, request)
		testkit.Must(c.T, err)
		responses = append(responses, response.(Response))
	}
	return responses
}

// listed returns the ids and states that pass a filter, from all brokers.
func (c *cluster) listed(filter func(*kmsg.ListTransactionsRequest)) string {
	request := kmsg.NewPtrListTransactionsRequest()
	filter(request)
	var found []string
	for _, response := range askEach[*kmsg.ListTransactionsResponse](c, request) {
		if response.ErrorCode != 0 {
			return kerr.TypedErrorForCode(response.ErrorCode).Message
		}
		for _, t := range response.TransactionStates {
			found = append(found, t.TransactionalID+":"+t.TransactionState)
		}
	}
	slices.Sort(found)
	return strings.Join(found, " ")
}

func (c *cluster) producersAtEach(partition int32) (answers []kmsg.DescribeProducersResponseTopicPartition) {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
	for _, response := range askEach[*kmsg.DescribeProducersResponse](c, request) {
		answers = append(answers, response.Topics[0].Partitions[0])
	}
	return answers
}

func (c *cluster) mark(e epoch, commit bool) int16 {
	c.T.Helper()
	response, err := (&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: e.producerID, ProducerEpoch: e.number, Committed: commit,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{1}}},
	}}}).RequestWith(c.Ctx, c.kafka.SeedBrokers()[0])
	testkit.Must(c.T, err)
	return response.Markers[0].Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) epochOf(cl *kgo.Client) epoch {
	id, number, err := cl.ProducerID(c.Ctx)
	testkit.Must(c.T, err)
	return epoch{id, number}
}

func TestTransactionsOfEveryKindAreListedAndDescribed(t *testing.T) {
	c := start(t, 3)
	idle := c.client(kgo.TransactionalID("sink-idle"))
	c.epochOf(idle)
	c.transact(c.client(kgo.TransactionalID("sink-1")), "v", kgo.TryCommit)
	c.transact(c.client(kgo.TransactionalID("sink-2"), embedded.FirstTransactionProtocol()), "v", kgo.TryAbort)
	native, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "native"})
	testkit.Must(t, err)
	defer native.Close()
	testkit.Must(t, native.Transact(c.Ctx, func(tx *client.Txn) error {
		_, err := tx.Send(c.Ctx, client.Record{Topic: topic, Key: keyOfPartition0()})
		return err
	}))
	open := c.client(kgo.TransactionalID("sink-10"))
	testkit.Must(t, open.BeginTransaction())
	c.produce(open, "v")
	e := c.epochOf(open)

	const all = "native:CompleteCommit sink-10:Ongoing sink-1:CompleteCommit sink-2:CompleteAbort sink-idle:Empty"
	c.Eventually("all are listed: "+all, func() bool { return c.listed(func(*kmsg.ListTransactionsRequest) {}) == all })
	for want, filter := range map[string]func(*kmsg.ListTransactionsRequest){
		"sink-2:CompleteAbort sink-idle:Empty": func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Empty", "CompleteAbort"} },
		"":                                     func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"ongoing"} },
		"sink-10:Ongoing":                      func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = []int64{7, e.producerID} },
		// As in Kafka, an id that has begun nothing is older than any.
		"sink-idle:Empty": func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3_600_000 },
		"sink-1:CompleteCommit sink-2:CompleteAbort": func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new(`sink|sink-\d`) },
		"INVALID_REGULAR_EXPRESSION":                 func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("(") },
	} {
		if got := c.listed(filter); got != want {
			t.Errorf("listed %q, want %q", got, want)
		}
	}

	var codes []int16
	for _, response := range askEach[*kmsg.DescribeTransactionsResponse](c, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"sink-10"}}) {
		d := response.TransactionStates[0]
		codes = append(codes, d.ErrorCode)
		if d.ErrorCode == 0 && (d.State != "Ongoing" || e != epoch{d.ProducerID, d.ProducerEpoch} || len(d.Topics) != 1 || len(d.Topics[0].Partitions) != partitions) {
			t.Errorf("the open transaction is %+v", d)
		}
	}
	if slices.Sort(codes); !slices.Equal(codes, []int16{0, kerr.NotCoordinator.Code, kerr.NotCoordinator.Code}) {
		t.Errorf("the brokers answer %v", codes)
	}
	if d, err := c.DescribeTransaction(c.Ctx, "sink-idle"); err != nil || d.State != client.TransactionEmpty || !d.Started.IsZero() {
		t.Errorf("over gRPC the idle id is %+v, %v", d, err)
	}

	// Three transactions took a record and a marker each. The followers answer too.
	for _, answer := range c.producersAtEach(0) {
		var got []string
		for _, p := range answer.ActiveProducers {
			got = append(got, fmt.Sprint(p.ProducerEpoch, p.LastSequence, p.CurrentTxnStartOffset))
		}
		if want := []string{"1 -1 -1", "0 0 -1", "1 -1 -1", "0 0 6"}; !slices.Equal(got, want) {
			t.Errorf("the producers' epochs, sequences and open offsets are %q, want %q: %v", got, want, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	c.expect(c.producersAtEach(partitions)[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestAnAbortInOnePartitionAbortsTheWholeTransaction(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{"first protocol": {embedded.FirstTransactionProtocol()}, "second protocol": nil} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 1)
			cl := c.client(append(options, kgo.TransactionalID(transactionalID))...)
			c.transact(cl, "committed", kgo.TryCommit)
			e := c.epochOf(cl)
			c.expect(c.mark(e, false), nil) // nothing is open, so nothing happens
			testkit.Must(t, cl.BeginTransaction())
			c.produce(cl, "stuck")

			c.expect(c.mark(e, true), kerr.InvalidRequest)
			c.expect(c.mark(epoch{e.producerID, e.number - 1}, false), kerr.InvalidProducerEpoch)
			c.expect(c.mark(epoch{e.producerID, e.number + 1}, false), kerr.InvalidProducerEpoch)
			if d, err := c.DescribeTransaction(c.Ctx, transactionalID); err != nil || d.State != client.TransactionOpen {
				t.Fatalf("after the refusals the transaction is %+v, %v", d, err)
			}
			c.expect(c.mark(e, false), nil)
			if err := cl.EndTransaction(c.Ctx, kgo.TryCommit); err == nil {
				t.Error("the rest of the transaction was committed")
			}
			c.produce(c.kafka, "later")
			c.expectCommitted("committed", "later")
		})
	}
}
