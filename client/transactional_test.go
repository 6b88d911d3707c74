package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

var errBoom = errors.New("boom")

func TestTransactionsCommitOrAbortWholeAndAddPartitionsInOneCall(t *testing.T) {
	t.Parallel()
	c, w := startCluster(t, 1).another(0)
	c.Create("out", 2)
	both := func(text string) []client.Record {
		return slices.Concat(letters("out", 0, text), letters("out", 1, text))
	}
	tp := c.transactional(client.TransactionConfig{})
	testkit.Must(t, tp.Transact(c.Ctx, c.write(both("ab"), nil)))
	wantError(t, tp.Transact(c.Ctx, c.write(both("x"), errBoom)), client.ErrAborted, errBoom)
	var ended *client.Txn
	testkit.Must(t, tp.Transact(c.Ctx, func(tx *client.Txn) error {
		ended = tx
		return c.write(both("c"), nil)(tx)
	}))
	testkit.Must(t, tp.Transact(c.Ctx, func(*client.Txn) error {
		wantError(t, c.write(both("y"), nil)(ended), client.ErrTransactionEnded)
		return nil
	}))
	c.wantOut("aabbcc")
	if n := w.count("AddPartitions"); n != 2 {
		t.Errorf("%d calls of AddPartitions, want one for each transaction that followed a broad one", n)
	}
}

func TestAnAbortWithRecordsInFlightLeavesTheNextTransactionWhole(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "")
		tp := c.transactional(client.TransactionConfig{})
		for i := range 40 {
			value, result := "a", error(nil)
			if i%2 == 0 {
				value, result = "x", errBoom
			}
			err := tp.Transact(c.Ctx, func(tx *client.Txn) error {
				for _, r := range letters("out", 0, strings.Repeat(value, 300)) {
					if _, err := tx.Enqueue(c.Ctx, r); err != nil {
						return err
					}
				}
				return result
			})
			if !errors.Is(err, result) {
				t.Fatalf("transaction %d: %v", i, err)
			}
		}
		c.wantOut(strings.Repeat("a", 20*300))
	})
}

func TestAFailedWriteAbortsEvenIfItIsIgnored(t *testing.T) {
	c := pipeline(t, "")
	err := c.transactional(client.TransactionConfig{}).Transact(c.Ctx, func(tx *client.Txn) error {
		_ = c.write(letters("out", 0, "a"), nil)(tx)
		_, _ = tx.Enqueue(c.Ctx, client.Record{Topic: "out", Value: make([]byte, 2<<20)})
		return nil
	})
	wantError(t, err, client.ErrAborted, client.ErrTooLarge)
	c.wantOut("")
}

func TestAnAbortRewindsTheConsumerBeforeAnyOffsetsWereNamed(t *testing.T) {
	c := pipeline(t, "ab")
	tp, next := c.transactional(client.TransactionConfig{}), c.batches(c.join(client.GroupConfig{}))
	next()
	wantError(t, tp.Transact(c.Ctx, func(*client.Txn) error { return errBoom }), client.ErrAborted)
	b := wantText(t, next(), "ab")
	func() {
		defer func() {
			if recover() == nil {
				t.Error("the panic was swallowed")
			}
		}()
		_ = tp.Transact(c.Ctx, func(tx *client.Txn) error { panic(c.forward(b)(tx) == nil) })
	}()
	testkit.Must(t, tp.Transact(c.Ctx, c.forward(wantText(t, next(), "ab"))))
	c.wantOut("ab")
	c.awaitNoLag()
}

func TestATransactionTakesNoGapAndNoOverlap(t *testing.T) {
	c := pipeline(t, "ab")
	tp, next := c.transactional(client.TransactionConfig{}), c.batches(c.join(client.GroupConfig{}))
	a, b := wantText(t, next(), "ab").Split(1)
	wantError(t, tp.Transact(c.Ctx, c.forward(b)), client.ErrAborted)
	testkit.Must(t, tp.Transact(c.Ctx, c.forward(a)))
	wantError(t, tp.Transact(c.Ctx, c.forward(a)), client.ErrAborted)
	testkit.Must(t, tp.Transact(c.Ctx, c.forward(wantText(t, next(), "b"))))
	c.wantOut("ab")
}

func TestTwoProducersCannotBothCommitOneBatch(t *testing.T) {
	c := pipeline(t, "a")
	first, next := c.transactional(client.TransactionConfig{}), c.batches(c.join(client.GroupConfig{}))
	second, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "y"})
	testkit.Must(t, err)
	defer second.Close()
	a := next()
	testkit.Must(t, first.Transact(c.Ctx, func(tx *client.Txn) error {
		testkit.Must(t, c.forward(a)(tx))
		wantError(t, second.Transact(c.Ctx, c.forward(a)), client.ErrAborted)
		wantError(t, second.Transact(c.Ctx, c.forward(wantText(t, next(), "a"))), client.ErrAborted)
		return nil
	}))
	c.Send(letters("in", 0, "b")...)
	testkit.Must(t, second.Transact(c.Ctx, c.forward(wantText(t, next(), "b"))))
	c.wantOut("ab")
}

