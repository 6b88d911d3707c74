package stream_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

func TestWhatIsLateDoesNotDependOnTheSizeOfBatches(t *testing.T) {
	for _, batchBytes := range []int{0, 1, 1000} {
		t.Run(fmt.Sprint(batchBytes), func(t *testing.T) {
			r := newRig(t, 1)
			r.send(0, "a1 a2 a4 a6 a9 a10 a5 a13 a15 a16")
			testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, LateTopic: "late", MaxBatchBytes: batchBytes})))
			r.holds("out", "a@0=3 a@5=2 a@10=2")
			r.holds("late", "a5")
			if late := r.Records("late")[0]; !late.EventTime.Equal(noon.Add(5*time.Second)) || !strings.Contains(fmt.Sprintf("%s", late.Headers), "{millpond.origin.offset 6}") {
				t.Errorf("the late record is %+v", late)
			}
			if first := r.Records("out")[0]; string(first.Key) != "a" || !first.EventTime.Equal(noon.Add(4999*time.Millisecond)) {
				t.Errorf("the first result is %+v", first)
			}
			if s, want := r.status(), map[int]int64{0: 1, 1: 10, 1000: 3}[batchBytes]; s.Late != 1 || s.StateEntries != 1 || s.Checkpoint.Number != want {
				t.Errorf("the status is %+v, want %d batches", s, want)
			}
		})
	}
}

func TestLatenessKeepsWindowsOpen(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a7 a2 a8 a3 a12")
	testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, LateTopic: "late", Lateness: 3 * time.Second})))
	r.holds("out", "a@0=2")
	r.holds("late", "a3")
}

func TestTheSlowestPartitionHoldsWindowsOpenUntilItIsIdle(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 3) // the third is never written to
		r.send(0, "a1 a20 a3")
		r.send(1, "b2")
		testkit.Must(r.T, r.run(counter(once)))
		r.holds("out", "")

		r.start(counter(stream.Config{IdleAfter: 50 * time.Millisecond, LateTopic: "late"}))
		r.comesToHold("out", "a@0=2 b@0=1")
		if last := r.status().Batches[1]; last.Records != 0 || !last.Watermark.Equal(noon.Add(20*time.Second)) {
			t.Errorf("the windows were closed by %+v, want a batch of no records", last)
		}
		r.send(1, "b4")
		r.comesToHold("late", "b4")
	})
}

func TestABacklogIsReadInEventTimeOrderSoStateStaysSmall(t *testing.T) {
	r := newRig(t, 2)
	var dense, sparse, want strings.Builder
	for second := range 1000 {
		fmt.Fprintf(&dense, "a%d a%[1]d a%[1]d ", second)
		if second%5 == 0 {
			fmt.Fprintf(&sparse, "b%d ", second)
		}
		if second%5 == 0 && second < 995 {
			fmt.Fprintf(&want, "a@%d=15 b@%[1]d=1 ", second)
		}
	}
	r.send(0, dense.String())
	r.send(1, sparse.String())
	testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, MaxBatchBytes: 100 << 10, MaxStateBytes: 400})))
	r.holds("out", strings.TrimSpace(want.String()))
}

func TestAFullStateWaitsForASilentPartitionRatherThanOverflow(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 2)
		r.send(1, "b0")
		r.send(0, "a0 a5 a10 a15 a20 a25 a30 a35 a40")
		r.start(counter(stream.Config{MaxBatchBytes: 1, MaxStateBytes: 400}))
		r.Eventually("the state to pass half of its limit", func() bool { return r.status().StateBytes > 200 })
		r.send(1, "b40")
		r.comesToHold("out", "a@0=1 b@0=1 a@5=1 a@10=1 a@15=1 a@20=1 a@25=1 a@30=1 a@35=1")
	})
}

