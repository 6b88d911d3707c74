package client_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// copier returns a handler that copies records to topic "out": in the batch's
// transaction if it has one, and otherwise directly. It calls after for each.
func (c *cluster) copier(after func(client.Record) error) client.Handler {
	p, err := c.NewProducer(client.ProducerConfig{})
	testkit.Must(c.T, err)
	return func(ctx context.Context, b client.Batch) error {
		send := p.Send
		if b.Txn() != nil {
			send = b.Txn().Send
		}
		for _, r := range b.Records {
			if _, err := send(ctx, client.Record{Topic: "out", Value: r.Value}); err != nil {
				return err
			}
			if err := after(r); err != nil {
				return err
			}
		}
		return nil
	}
}

func never(client.Record) error { return nil }

func TestTheGuaranteesDifferOnAFault(t *testing.T) {
	for _, tc := range []struct {
		guarantee     client.Guarantee
		before, after string // the output, if the fault comes before or after the write of 2
	}{
		{client.AtMostOnce, "13", "123"},
		{client.AtLeastOnce, "123", "1223"},
		{client.ExactlyOnce, "123", "123"},
	} {
		fail := func(client.Record) error { return errBoom }
		for when, want := range map[string]string{"before": tc.before, "after": tc.after} {
			t.Run(fmt.Sprint(tc.guarantee, when), func(t *testing.T) {
				c := pipeline(t, "")
				faulty := c.copier(fail)
				if when == "before" {
					faulty = func(context.Context, client.Batch) error { return errBoom }
				}
				for i, handler := range []client.Handler{c.copier(never), faulty, c.copier(never)} {
					c.Send(letters("in", 0, fmt.Sprint(i+1))...)
					g := c.join(client.GroupConfig{Guarantee: tc.guarantee, StopAtEnd: true})
					if err := g.Run(c.Ctx, handler); (i == 1) != errors.Is(err, errBoom) || (i != 1 && err != nil) {
						t.Fatalf("run %d: %v", i, err)
					}
					testkit.Must(t, g.Close(c.Ctx))
				}
				c.wantOut(want)
			})
		}
	}
}

func TestOnlyTheFailingRecordBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for _, guarantee := range []client.Guarantee{client.AtLeastOnce, client.ExactlyOnce} {
		t.Run(fmt.Sprint(guarantee), func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				c := pipeline(t, "abcd")
				c.Create("dead", 1)
				bad := client.Record{Topic: "in", Key: []byte("k"), Value: []byte("!"), Headers: []client.Header{{"own", []byte("h")}}}
				c.Send(slices.Concat([]client.Record{bad}, letters("in", 0, "e?f"))...)
				g := c.join(client.GroupConfig{Guarantee: guarantee, StopAtEnd: true, Retries: 2, RetryBackoff: time.Millisecond, DeadLetterTopic: "dead"})
				alone, flukes := 0, 3
				copyOut := c.copier(func(r client.Record) error {
					if string(r.Value) == "?" && flukes > 0 {
						flukes--
						return errors.New("a passing failure")
					} else if string(r.Value) == "!" {
						return errBoom
					}
					return nil
				})
				testkit.Must(t, g.Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
					if text(b) == "!" {
						alone++
					}
					return copyOut(ctx, b)
				}))
				if guarantee == client.ExactlyOnce {
					c.wantOut("?abcdef")
				}
				c.awaitNoLag()
				c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "!")
				for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "dead", StopAtEnd: true}) {
					testkit.Must(t, err)
					want := slices.Concat(bad.Headers, []client.Header{
						{client.HeaderOriginTopic, []byte("in")}, {client.HeaderOriginPartition, []byte("0")}, {client.HeaderOriginOffset, []byte("4")},
						{client.HeaderOriginGroup, []byte("g")}, {client.HeaderError, []byte("boom")}, {client.HeaderAttempts, []byte("3")},
					})
					if alone != 3 || string(r.Key) != "k" || !reflect.DeepEqual(r.Headers, want) {
						t.Errorf("after %d attempts, the dead letter has key %q and headers %q", alone, r.Key, r.Headers)
					}
				}
			})
		})
	}
}

func TestWithoutADeadLetterTopicRunStopsAtTheFailingRecord(t *testing.T) {
	c := pipeline(t, "ab!c")
	g := c.join(client.GroupConfig{Guarantee: client.ExactlyOnce, Retries: 1, RetryBackoff: time.Millisecond})
	err := g.Run(c.Ctx, c.copier(func(r client.Record) error {
		if r.Offset == 2 {
			return client.ErrNotOwner // a handler's error is its own, whatever it matches
		}
		return nil
	}))
	if !errors.Is(err, client.ErrNotOwner) || !strings.Contains(err.Error(), "offset 2 ") || c.describe().Partitions[0].Committed != 2 {
		t.Errorf("Run returned %v at %+v", err, c.describe())
	}
	c.wantOut("ab")
}

