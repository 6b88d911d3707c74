package backpressure_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestEveryWaitThatRunsOutNamesTheGroup(t *testing.T) {
	c := start(t, 1, "protect.groups=audit,billing", "protect.max.lag=4")
	c.create("other")
	c.write(0, 4)
	c.commit("audit", 4)
	if err := c.expectHeldBack(); errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrUnavailable) {
		t.Errorf("a refusal was reported as %v", err)
	}

	p := c.producer(client.ProducerConfig{BufferBytes: 8 << 10})
	_, err := p.Send(c.impatient(), record(4))
	if c.expectBehind(err); !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the record is still on its way, but the error is %v", err)
	}
	_, err = p.Send(c.ctx, client.Record{Topic: "other"}) // on the same stream
	testkit.Must(t, err)
	c.expectBehind(p.Flush(c.impatient()))
	next := int64(5)
	for ; ; next++ {
		if _, err = p.Enqueue(c.impatient(), record(next)); err != nil {
			break
		}
	}
	c.expectBehind(err)

	c.alter("protect.max.lag=")
	testkit.Must(t, p.Flush(c.ctx))
	if end := c.offsets(topic).EndOffset; end != next {
		t.Errorf("the log ends at %d, want %d", end, next)
	}
}

func TestARecordThatKeepsMovingUpOutlivesTheDeliveryTimeout(t *testing.T) {
	c := start(t, 1, protected, "protect.max.lag=1")
	p := c.producer(client.ProducerConfig{DeliveryTimeout: 3 * patience})
	const count = 5
	for number := range int64(count) {
		_, err := p.Enqueue(c.ctx, record(number))
		testkit.Must(t, err)
	}
	for committed := range int64(count - 1) {
		c.expectBehind(p.Flush(c.impatient()))
		c.commit(group, committed+1)
	}
	testkit.Must(t, p.Flush(c.ctx))
}

func TestABatchOverTheLimitGetsInAndItsRetryIsAnswered(t *testing.T) {
	c := start(t, 1, protected, "protect.max.lag=2")
	conn, err := grpc.NewClient(c.nodes[1].Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testkit.Must(t, err)
	defer conn.Close()
	send := func(sequence int32) (*api.ProduceResponse, error) {
		return api.NewBrokerServiceClient(conn).Produce(c.ctx, &api.ProduceRequest{
			Topic: topic, Records: []*api.Record{{}, {}, {}, {}, {}}, Sequence: &api.Sequence{ProducerId: 7, First: sequence},
		})
	}
	for _, retry := range []bool{false, true} {
		if response, err := send(0); err != nil || response.GetOffset() != 0 || response.GetDuplicate() != retry {
			t.Fatalf("got {%v}, %v", response, err)
		}
	}
	if _, err := send(5); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), `"billing" is 5 records behind`) {
		t.Fatalf("got %v", err)
	}

	var b batch.Builder
	b.Add(batch.Record{})
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.Topics = -1, []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.Finish(batch.Options{Producer: batch.NoProducer})}},
	}}
	response, err := request.RequestWith(c.ctx, c.kafka())
	testkit.Must(t, err)
	if p := response.Topics[0].Partitions[0]; p.ErrorCode != kerr.NotEnoughReplicas.Code || !strings.Contains(*p.ErrorMessage, `"billing"`) {
		t.Errorf("Kafka's producer got %+v", p)
	}
}

func (c *cluster) transactional(config client.TransactionConfig) *client.TransactionalProducer {
	p, err := c.NewTransactionalProducer(c.ctx, config)
	testkit.Must(c.t, err)
	c.t.Cleanup(p.Close)
	return p
}

func (c *cluster) writeIn(tx *client.Txn, count int64) error {
	for number := range count - 1 {
		if _, err := tx.Enqueue(c.ctx, record(number)); err != nil {
			return err
		}
	}
	_, err := tx.Send(c.ctx, record(count-1))
	return err
}

func TestATransactionOverTheLimitFinishesAndTheNextOneWaits(t *testing.T) {
	c := start(t, 1, protected, "protect.max.lag=8")
	first, second := c.transactional(client.TransactionConfig{ID: "first"}), c.transactional(client.TransactionConfig{ID: "second"})
	late := c.transactional(client.TransactionConfig{ID: "late", DeliveryTimeout: patience})
	testkit.Must(t, first.Transact(c.ctx, func(tx *client.Txn) error {
		testkit.Must(t, c.writeIn(tx, 50))
		if err := c.expectHeldBack(); !strings.Contains(err.Error(), "waits for the open transaction at offset 0") {
			t.Errorf("got %v", err)
		}
		// The first transaction may be waiting for one of these in another partition.
		for range 16 {
			testkit.Must(t, second.Transact(c.ctx, func(tx *client.Txn) error { return c.writeIn(tx, 10) }))
		}
		c.expectBehind(late.Transact(c.ctx, func(tx *client.Txn) error { return c.writeIn(tx, 1) }))
		return nil
	}))
	c.expectBehind(late.Transact(c.ctx, func(tx *client.Txn) error { return c.writeIn(tx, 1) }))
	c.commit(group, 50+16*11)
	testkit.Must(t, first.Transact(c.ctx, func(tx *client.Txn) error { return c.writeIn(tx, 50) }))
}

func TestMarkersAndAbortedRecordsDoNotHoldProducersBack(t *testing.T) {
	c := start(t, 1, protected, "protect.max.lag=1")
	cl := c.kafka(kgo.TransactionalID("relay"), kgo.ProducerBatchMaxBytes(1024))
	transact := func(count int64, outcome kgo.TransactionEndTry) {
		testkit.Must(t, cl.BeginTransaction())
		var records []*kgo.Record
		for number := range count {
			records = append(records, &kgo.Record{Value: value(number)})
		}
		testkit.Must(t, cl.ProduceSync(c.ctx, records...).FirstErr())
		testkit.Must(t, cl.EndTransaction(c.ctx, outcome))
	}
	transact(20, kgo.TryCommit)
	c.commit(group, 20) // after the last record, and before its marker
	transact(20, kgo.TryAbort)
	c.write(0, 1)
	_ = c.expectHeldBack()
}