func TestAProducerGoesOnAfterATimeoutOrAnOperatorsAbort(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "")
		open := func() []client.TransactionStatus {
			list, err := c.ListTransactions(c.Ctx)
			testkit.Must(t, err)
			return list
		}
		for reason, timeout := range map[string]time.Duration{"timeout": 500 * time.Millisecond, "operator": 0} {
			tp := c.transactional(client.TransactionConfig{Timeout: timeout})
			for _, more := range []string{"", "y"} {
				err := tp.Transact(c.Ctx, func(tx *client.Txn) error {
					testkit.Must(t, c.write(letters("out", 0, "x"), nil)(tx))
					if timeout == 0 {
						list := open()
						if len(list) != 1 || list[0].State != client.TransactionOpen || !slices.Equal(list[0].Partitions, []client.TopicPartition{{Topic: "out"}}) {
							t.Fatalf("listed %+v", list)
						}
						testkit.Must(t, c.AbortTransaction(c.Ctx, list[0]))
					}
					c.Eventually("the abort", func() bool { return len(open()) == 0 })
					return c.write(letters("out", 0, more), nil)(tx)
				})
				wantError(t, err, client.ErrAborted)
				if !strings.Contains(err.Error(), reason) {
					t.Errorf("%q does not mention the %s", err, reason)
				}
			}
			testkit.Must(t, tp.Transact(c.Ctx, c.write(letters("out", 0, "a"), nil)))
		}
		c.wantOut("aa")
	})
}

func TestANewHolderFencesTheOldForGood(t *testing.T) {
	c := pipeline(t, "")
	old := c.transactional(client.TransactionConfig{})
	var successor *client.TransactionalProducer
	wantError(t, old.Transact(c.Ctx, func(tx *client.Txn) error {
		err := c.write(letters("out", 0, "x"), nil)(tx)
		successor = c.transactional(client.TransactionConfig{})
		return err
	}), client.ErrAborted, client.ErrFenced)
	wantError(t, old.Transact(c.Ctx, c.write(letters("out", 0, "y"), nil)), client.ErrAborted, client.ErrFenced)
	testkit.Must(t, successor.Transact(c.Ctx, c.write(letters("out", 0, "a"), nil)))

	c.transactional(client.TransactionConfig{})
	wantError(t, successor.Transact(c.Ctx, c.write(letters("out", 0, "z"), nil)), client.ErrAborted, client.ErrFenced)
	c.wantOut("a")
}

// whileAnswersAreLost commits "a", and calls meanwhile between the commit and the first answer that arrives.
func whileAnswersAreLost(c *cluster, meanwhile func()) error {
	lossy, w := c.another(0)
	tp := lossy.transactional(client.TransactionConfig{})
	w.set("EndTransaction", loseAnswer)
	result := make(chan error, 1)
	go func() { result <- tp.Transact(c.Ctx, c.write(letters("out", 0, "a"), nil)) }()
	c.Eventually("the commit", func() bool { return w.count("EndTransaction") > 0 })
	meanwhile()
	w.set("EndTransaction", loseNothing)
	return receive(c, result)
}

func TestALostAnswerToACommitIsResolvedByAskingAgain(t *testing.T) {
	c := pipeline(t, "")
	testkit.Must(t, whileAnswersAreLost(c, func() {}))
	c.wantOut("a")
}

func TestACommitWhoseOutcomeWasForgottenIsNotCalledAnAbort(t *testing.T) {
	c := pipeline(t, "")
	wantError(t, whileAnswersAreLost(c, func() {
		testkit.Must(t, c.transactional(client.TransactionConfig{}).Transact(c.Ctx, c.write(letters("out", 0, "b"), nil)))
	}), client.ErrOutcomeUnknown, client.ErrFenced)
	c.wantOut("ab")
}

