package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

func TestAnUnfinishedBatchRunsAgainExactlyAsPlanned(t *testing.T) {
	r := newRig(t, 2)
	r.send(0, "a1 c3 a6 a4 a12")
	r.send(1, "b2 d2 b7 b11")
	var d diary
	testkit.WantError(r.T, r.run(counter(stream.Config{StopAtEnd: true, DropLate: true}, d.write, crash)), errCrash, "/1: step 6 (sink)")
	r.holds("out", "")

	// None of this may show in the rerun.
	r.send(0, "a13 a30")
	_, err := r.AlterTopic(r.Ctx, client.TopicChange{Name: "in", Partitions: 3})
	testkit.Must(r.T, err)
	r.send(2, "e14 e30")
	r.send(1, "b30")
	testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, Lateness: 4 * time.Second, LateTopic: "late"}, d.write)))

	if got := d.all(); len(got) != 3 || !reflect.DeepEqual(got[0], got[1]) || got[2].ID.Compare(got[1].ID) <= 0 {
		t.Errorf("the sink got %v, want a batch twice and then another", got)
	}
	r.holds("out", "a@0=1 b@0=1 c@0=1 d@0=1 a@5=1 b@5=1 a@10=2 b@10=1 e@10=1")
	r.holds("late", "a4")
	if batches := r.status().Batches; len(batches) != 2 || !batches[0].Rerun || batches[1].Rerun || batches[0].Late != 1 {
		t.Errorf("the batches are %+v", batches)
	}
}

func TestCrashesAtRandomChangeNothing(t *testing.T) {
	r := newRig(t, 3)
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for partition := range int32(3) {
		var text strings.Builder
		for second := range 100 {
			fmt.Fprintf(&text, "%c%d ", 'a'+random.IntN(4), max(second-random.IntN(3)*random.IntN(5), 0))
		}
		r.send(partition, text.String()+"z200")
	}
	// The aggregate shows the order of its values.
	run := func(name string, batchBytes int, sink func(context.Context, stream.Batch[string]) error) error {
		p, in := begin(stream.Config{Name: name, StopAtEnd: true, MaxBatchBytes: batchBytes, Lateness: time.Second, LateTopic: name})
		joined := stream.Aggregate(in.Sample(0.9).Distinct("first", 5*time.Second, strings.ToUpper), "joined", 10*time.Second, letter, func(all, s string) string { return all + s })
		text := stream.Map(joined, windowText)
		text.To(name+"-out", encodeText)
		text.Sink(sink)
		return p.Run(r.Ctx, r.Client)
	}
	for _, topic := range []string{"calm", "calm-out", "stormy", "stormy-out"} {
		r.Create(topic, 1)
	}
	testkit.Must(r.T, run("calm", 0, new(diary).write))

	seen := map[stream.BatchID]string{}
	for err := errCrash; err != nil; {
		err = run("stormy", 2000+random.IntN(8000), func(_ context.Context, b stream.Batch[string]) error {
			first, again := seen[b.ID]
			seen[b.ID] = fmt.Sprint(b)
			if again && first != seen[b.ID] {
				t.Errorf("batch %v was %s, and then %s", b.ID, first, seen[b.ID])
			}
			if !again || random.IntN(4) == 0 {
				return errCrash
			}
			return nil
		})
		if !errors.Is(err, errCrash) {
			testkit.Must(r.T, err)
		}
	}
	if len(seen) < 5 || r.values("calm") == "" {
		t.Fatalf("only %d batches crashed, or no record was late", len(seen))
	}
	r.holds("stormy-out", r.values("calm-out"))
	r.holds("stormy", r.values("calm"))
}

func TestRangesMayEndInMarkersAndAbortedRecords(t *testing.T) {
	r := newRig(t, 1)
	producer, err := r.NewTransactionalProducer(r.Ctx, client.TransactionConfig{ID: "source"})
	testkit.Must(r.T, err)
	defer producer.Close()
	transact := func(text string, then func() error) error {
		return producer.Transact(r.Ctx, func(tx *client.Txn) error {
			for _, record := range ticks(0, text) {
				_, err := tx.Send(r.Ctx, record)
				testkit.Must(r.T, err)
			}
			return then()
		})
	}
	testkit.Must(r.T, transact("a1 a6", func() error { return nil }))
	testkit.WantError(r.T, transact("a2 a99", func() error { return errCrash }), errCrash)
	testkit.WantError(r.T, transact("a7", func() error {
		r.send(0, "a8 a11") // behind the open transaction
		testkit.WantError(r.T, r.run(counter(stream.Config{}, crash)), errCrash)
		stop := r.start(counter(stream.Config{}))
		r.comesToHold("out", "a@0=1")
		stop()
		return errCrash
	}), errCrash)
	testkit.Must(r.T, r.run(counter(once)))
	testkit.WantError(r.T, transact("a12", func() error { return errCrash }), errCrash)
	testkit.Must(r.T, r.run(counter(once)))

	r.holds("out", "a@0=1 a@5=2")
	if group, err := r.DescribeGroup(r.Ctx, "p"); err != nil || len(group.Partitions) != 1 || group.Partitions[0].Committed != 12 || group.Partitions[0].Lag != 0 {
		t.Errorf("the pipeline's group is %+v, %v", group, err)
	}
}