func TestDistinctRemembersKeysAcrossRunsAndForgetsClosedWindows(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(stream.Config{StopAtEnd: true, LateTopic: "late"})
	in.Filter(func(s string) bool { return s[0] != 'x' }).Distinct("first", 10*time.Second, letter).To("out", encodeText)
	r.send(0, "a1 b2 x2 a3")
	testkit.Must(r.T, r.run(p))
	r.send(0, "b4 c5 a11 d6 a12")
	testkit.Must(r.T, r.run(p))
	r.holds("out", "a1 b2 c5 a11")
	r.holds("late", "d6")
	if s := r.status(); s.StateEntries != 1 {
		t.Errorf("%d entries of state are left, want only that of a11", s.StateEntries)
	}
}

func TestWindowsOfWindowsLoseNothing(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(stream.Config{StopAtEnd: true, MaxBatchBytes: 1})
	perKey := stream.Aggregate(in, "count", 5*time.Second, letter, count)
	totals := stream.Aggregate(perKey, "total", 10*time.Second, func(stream.Window[int]) string { return "all" }, func(n int, w stream.Window[int]) int { return n + w.Value })
	stream.Map(totals, windowText).To("out", encodeText)
	r.send(0, "a1 b2 a7 b9 a12 a31")
	testkit.Must(r.T, r.run(p))
	r.holds("out", "all@0=4 all@10=1")
}

func TestASampleIsFairAndTheSameInEveryRun(t *testing.T) {
	r := newRig(t, 1)
	var text strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&text, "a%d ", i)
	}
	r.send(0, text.String())
	for topic, batchBytes := range map[string]int{"out": 0, "late": 200 << 10} {
		p, in := begin(stream.Config{Name: topic, StopAtEnd: true, MaxBatchBytes: batchBytes})
		in.Sample(0.5).Sample(1).Sample(0.5).To(topic, encodeText)
		in.Sample(0).To(topic, encodeText)
		testkit.Must(r.T, r.run(p))
	}
	r.holds("late", r.values("out"))
	if n := len(r.Records("out")); n < 900 || n > 1100 {
		t.Errorf("half of half of 4000 came to %d", n)
	}
}

func TestOnlyStateThatChangedIsWritten(t *testing.T) {
	r := newRig(t, 1)
	written := func() (n int) {
		for _, record := range r.Records("__pipeline.p") {
			n += int(record.Partition)
		}
		return n
	}
	r.send(0, "a1 b2 a6 b6 c6") // the first window comes and goes within the batch
	cfg := stream.Config{StopAtEnd: true, DropLate: true}
	testkit.Must(r.T, r.run(counter(cfg)))
	before := written()
	r.send(0, "b7 b8")
	testkit.Must(r.T, r.run(counter(cfg)))
	if after := written(); before != 3 || after != 4 {
		t.Errorf("the batches wrote %d and %d entries, want 3 and 1", before, after-before)
	}
}