func TestARecordThatIsRetriedHoldsOnlyItsOwnPartition(t *testing.T) {
	for _, guarantee := range []client.Guarantee{client.AtLeastOnce, client.ExactlyOnce} {
		t.Run(fmt.Sprint(guarantee), func(t *testing.T) {
			c := pipeline(t, "a")
			c.Create("more", 1)
			g := c.join(client.GroupConfig{Topics: []string{"in", "more"}, Guarantee: guarantee, Retries: 1, RetryBackoff: time.Hour})
			var last client.Batch
			uncommitted := func(p client.GroupPartition) bool {
				return p.Topic == last.Topic && p.Committed <= last.Records[0].Offset
			}
			broken, failing := "", make(chan string, 1)
			// A topic begins to fail when it shares a round with a finished batch of the other.
			c.run(g, func(_ context.Context, b client.Batch) error {
				if broken == "" && b.Topic != last.Topic && slices.ContainsFunc(c.describe().Partitions, uncommitted) {
					broken = b.Topic
					failing <- last.Topic
				}
				if b.Topic == broken {
					return errBoom
				}
				last = b
				return nil
			})
			c.Eventually("a round has both topics", func() bool {
				c.Send(append(letters("in", 0, "b"), letters("more", 0, "b")...)...)
				return len(failing) > 0
			})
			c.awaitShare(c.join(client.GroupConfig{Topics: []string{receive(c, failing)}}), 1)
		})
	}
}

func TestAnAbortByTheClusterIsNotBlamedOnTheRecord(t *testing.T) {
	c := pipeline(t, "ab")
	c.Create("dead", 1)
	g := c.join(client.GroupConfig{Guarantee: client.ExactlyOnce, StopAtEnd: true, DeadLetterTopic: "dead"})
	aborts := 2
	testkit.Must(t, g.Run(c.Ctx, c.copier(func(client.Record) error {
		aborts--
		if aborts >= 0 {
			list, err := c.ListTransactions(c.Ctx)
			testkit.Must(t, err)
			testkit.Must(t, c.AbortTransaction(c.Ctx, list[0]))
		}
		return nil
	})))
	c.wantOut("ab")
	c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
}

func TestRunCommitsFinishedWorkWhenItIsCancelled(t *testing.T) {
	c := pipeline(t, "a")
	ctx, cancel := context.WithCancel(c.Ctx)
	wantError(t, c.join(client.GroupConfig{}).Run(ctx, func(_ context.Context, b client.Batch) error {
		_, err := b.Txn().Enqueue(ctx, client.Record{})
		wantError(t, err, client.ErrInvalid)
		cancel()
		return nil
	}), context.Canceled)
	if p := c.describe().Partitions[0]; p.Committed != 1 {
		t.Errorf("the group stands at %+v", p)
	}
}

func TestRunSaysSoWhenItsLastCommitFails(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c, w := pipeline(t, "a").another(0)
		ctx, cancel := context.WithCancel(c.Ctx)
		err := c.join(client.GroupConfig{}).Run(ctx, func(context.Context, client.Batch) error {
			w.set("CommitOffsets", loseRequest)
			cancel()
			return nil
		})
		if err == nil || errors.Is(err, context.Canceled) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestRunStopsCleanlyBetweenRetriesWhateverTheCause(t *testing.T) {
	c := pipeline(t, "a")
	ctx, cancel := context.WithCancelCause(c.Ctx)
	wantError(t, c.join(client.GroupConfig{Retries: 1, RetryBackoff: time.Hour}).Run(ctx, func(context.Context, client.Batch) error {
		time.AfterFunc(50*time.Millisecond, func() { cancel(errors.New("a signal")) })
		return errBoom
	}), context.Canceled)
}

// Not parallel: three brokers and its members' transactions are too much to share the cores under the race detector.
func TestExactlyOnceHoldsThroughRebalancesAndTheCoordinatorsEnd(t *testing.T) {
	c := startCluster(t, 3)
	c.Create("in", 6)
	c.Create("out", 3)
	p, err := c.NewProducer(client.ProducerConfig{})
	testkit.Must(t, err)
	var sent []string
	member := func() (leave func()) {
		g := c.join(client.GroupConfig{Guarantee: client.ExactlyOnce})
		stop := c.run(g, c.copier(never))
		return func() {
			stop()
			testkit.Must(t, g.Close(c.Ctx))
		}
	}
	leave := member()
	for round := range 8 {
		next := member()
		for range 100 {
			sent = append(sent, fmt.Sprintf("%04d,", len(sent)))
			value := []byte(sent[len(sent)-1])
			_, err := p.Enqueue(c.Ctx, client.Record{Topic: "in", Key: value, Value: value})
			testkit.Must(t, err)
		}
		testkit.Must(t, p.Flush(c.Ctx))
		if round == 4 {
			c.Nodes[c.describe().Coordinator].Stop()
		}
		leave()
		leave = next
	}
	c.awaitNoLag()
	leave()
	c.Eventually("the last markers", func() bool {
		list, err := c.ListTransactions(c.Ctx)
		return err == nil && len(list) == 0
	})
	c.wantOut(strings.Join(sent, ""))
}