func TestStopAtEndWaitsForTheTransactionsThatWereOpen(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		producer, err := r.NewTransactionalProducer(r.Ctx, client.TransactionConfig{ID: "source"})
		testkit.Must(r.T, err)
		defer producer.Close()
		done := make(chan error, 1)
		testkit.Must(r.T, producer.Transact(r.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(r.Ctx, ticks(0, "a1")[0])
			r.send(0, "a2 a6")
			testkit.WantError(r.T, counter(once).Run(r.Ctx, r.connect(time.Second)), client.ErrOpenTransaction, `"source"`)
			go func() { done <- r.run(counter(once)) }()
			r.Eventually("a process", func() bool { return len(r.status().Processes) > 0 })
			return err
		}))
		testkit.Must(r.T, <-done)
		r.holds("out", "a@0=2")
	})
}

func TestAStandbyTakesOverAndAnIdlePipelineWritesNothing(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		var first, second diary
		r.send(0, "a1 a6")
		// Resting for longer than BatchTimeout is no stall.
		cfg := stream.Config{BatchTimeout: 2 * time.Second}
		stop := r.start(counter(cfg, first.write))
		r.comesToHold("out", "a@0=1")
		r.Eventually("the commit to reach every partition", func() bool {
			offsets, err := r.ListOffsets(r.Ctx, client.OffsetQuery{Topic: "__pipeline.p"})
			testkit.Must(r.T, err)
			return !slices.ContainsFunc(offsets, func(o client.PartitionOffsets) bool { return o.StableOffset < o.EndOffset })
		})
		written, idleSince := len(r.Records("__pipeline.p")), time.Now()
		r.start(counter(cfg, second.write))
		r.Eventually("a standby", func() bool {
			return len(r.status().Processes) == 2 && time.Since(idleSince) > cfg.BatchTimeout+time.Second/2
		})
		if now := len(r.Records("__pipeline.p")); now != written {
			t.Errorf("the idle pipeline and its standby wrote %d records", now-written)
		}

		r.send(0, "a7 a11")
		r.comesToHold("out", "a@0=1 a@5=2")
		stop()
		r.send(0, "a12 a16")
		r.comesToHold("out", "a@0=1 a@5=2 a@10=2")
		if len(first.all()) != 2 || len(second.all()) != 1 {
			t.Errorf("the first process got %v, and the second %v", first.all(), second.all())
		}
	})
}

func TestAStalledProcessIsReplacedAndCommitsNothing(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.send(0, "a1 a6")
		stalled, wake := make(chan context.Context, 1), make(chan struct{})
		release := sync.OnceFunc(func() { close(wake) })
		defer release()
		var d diary
		r.start(counter(stream.Config{BatchTimeout: time.Second}, d.write, func(ctx context.Context, _ stream.Batch[string]) error {
			stalled <- ctx
			<-wake
			return nil
		}))
		batchCtx := <-stalled
		r.start(counter(stream.Config{}, d.write))
		r.comesToHold("out", "a@0=1")
		<-batchCtx.Done()
		release()
		r.Eventually("the old process to stand by", func() bool { return len(r.status().Processes) == 2 })
		r.holds("out", "a@0=1")
		if got := d.all(); len(got) != 2 || !reflect.DeepEqual(got[0], got[1]) {
			t.Errorf("the sink got %v, want the same batch from both", got)
		}
	})
}

// The election is no guard here: the first process still believes that it is the only one.
func TestAProcessThatWasFencedCannotCommit(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.send(0, "a1 a6")
		var d diary
		testkit.Must(r.T, r.run(counter(once, d.write, func(ctx context.Context, _ stream.Batch[string]) error {
			if len(d.all()) > 1 {
				r.holds("out", "")
				return nil
			}
			successor, err := r.NewTransactionalProducer(ctx, client.TransactionConfig{ID: "__pipeline.p"})
			testkit.Must(r.T, err)
			successor.Close()
			return nil
		})))
		r.holds("out", "a@0=1")
		if len(d.all()) != 2 {
			t.Errorf("the sink got %v, want the batch again after the refused commit", d.all())
		}
	})
}

func TestAnOutageAtTheCheckpointIsRiddenOut(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.send(0, "a1 a6")
		hasty := r.connect(time.Second)
		var d diary
		down, done := make(chan struct{}), make(chan error, 1)
		go func() {
			done <- counter(stream.Config{StopAtEnd: true, SessionTimeout: time.Second}, d.write, func(ctx context.Context, _ stream.Batch[string]) error {
				if len(d.all()) > 1 {
					return nil
				}
				context.AfterFunc(ctx, func() { close(down) })
				return r.node.Close()
			}).Run(r.Ctx, hasty)
		}()
		<-down
		r.node.Restart()
		testkit.Must(r.T, <-done)
		r.holds("out", "a@0=1")
		if got := d.all(); len(got) < 2 || !reflect.DeepEqual(got[0], got[1]) {
			t.Errorf("the sink got %v, want the same batch again", got)
		}
	})
}