func TestAMistakeInThePipelineIsRefusedAndLeavesNothingBehind(t *testing.T) {
	r := newRig(t, 1)
	type hidden struct{ n int }
	type stamped struct {
		time.Time
		N int
	}
	for want, build := range map[string]func(in stream.Stream[string]){
		"no output":           func(stream.Stream[string]) {},
		"come round for ever": func(in stream.Stream[string]) { in.To("in", encodeText) },
		"own records":         func(in stream.Stream[string]) { in.To("__pipeline.q", encodeText) },
		"needs a function":    func(in stream.Stream[string]) { in.Sink(nil) },
		"from 0 to 1":         func(in stream.Stream[string]) { in.Sample(10).Sink(crash) },
		"milliseconds, not 5": func(in stream.Stream[string]) { in.Distinct("first", 5, letter).Sink(crash) },
		"a step's name":       func(in stream.Stream[string]) { in.Distinct("", time.Second, letter) },
		"two steps have":      func(in stream.Stream[string]) { in.Distinct("d", time.Second, letter).Distinct("d", time.Hour, letter) },
		"beside the embedded Time": func(in stream.Stream[string]) {
			stream.Aggregate(in, "count", time.Second, letter, func(s stamped, _ string) stamped { return s })
		},
		"would lose field n": func(in stream.Stream[string]) {
			stream.Aggregate(in, "count", time.Second, letter, func(h []hidden, _ string) []hidden { return append(h, hidden{n: 1}) })
		},
	} {
		p, in := begin(once)
		build(in)
		testkit.WantError(r.T, r.run(p), client.ErrInvalid, want)
	}
	testkit.WantError(r.T, r.run(counter(stream.Config{Name: "a/b"})), client.ErrInvalid, "name")
	testkit.WantError(r.T, r.run(counter(stream.Config{Lateness: -1})), client.ErrInvalid, "negative")
	testkit.WantError(r.T, r.run(counter(stream.Config{LateTopic: "late", DropLate: true})), client.ErrInvalid, "cannot go with LateTopic")
	testkit.WantError(r.T, r.run(counter(stream.Config{LateTopic: "lat"})), client.ErrUnknownTopic, `"lat" does not exist`)
	if topics, err := r.ListTopics(r.Ctx); err != nil || len(topics) != 3 {
		t.Errorf("the topics are %v, %v", topics, err)
	}

	r.send(0, "a1")
	testkit.Must(r.T, r.CommitOffsets(r.Ctx, "p", client.GroupOffset{Topic: "in", Offset: 1}))
	testkit.WantError(r.T, r.run(counter(once)), client.ErrInvalid, `group "p" has members or progress already`)
}

func TestSkippedValuesAreCounted(t *testing.T) {
	r := newRig(t, 1)
	r.produce([]client.Record{{Topic: "in", Value: []byte("1")}, {Topic: "in", Key: []byte("gone")}, {Topic: "in", Value: []byte("0")}, {Topic: "in", Value: []byte("2")}})
	p := stream.New(stream.Config{Name: "p", StopAtEnd: true, Logger: testkit.Quiet})
	stream.Map(stream.From(p, stream.DecodeJSON[int], "in"), func(n int) (int, error) {
		if n == 0 {
			return 0, fmt.Errorf("zero: %w", stream.ErrSkip)
		}
		return 6 / n, nil
	}).To("out", stream.EncodeJSON)
	testkit.Must(r.T, r.run(p))
	r.holds("out", "6 3")
	if skipped := r.status().Skipped; skipped != 2 {
		t.Errorf("%d values were skipped, want 2", skipped)
	}
}

func TestARecordFarAheadOpensNoWindowEvenInARerun(t *testing.T) {
	r := newRig(t, 1)
	records := ticks(0, "a1 b2 a6")
	records[1].EventTime = time.Now().Add(2 * time.Hour)
	r.produce(records)
	testkit.WantError(r.T, r.run(counter(once, crash)), errCrash)
	testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, LateTopic: "late", MaxAhead: 3 * time.Hour})))
	r.holds("late", "b2")
	if s := r.status(); s.StateEntries != 1 || s.Late != 1 {
		t.Errorf("the status is %+v, want one entry and one late record", s)
	}
}

func TestAFinalWindowStaysGoneWithoutItsTombstone(t *testing.T) {
	r := newRig(t, 1)
	once := stream.Config{StopAtEnd: true, DropLate: true}
	r.send(0, "a1")
	testkit.Must(r.T, r.run(counter(once)))
	records := r.Records("__pipeline.p")
	entry := records[slices.IndexFunc(records, func(r client.Record) bool { return r.Partition == 1 })]
	r.send(0, "a6")
	testkit.Must(r.T, r.run(counter(once)))
	r.produce(slices.Repeat([]client.Record{entry}, 2000)) // enough for the load to show progress
	r.send(0, "a11")
	testkit.Must(r.T, r.run(counter(once)))
	r.holds("out", "a@0=1 a@5=1")
}
