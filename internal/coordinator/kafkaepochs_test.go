package coordinator_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// startBumping returns a single broker, and has the tests' own requests speak the second protocol of KIP-890.
func startBumping(t *testing.T) *cluster {
	c := start(t, 1)
	c.kafka = c.client()
	return c
}

// bump ends a transaction, and checks that the next epoch follows.
func (c *cluster) bump(e epoch, commit bool) epoch {
	c.T.Helper()
	next, code := c.tryEnd(e, commit)
	c.expect(code, nil)
	if next != (epoch{e.producerID, e.number + 1}) {
		c.T.Fatalf("%v is followed by %v", e, next)
	}
	return next
}

func (c *cluster) expectNoneOpen() {
	c.T.Helper()
	if open, err := c.ListTransactions(c.Ctx); err != nil || len(open) > 0 {
		c.T.Errorf("these are open: %+v, %v", open, err)
	}
}

func TestRequestsOfAnEarlierTransactionNeitherJoinNorEndNorOpenOne(t *testing.T) {
	for name, wrote := range map[string]bool{"that wrote": true, "whose every request was late": false} {
		t.Run(name, func(t *testing.T) {
			c := startBumping(t)
			old := c.init(noEpoch)
			var sequence int32
			if wrote {
				c.expect(c.write(old, 0, "aborted"), nil)
				c.expect(c.stage(old, outsider, 1), nil)
				sequence++
			}
			next := c.bump(old, false)
			deliverWrites := func() {
				t.Helper()
				c.expect(c.write(old, sequence, "late"), kerr.InvalidProducerEpoch)
				c.expect(c.stage(old, outsider, 9), kerr.InvalidProducerEpoch)
			}

			deliverWrites()
			c.expectNoneOpen()

			c.expect(c.write(next, 0, "kept"), nil)
			c.expect(c.stage(next, outsider, 5), nil)
			deliverWrites()
			c.expect(c.end(old, false), kerr.ProducerFenced)
			c.expect(c.end(old, true), kerr.ProducerFenced)
			c.expectOffset(-1)
			c.expect(c.write(next, 1, "kept too"), nil)
			c.bump(next, true)

			deliverWrites()
			c.expect(c.end(old, false), kerr.ProducerFenced)
			c.expectNoneOpen()
			c.expectCommitted("kept", "kept too")
			c.expectOffset(5)
		})
	}
}

// A detour takes a client's next request of one API out of its connection, which it then breaks.
type detour struct {
	key  kmsg.Key
	held atomic.Pointer[[]byte]
}

type detouredConn struct {
	net.Conn
	*detour
}

func (d *detour) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return detouredConn{conn, d}, err
}

func (c detouredConn) Write(frame []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(frame[4:])) == c.key && c.held.CompareAndSwap(nil, new(bytes.Clone(frame))) {
		return len(frame), c.Close()
	}
	return c.Conn.Write(frame)
}

// deliver returns once the broker has answered the request.
func (d *detour) deliver(t *testing.T, address string) {
	conn, err := net.Dial("tcp", address)
	testkit.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(*d.held.Load())
	testkit.Must(t, err)
	_, err = io.ReadFull(conn, make([]byte, 8))
	testkit.Must(t, err)
}

func TestFranzsNextTransactionOutlivesARequestThatWasHeldBack(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			c, d := start(t, 1), &detour{key: key}
			cl := c.client(kgo.TransactionalID(transactionalID), kgo.Dialer(d.dial), kgo.AlwaysRetryEOF())
			c.transact(cl, "aborted", kgo.TryAbort)
			testkit.Must(t, cl.BeginTransaction())
			c.produce(cl, "first half")
			d.deliver(t, c.Nodes[1].KafkaAddr())
			c.produce(cl, "second half")
			testkit.Must(t, cl.EndTransaction(c.Ctx, kgo.TryCommit))
			d.deliver(t, c.Nodes[1].KafkaAddr())
			c.expectNoneOpen()
			c.expectCommitted("first half", "second half")
		})
	}
}

func TestCodesOfTransactionsThatEachTakeAnEpoch(t *testing.T) {
	c := startBumping(t)
	c.expect(c.write(epoch{1, 0}, 0, "no id"), kerr.InvalidProducerIDMapping)
	c.expect(c.end(epoch{1, 0}, false), kerr.InvalidProducerIDMapping)
	e := c.init(noEpoch)
	c.expect(c.end(e, true), kerr.InvalidTxnState)
	c.expect(c.write(e, 1, "not the first"), kerr.OutOfOrderSequenceNumber)
	c.expect(c.write(e, 0, "one"), nil)
	next := c.bump(e, true)
	c.bump(e, true)
	c.expect(c.end(e, false), kerr.InvalidTxnState)
	c.expect(c.end(next, true), kerr.InvalidTxnState)
	if recovered := c.init(e); recovered != next {
		t.Errorf("a producer that missed the answer got %v, want %v", recovered, next)
	}

	c.expect(c.write(next, 1, "the sequence starts again"), kerr.OutOfOrderSequenceNumber)
	c.expect(c.write(next, 0, "two"), nil)
	c.bump(next, true)
	c.init(noEpoch)
	// The retry must not learn its successor's epoch.
	if got, code := c.tryEnd(next, true); got != noEpoch || code != kerr.ProducerFenced.Code {
		t.Errorf("a fenced producer's retry got %v, %v", got, kerr.ErrorForCode(code))
	}
	c.expectCommitted("one", "two")
}

func TestAProducerWhoseTransactionTimedOutAbortsAndGoesOn(t *testing.T) {
	c := startBumping(t)
	slow, _ := c.tryInit(noEpoch, 500)
	c.expect(c.stage(slow, outsider, 1), nil)
	c.Eventually("the transaction is over", func() bool {
		open, err := c.ListTransactions(c.Ctx)
		return err == nil && len(open) == 0
	})
	c.expect(c.write(slow, 0, "too slow"), kerr.InvalidProducerEpoch)
	c.expect(c.end(slow, true), kerr.InvalidTxnState)
	next := c.init(c.bump(slow, false)) // for a longer timeout
	c.expect(c.write(next, 0, "in time"), nil)
	c.bump(next, true)
	c.expectCommitted("in time")
	c.expectOffset(-1)
}

func TestAProducerChangesProtocolBetweenTransactions(t *testing.T) {
	c := start(t, 1)
	first, second := c.client(embedded.FirstTransactionProtocol()), c.client()
	e := c.init(noEpoch)
	for round := range int64(2) {
		c.kafka = first
		c.expect(c.write(e, 0, "not added"), kerr.TransactionAbortable)
		c.expect(c.add(e, 0), nil)
		c.expect(c.write(e, 0, "first"), nil)
		c.expect(c.addOffsets(e), nil)
		c.expect(c.stage(e, outsider, 10*round+1), nil)
		c.expect(c.end(e, true), nil)
		c.expectOffset(10*round + 1)

		c.kafka = second // in the same epoch, so the sequence carries on
		c.expect(c.write(e, 1, "second"), nil)
		c.expect(c.stage(e, outsider, 10*round+2), nil)
		e = c.bump(e, true)
		c.expectOffset(10*round + 2)
	}
	c.expectCommitted("first", "second", "first", "second")
}
