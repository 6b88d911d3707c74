package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// A copyLoop is a member and a producer that copy the fixture's topic in transactions.
type copyLoop struct {
	*fixture
	member   *client.Group
	producer *client.TransactionalProducer
}

func newCopyLoop(t *testing.T, config cluster.Config) copyLoop {
	t.Helper()
	f := newFixture(t, config, nil)
	f.addTopic(copies, 1)
	producer, err := f.client.NewTransactionalProducer(f.ctx, client.TransactionConfig{ID: "x"})
	testkit.Must(t, err)
	t.Cleanup(producer.Close)
	return copyLoop{f, f.joinGroup(client.GroupConfig{SessionTimeout: 10 * patience}), producer}
}

// copy copies a batch. It calls last when all that is left to do is the commit.
func (l copyLoop) copy(ctx context.Context, batch client.Batch, last func() error) error {
	return l.producer.Transact(ctx, func(tx *client.Txn) error {
		for _, r := range batch.Records {
			if _, err := tx.Send(ctx, client.Record{Topic: copies, Value: r.Value}); err != nil {
				return err
			}
		}
		if err := tx.CommitOffsets(ctx, batch); err != nil {
			return err
		}
		return last()
	})
}

// commitUnheard copies m1, and returns once it has committed with every reply to the producer lost.
func (l copyLoop) commitUnheard(ctx context.Context) (coordinator int, outcome <-chan error) {
	l.t.Helper()
	l.sendValues(topic, "m1")
	batch, ready, deaf, result := l.nextBatch(l.member), make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		result <- l.copy(ctx, batch, func() error {
			close(ready)
			select {
			case <-deaf:
			case <-ctx.Done():
			}
			return nil
		})
	}()
	select {
	case <-ready:
	case err := <-result:
		l.t.Fatal(err)
	}
	coordinator = int(l.wantBusy(pb.TransactionState_TRANSACTION_STATE_OPEN).GetCoordinator())
	for _, id := range l.IDs() {
		l.DropReplies(id)
	}
	close(deaf)
	eventually(l.t, "the commit", func() error {
		if seen := l.visible(copies, pb.Isolation_ISOLATION_COMMITTED); !slices.Equal(seen, []string{"m1"}) {
			return fmt.Errorf("a reader sees %q", seen)
		}
		return nil
	})
	return coordinator, result
}

// wantM2Next checks that the loop goes on after m1, and that each is copied once.
func (l copyLoop) wantM2Next() {
	l.t.Helper()
	l.sendValues(topic, "m2")
	testkit.Must(l.t, l.copy(l.ctx, l.nextBatch(l.member), func() error { return nil }))
	l.awaitNoTransactions()
	l.wantVisible(copies, "m1", "m2")
	l.wantCommitted(2)
}

func TestLostCommitReplyIsResolvedByTheCoordinatorsSuccessor(t *testing.T) {
	t.Parallel()
	l := newCopyLoop(t, cluster.Config{})
	coordinator, outcome := l.commitUnheard(l.ctx)
	l.Kill(coordinator)
	l.HealAll()
	testkit.Must(t, <-outcome)
	l.wantM2Next()
}

func TestUnresolvedCommitIsReportedAsUnknownAndNeverAsAnAbort(t *testing.T) {
	t.Parallel()
	l := newCopyLoop(t, loneBroker)
	ctx, giveUp := context.WithCancel(l.ctx)
	defer giveUp()
	_, outcome := l.commitUnheard(ctx)
	giveUp()
	if err := <-outcome; !errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrAborted) {
		t.Fatalf("a transaction that committed gave %v", err)
	}
	l.HealAll()
	l.wantM2Next()
}

// The coordinator keeps one outcome for an id, so the next holder's first transaction erases it.
func TestCommitWhoseOutcomeIsForgottenIsNotReportedAsAnAbort(t *testing.T) {
	t.Parallel()
	l := newCopyLoop(t, loneBroker)
	_, outcome := l.commitUnheard(l.ctx)
	l.wantEnd(l.initOverWire("x", 2, 0), false, false)
	l.HealAll()
	if err := <-outcome; !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, client.ErrFenced) || errors.Is(err, client.ErrAborted) {
		t.Fatalf("a transaction that committed gave %v", err)
	}
}

func TestOperatorsAbortIsReportedAndRewindsTheConsumer(t *testing.T) {
	t.Parallel()
	l := newCopyLoop(t, loneBroker)
	l.sendValues(topic, "m1")
	err := l.copy(l.ctx, l.nextBatch(l.member), func() error {
		open, err := l.client.ListTransactions(l.ctx)
		testkit.Must(t, err)
		testkit.Must(t, l.client.AbortTransaction(l.ctx, open[0]))
		return nil
	})
	if !errors.Is(err, client.ErrAborted) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("a transaction that was aborted gave %v", err)
	}
	testkit.Must(t, l.copy(l.ctx, l.nextBatch(l.member), func() error { return nil }))
	l.wantM2Next()
}
