package served_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestEveryWaitThatRunsOutNamesTheGroup(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, "protect.groups=audit,billing", "protect.max.lag=4")
		c.Create("other", 1)
		c.write(0, 4)
		c.Commit("audit", topic, 4)
		if err := c.expectHeldBack(); errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrUnavailable) {
			t.Errorf("a refusal was reported as %v", err)
		}

		p := c.Producer(client.ProducerConfig{BufferBytes: 8 << 10})
		_, err := p.Send(testkit.ContextFor(c.T, patience), record(4))
		c.expectBehind(err)
		if !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the record is still on its way, but the error is %v", err)
		}
		_, err = p.Send(c.Ctx, client.Record{Topic: "other"}) // on the same stream
		testkit.Must(t, err)
		c.expectBehind(p.Flush(testkit.ContextFor(c.T, patience)))
		next := int64(5)
		for ; ; next++ {
			if _, err = p.Enqueue(testkit.ContextFor(c.T, patience), record(next)); err != nil {
				break
			}
		}
		c.expectBehind(err)

		c.Alter(topic, "protect.max.lag=")
		testkit.Must(t, p.Flush(c.Ctx))
		if end := c.Offsets(topic)[0].EndOffset; end != next {
			t.Errorf("the log ends at %d, want %d", end, next)
		}
	})
}

func TestARecordThatKeepsMovingUpOutlivesTheDeliveryTimeout(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, protected, "protect.max.lag=1")
		p := c.Producer(client.ProducerConfig{DeliveryTimeout: 3 * patience})
		const count = 5
		for number := range int64(count) {
			_, err := p.Enqueue(c.Ctx, record(number))
			testkit.Must(t, err)
		}
		for committed := range int64(count - 1) {
			c.expectBehind(p.Flush(testkit.ContextFor(c.T, patience)))
			c.Commit(group, topic, committed+1)
		}
		testkit.Must(t, p.Flush(c.Ctx))
	})
}

func TestABatchOverTheLimitGetsInAndItsRetryIsAnswered(t *testing.T) {
	c := start(t, 1, protected, "protect.max.lag=2")
	plain := c.Nodes[1].Plain(t).API
	send := func(sequence int32) (*api.ProduceResponse, error) {
		return plain.Produce(c.Ctx, &api.ProduceRequest{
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
	response, err := request.RequestWith(c.Ctx, c.Franz(embedded.RecordsByName()))
	testkit.Must(t, err)
	if p := response.Topics[0].Partitions[0]; p.ErrorCode != kerr.NotEnoughReplicas.Code || !strings.Contains(*p.ErrorMessage, `"billing"`) {
		t.Errorf("Kafka's producer got %+v", p)
	}
}

func (c *cluster) transactional(config client.TransactionConfig) *client.TransactionalProducer {
	p, err := c.NewTransactionalProducer(c.Ctx, config)
	testkit.Must(c.T, err)
	c.T.Cleanup(p.Close)
	return p
}

func (c *cluster) writeIn(tx *client.Txn, count int64) error {
	for number := range count - 1 {
		if _, err := tx.Enqueue(c.Ctx, record(number)); err != nil {
			return err
		}
	}
	_, err := tx.Send(c.Ctx, record(count-1))
	return err
}

func TestATransactionOverTheLimitFinishesAndTheNextOneWaits(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, protected, "protect.max.lag=8")
		first, second := c.transactional(client.TransactionConfig{ID: "first"}), c.transactional(client.TransactionConfig{ID: "second"})
		late := c.transactional(client.TransactionConfig{ID: "late", DeliveryTimeout: patience})
		testkit.Must(t, first.Transact(c.Ctx, func(tx *client.Txn) error {
			testkit.Must(t, c.writeIn(tx, 50))
			if err := c.expectHeldBack(); !strings.Contains(err.Error(), "waits for the open transaction at offset 0") {
				t.Errorf("got %v", err)
			}
			// The first transaction may be waiting for one of these in another partition.
			for range 16 {
				testkit.Must(t, second.Transact(c.Ctx, func(tx *client.Txn) error { return c.writeIn(tx, 10) }))
			}
			c.expectBehind(late.Transact(c.Ctx, func(tx *client.Txn) error { return c.writeIn(tx, 1) }))
			return nil
		}))
		c.expectBehind(late.Transact(c.Ctx, func(tx *client.Txn) error { return c.writeIn(tx, 1) }))
		c.Commit(group, topic, 50+16*11)
		testkit.Must(t, first.Transact(c.Ctx, func(tx *client.Txn) error { return c.writeIn(tx, 50) }))
	})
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
		testkit.Must(t, cl.ProduceSync(c.Ctx, records...).FirstErr())
		testkit.Must(t, cl.EndTransaction(c.Ctx, outcome))
	}
	transact(20, kgo.TryCommit)
	c.Commit(group, topic, 20) // after the last record, and before its marker
	transact(20, kgo.TryAbort)
	c.write(0, 1)
	_ = c.expectHeldBack()
}
