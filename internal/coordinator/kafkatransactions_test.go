package coordinator_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/tools/offline"
)

func (c *cluster) transact(cl *kgo.Client, value string, end kgo.TransactionEndTry) {
	c.T.Helper()
	testkit.Must(c.T, cl.BeginTransaction())
	c.produce(cl, value)
	testkit.Must(c.T, cl.EndTransaction(c.Ctx, end))
}

// producers returns one for each of Kafka's transaction protocols.
func (c *cluster) producers() (first, second *kgo.Client) {
	return c.client(kgo.TransactionalID(transactionalID), embedded.FirstTransactionProtocol()), c.client(kgo.TransactionalID(neighbour(transactionalID)))
}

// neighbour returns another name of the same coordinator.
func neighbour(name string) string {
	for i := 0; ; i++ {
		if other := fmt.Sprint(name, i); coordstate.Of(other, metadata.CoordinatorCount) == coordstate.Of(name, metadata.CoordinatorCount) {
			return other
		}
	}
}

func TestBothProtocolsSeeTheSameCommitsAndAborts(t *testing.T) {
	c := start(t, 3)
	first, second := c.producers()
	native, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "native"})
	testkit.Must(t, err)
	defer native.Close()
	var want []string
	for i, commit := range []bool{true, false, false, true, false, true} {
		value := fmt.Sprint("Kafka ", i)
		c.transact(first, value, kgo.TransactionEndTry(commit))
		c.transact(second, value+" again", kgo.TransactionEndTry(commit))
		err := native.Transact(c.Ctx, func(tx *client.Txn) error {
			if _, err := tx.Send(c.Ctx, client.Record{Topic: topic, Key: keyOfPartition0(), Value: []byte("gRPC")}); err != nil || commit {
				return err
			}
			return context.Canceled
		})
		if commit {
			testkit.Must(t, err)
			want = append(want, value, value+" again", "gRPC")
		}
	}
	c.expectCommitted(want...)
}

func keyOfPartition0() []byte {
	key := []byte{0}
	for client.PartitionForKey(key, partitions) != 0 {
		key[0]++
	}
	return key
}

func TestATransactionOutlivesItsCoordinator(t *testing.T) {
	c := start(t, 3)
	first, second := c.producers()
	both := []*kgo.Client{first, second}
	for _, cl := range both {
		c.transact(cl, "before", kgo.TryCommit)
	}
	for _, cl := range both {
		testkit.Must(t, cl.BeginTransaction())
		c.produce(cl, "during")
	}
	c.stopCoordinator(transactionalID)
	for _, cl := range both {
		c.produce(cl, "still during")
		testkit.Must(t, cl.EndTransaction(c.Ctx, kgo.TryCommit))
		c.transact(cl, "after", kgo.TryCommit)
	}
	c.expectCommitted("before", "before", "during", "during", "still during", "after", "still during", "after")
}

func TestATransactionThatTimesOutIsAbortedAndItsProducerCanRecover(t *testing.T) {
	c := start(t, 1)
	slow, _ := c.tryInit(noEpoch, 1000)
	c.expect(c.add(slow, 0), nil)
	c.write(slow, 0, "too slow")
	c.produce(c.kafka, "behind it")
	c.Eventually("the transaction is over", func() bool {
		open, err := c.ListTransactions(c.Ctx)
		return err == nil && len(open) == 0
	})
	c.expect(c.end(slow, true), kerr.ProducerFenced)
	next := c.init(slow)
	c.expect(c.add(next, 0), nil)
	c.expect(c.write(next, 0, "in time"), nil)
	c.expect(c.end(next, true), nil)
	c.expectCommitted("behind it", "in time")
}

func TestAnAbortedTransactionDoesNotGoOnInAPartitionThatHasBeenTrimmed(t *testing.T) {
	c := start(t, 1)
	first, second := c.producers()
	for _, cl := range []*kgo.Client{first, second} {
		c.transact(cl, "trimmed", kgo.TryCommit)
		c.Eventually("the marker is written", func() bool { return c.Offsets(topic)[0].StableOffset == c.Offsets(topic)[0].EndOffset })
		c.Trim(topic, 0, c.Offsets(topic)[0].EndOffset)

		testkit.Must(t, cl.BeginTransaction(), cl.ProduceSync(c.Ctx, &kgo.Record{Topic: topic, Partition: 1, Value: []byte("one half")}).FirstErr())
		open, err := c.ListTransactions(c.Ctx)
		testkit.Must(t, err)
		testkit.Must(t, c.AbortTransaction(c.Ctx, open[0]))
		if cl.ProduceSync(c.Ctx, &kgo.Record{Topic: topic, Value: []byte("the other half")}).FirstErr() == nil {
			t.Errorf("a write was taken after the abort, and the commit gives %v", cl.EndTransaction(c.Ctx, kgo.TryCommit))
		}
	}
}

func TestAnOperatorCanAbortAKafkaTransaction(t *testing.T) {
	c := start(t, 1)
	e := c.init(noEpoch)
	for i, value := range []string{"committed", "stuck"} {
		c.expect(c.add(e, 0), nil)
		c.expect(c.write(e, int32(i), value), nil)
		if i == 0 {
			c.expect(c.end(e, true), nil)
		}
	}
	open, err := c.ListTransactions(c.Ctx)
	testkit.Must(t, err)
	testkit.Must(t, c.AbortTransaction(c.Ctx, open[0]))
	c.expect(c.end(e, true), kerr.ProducerFenced)
	c.produce(c.kafka, "later")
	c.expectCommitted("committed", "later")
}

func TestRecoveryDoesNotTakeAnOpenTransactionForTheCommittedOneOfItsEpoch(t *testing.T) {
	c := start(t, 1)
	e := c.init(noEpoch)
	for i, value := range []string{"committed", "open"} {
		c.expect(c.add(e, 0), nil)
		c.expect(c.addOffsets(e), nil)
		c.expect(c.stage(e, outsider, int64(1+i)), nil)
		c.expect(c.write(e, int32(i), value), nil)
		if i == 0 {
			c.expect(c.end(e, true), nil)
		}
	}
	node := c.Nodes[1]
	node.Stop()
	_, err := offline.Recover(node.Config.Dir)
	testkit.Must(t, err)

	node.Restart()
	testkit.Must(t, node.Ready(c.Ctx))
	c.kafka = c.client()
	c.produce(c.kafka, "later")
	c.expectCommitted("committed", "later")
	c.expectOffset(1)
}

func TestATransactionsOffsetDoesNotReplaceALaterCommit(t *testing.T) {
	c := start(t, 1)
	e := c.init(noEpoch)
	c.expect(c.addOffsets(e), nil)
	c.expect(c.stage(e, outsider, 10), nil)
	testkit.Must(t, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: topic, Offset: 20}))
	c.expect(c.end(e, true), nil)
	c.expectOffset(20)
}
