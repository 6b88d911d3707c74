package client_test

import (
	"context"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func (c *cluster) wantCommitted(want int64) {
	c.T.Helper()
	if got := c.describe().Partitions[0].Committed; got != want {
		c.T.Fatalf("the group stands at %d, want %d", got, want)
	}
}

func TestACommitNeverPassesTheFrontOfItsBatch(t *testing.T) {
	c := pipeline(t, "abc")
	g := c.join(client.GroupConfig{})
	head, rest := wantText(t, c.batches(g)(), "abc").Split(1)
	err := g.Commit(c.Ctx, rest)
	c.wantCommitted(-1)
	wantError(t, err, client.ErrUnfinished)
	testkit.Must(t, g.Commit(c.Ctx, rest, head))
	c.wantCommitted(3)
}

func TestNothingCommitsPastASkippedBatch(t *testing.T) {
	c := pipeline(t, "")
	g, tp := c.join(client.GroupConfig{}), c.transactional(client.TransactionConfig{})
	next := c.batches(g)
	var batches []client.Batch
	for _, letter := range []string{"a", "b", "c"} {
		c.Send(letters("in", 0, letter)...)
		batches = append(batches, wantText(t, next(), letter))
	}
	err := g.Commit(c.Ctx, batches[2], batches[0])
	c.wantCommitted(1)
	wantError(t, err, client.ErrUnfinished)
	wantError(t, tp.Transact(c.Ctx, c.forward(batches[2])), client.ErrAborted, client.ErrUnfinished)
	testkit.Must(t, g.Close(c.Ctx))
	if got := c.drain(c.join(client.GroupConfig{StopAtEnd: true})); got != "bc" {
		t.Errorf("the next member read %q", got)
	}
}

func TestMarkersAreNotCommittedPastAnUnfinishedBatch(t *testing.T) {
	c := pipeline(t, "ab")
	wantError(t, c.transactional(client.TransactionConfig{}).Transact(c.Ctx, c.write(letters("in", 0, "x"), errBoom)), client.ErrAborted)
	g := c.join(client.GroupConfig{StopAtEnd: true})
	for b, err := range g.Batches(c.Ctx) {
		testkit.Must(t, err)
		head, _ := b.Split(1)
		testkit.Must(t, g.Commit(c.Ctx, head))
	}
	testkit.Must(t, g.Close(c.Ctx))
	c.wantCommitted(1)
}

func TestABatchWhoseCommitFailedIsCoveredByTheNext(t *testing.T) {
	c := pipeline(t, "ab")
	g := c.join(client.GroupConfig{})
	head, rest := wantText(t, c.batches(g)(), "ab").Split(1)
	cancelled, cancel := context.WithCancel(c.Ctx)
	cancel()
	if g.Commit(cancelled, head) == nil {
		t.Fatal("a cancelled commit succeeded")
	}
	testkit.Must(t, g.Commit(c.Ctx, rest))
	c.wantCommitted(2)
}

func TestAFailedTransactionLeavesALoopThatCommitsByItself(t *testing.T) {
	c := pipeline(t, "ab")
	g := c.join(client.GroupConfig{})
	next := c.batches(g)
	head, _ := wantText(t, next(), "ab").Split(1)
	testkit.Must(t, g.Commit(c.Ctx, head))
	wantError(t, c.transactional(client.TransactionConfig{}).Transact(c.Ctx, c.write(nil, errBoom)), client.ErrAborted)
	c.Send(letters("in", 0, "c")...)
	wantText(t, next(), "c")
}