func TestNoTransactionIsOpenDuringASink(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a6")
	testkit.WantError(r.T, r.run(counter(once, func(ctx context.Context, _ stream.Batch[string]) error {
		all, err := r.ListTransactions(ctx)
		for _, txn := range all {
			if txn.State == client.TransactionOpen {
				t.Errorf("%+v is open", txn)
			}
		}
		return errors.Join(err, errCrash)
	})), errCrash)
}

func TestAProtectedOutputHoldsThePipelineBackForAsLongAsItTakes(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.send(0, "a1 b1 a6")
		testkit.Must(r.T, r.run(counter(once)))
		testkit.Must(r.T, r.CommitOffsets(r.Ctx, "slow", client.GroupOffset{Topic: "out"}))
		r.Alter("out", "protect.groups=slow", "protect.max.lag=1")
		r.send(0, "a11")
		var d diary
		hasty, done := r.connect(time.Second), make(chan error, 1)
		go func() { done <- counter(once, d.write).Run(r.Ctx, hasty) }()
		r.Eventually("the sink", func() bool { return len(d.all()) > 0 })
		markers := len(r.Records("__pipeline.p"))
		r.Eventually("a transaction that may take as long as a batch", func() bool {
			open, err := r.ListTransactions(r.Ctx)
			return err == nil && len(open) == 1 && open[0].Timeout == 5*time.Minute
		})
		select {
		case err := <-done:
			t.Fatalf("Run returned %v while the group was behind", err)
		case <-time.After(2500 * time.Millisecond): // two deliveries time out
		}
		r.holds("out", "a@0=1 b@0=1")
		if len(r.Records("__pipeline.p")) != markers {
			t.Error("the pipeline went on, or started again")
		}
		testkit.Must(r.T, r.CommitOffsets(r.Ctx, "slow", client.GroupOffset{Topic: "out", Offset: 3}))
		testkit.Must(r.T, <-done)
		r.holds("out", "a@0=1 b@0=1 a@5=1")
		if len(d.all()) != 1 {
			t.Errorf("the sink got %v, want one batch", d.all())
		}
	})
}

func TestStateAndCheckpointSurviveCompaction(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.send(0, strings.Repeat("a1 ", 30)+"b6 b7")
		testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, MaxBatchBytes: 1})))
		r.Alter("__pipeline.p", "min.compaction.lag.ms=0", "max.compaction.lag.ms=1")
		// The definition, checkpoint, plan and 20 batches; and two entries.
		r.Eventually("compaction", func() bool { return len(r.Records("__pipeline.p")) <= 25 })
		r.send(0, "b8 b10")
		testkit.Must(r.T, r.run(counter(once)))
		r.holds("out", "a@0=30 b@5=3")
		if batches := r.status().Batches; len(batches) != 20 || batches[0].ID.Number != 14 || batches[19].ID.Number != 33 {
			t.Errorf("the recent batches are %+v", batches)
		}
	})
}

func TestARestoredPipelineGoesOnUnderANewGeneration(t *testing.T) {
	r := newRig(t, 1)
	var d diary
	r.send(0, "a1 a6")
	testkit.Must(r.T, r.run(counter(once, d.write)))
	r.send(0, "a7 a11")
	testkit.WantError(r.T, r.run(counter(once, d.write, crash)), errCrash)

	url := "file://" + t.TempDir()
	then, err := backup.Run(r.Ctx, r.Client, backup.RunConfig{To: url})
	testkit.Must(r.T, err)
	// The original goes on, and the backup with it.
	r.send(0, "a12")
	testkit.Must(r.T, r.run(counter(once)))
	_, err = backup.Run(r.Ctx, r.Client, backup.RunConfig{To: url})
	testkit.Must(r.T, err)

	restored := emptyRig(t)
	_, err = backup.Restore(r.Ctx, restored.Client, backup.RestoreConfig{From: url, ToTime: then.Newest})
	testkit.Must(r.T, err)
	testkit.Must(restored.T, restored.run(counter(once, d.write)))
	restored.send(0, "a16")
	testkit.Must(restored.T, restored.run(counter(once, d.write)))

	restored.holds("out", "a@0=1 a@5=2 a@10=1")
	got := d.all()
	if len(got) != 4 || got[2].ID.Generation <= got[1].ID.Generation || got[2].ID.Number != 2 || got[3].ID.Generation != got[2].ID.Generation {
		t.Fatalf("the sink got %v, want one new generation from the second batch on", got)
	}
	if !got[1].Since.IsZero() || !got[2].Since.Equal(at(6)) {
		t.Errorf("the generations began at %v and %v, want the beginning and the restored watermark", got[1].Since, got[2].Since)
	}
}