func TestAfterAnUnknownOutcomeTheConsumerGoesOnFromWhatHappened(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		lose    loss
		aborted bool
		then    string
	}{
		"it committed":         {loseAnswer, false, "b"},
		"it commits later":     {loseRequest, false, "b"},
		"it is aborted, later": {loseRequest, true, "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				c, w := pipeline(t, "a").another(time.Second)
				tp, next := c.transactional(client.TransactionConfig{}), c.batches(c.join(client.GroupConfig{}))
				a := next()
				w.set("EndTransaction", tc.lose)
				wantError(t, tp.Transact(c.Ctx, c.forward(a)), client.ErrOutcomeUnknown)
				if tc.aborted {
					list, err := c.ListTransactions(c.Ctx)
					testkit.Must(t, err)
					testkit.Must(t, c.AbortTransaction(c.Ctx, list[0]))
				}
				c.Send(letters("in", 0, "b")...)
				w.set("EndTransaction", loseNothing)
				wantError(t, tp.Transact(c.Ctx, c.forward(a)), client.ErrAborted)
				testkit.Must(t, tp.Transact(c.Ctx, c.forward(wantText(t, next(), tc.then))))
				c.wantOut("ab")
			})
		})
	}
}

func TestAnUnknownOutcomeIsLearnedDespiteOtherMembersTransactions(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 1)
		c.Create("in", 2)
		c.Create("out", 1)
		lossy, w := c.another(time.Second)
		g, neighbour := lossy.join(client.GroupConfig{}), c.join(client.GroupConfig{})
		c.awaitShare(neighbour, 1)
		c.Send(slices.Concat(letters("in", 0, "a"), letters("in", 1, "a"))...)
		tp, next := lossy.transactional(client.TransactionConfig{}), c.batches(g)
		slow, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "y", Timeout: time.Hour})
		testkit.Must(t, err)
		defer slow.Close()
		testkit.Must(t, slow.Transact(c.Ctx, func(tx *client.Txn) error {
			testkit.Must(t, tx.CommitOffsets(c.Ctx, c.batches(neighbour)()))
			a := next()
			w.set("EndTransaction", loseAnswer)
			wantError(t, tp.Transact(c.Ctx, c.forward(a)), client.ErrOutcomeUnknown)
			c.Send(letters("in", a.Partition, "b")...)
			wantText(t, next(), "b")
			return nil
		}))
	})
}

func TestAReadFromAGroupsOffsetsWaitsForTheTransactionThatHoldsThem(t *testing.T) {
	c := pipeline(t, "ab")
	reader, w := c.another(0)
	a, _ := wantText(t, c.batches(c.join(client.GroupConfig{}))(), "ab").Split(1)
	read := make(chan string, 1)
	testkit.Must(t, c.transactional(client.TransactionConfig{}).Transact(c.Ctx, func(tx *client.Txn) error {
		testkit.Must(t, tx.CommitOffsets(c.Ctx, a))
		go func() {
			values, err := reader.read(client.ReadConfig{Topic: "in", Group: "g", StopAtEnd: true})
			if err != nil {
				values = err.Error()
			}
			read <- values
		}()
		c.Eventually("the read to ask for the offsets", func() bool { return w.count("FetchOffsets") > 0 })
		return nil
	}))
	if got := receive(c, read); got != "b" {
		t.Errorf("read %q", got)
	}
}

func TestACancelledTransactionIsAbortedAtOnce(t *testing.T) {
	c := pipeline(t, "")
	ctx, cancel := context.WithCancel(c.Ctx)
	wantError(t, c.transactional(client.TransactionConfig{}).Transact(ctx, func(tx *client.Txn) error {
		defer cancel()
		return c.write(letters("out", 0, "x"), nil)(tx)
	}), client.ErrAborted, context.Canceled)
	c.Send(letters("out", 0, "a")...)
	c.wantOut("a")
}

// BenchmarkTransactions compares plain idempotent writes of 1 KiB records with
// transactions that are committed every 100 ms.
func BenchmarkTransactions(b *testing.B) {
	record := client.Record{Topic: "out", Value: make([]byte, 1<<10)}
	start := func(b *testing.B) *cluster {
		c := startCluster(b, 3)
		c.Create("out", 6)
		b.SetBytes(int64(len(record.Value)))
		return c
	}
	b.Run("plain", func(b *testing.B) {
		c := start(b)
		p, err := c.NewProducer(client.ProducerConfig{})
		testkit.Must(b, err)
		b.ResetTimer()
		for range b.N {
			if _, err := p.Enqueue(c.Ctx, record); err != nil {
				b.Fatal(err)
			}
		}
		testkit.Must(b, p.Close(c.Ctx))
		b.StopTimer()
	})
	b.Run("every 100 ms", func(b *testing.B) {
		c := start(b)
		tp, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "x"})
		testkit.Must(b, err)
		b.ResetTimer()
		for left := b.N; left > 0; {
			testkit.Must(b, tp.Transact(c.Ctx, func(tx *client.Txn) (err error) {
				for began := time.Now(); err == nil && left > 0 && time.Since(began) < 100*time.Millisecond; left-- {
					_, err = tx.Enqueue(c.Ctx, record)
				}
				return err
			}))
		}
		b.StopTimer()
	})
}
