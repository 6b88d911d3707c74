package stream_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

// journal returns a logger, and what it has been told.
func journal() (*slog.Logger, *strings.Builder) {
	text := new(strings.Builder)
	return slog.New(slog.NewTextHandler(text, nil)), text
}

func (r *rig) mentions(text fmt.Stringer, parts ...string) {
	r.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text.String(), part) {
			r.T.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// feed sends each text to partition 0, and runs the pipelines after each.
func (r *rig) feed(texts []string, pipelines ...*stream.Pipeline) {
	r.T.Helper()
	for _, text := range texts {
		r.send(0, text)
		for _, p := range pipelines {
			testkit.Must(r.T, r.run(p))
		}
	}
}

func TestALateRecordRevisesItsWindowWhole(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(once)
	stream.Aggregate(in, "count", 5*time.Second, letter, count).To("out", stream.EncodeJSON)
	r.feed([]string{"a1 a2 z6", "a3 b3 a4", "a0"}, p)

	const window = `"start":"2025-01-01T12:00:00Z","end":"2025-01-01T12:00:05Z"`
	r.holds("out", `{"key":"a",`+window+`,"value":2} {"key":"a",`+window+`,"value":4,"revision":1} `+
		`{"key":"b",`+window+`,"value":1} {"key":"a",`+window+`,"value":5,"revision":2}`)
	last := r.Records("out")[3]
	if got, want := fmt.Sprintf("%s %s", last.Key, last.Headers), "a [{millpond.window p/count 1735732800000 a} {millpond.window.revision 2}]"; got != want {
		t.Errorf("the last revision has %s, want %s", got, want)
	}
	if s := r.status(); s.Late != 0 || s.StateEntries != 1 || s.ClosedEntries != 2 || s.LateTopic != "__late.p" {
		t.Errorf("the status is %+v", s)
	}
}

func TestDistinctPassesALateFirstAndNoLateDuplicate(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(once)
	in.Distinct("first", 10*time.Second, letter).To("out", encodeText)
	r.feed([]string{"a1 a31", "a2 b3 b4", "b5"}, p)
	r.holds("out", "a1 a31 b3")
}

func TestACompactedOutputKeepsTheLastRevisionOfEachWindow(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.Alter("out", "cleanup.policy=compact")
		r.feed([]string{"a1 a6 a11", "a2"}, counter(once))
		r.Alter("out", "max.compaction.lag.ms=1")
		r.comesToHold("out", "a@5=1 a@0=2")
	})
}

func TestARevisionThatAFilterDropsWithdrawsOnlyWhatHadPassed(t *testing.T) {
	r := newRig(t, 1)
	var d diary
	p, in := begin(once)
	lone := stream.Map(stream.Aggregate(in, "count", 5*time.Second, letter, count), func(w stream.Window[int]) (string, error) {
		if w.Value > 2 {
			return "", stream.ErrSkip
		}
		return windowText(w)
	}).Filter(func(s string) bool { return strings.HasSuffix(s, "=1") })
	lone.To("out", encodeText)
	lone.Sink(d.write)
	r.feed([]string{"a1 b1 b1 b1 z6", "a2 b2", "a3"}, p)

	records := r.Records("out")
	if len(records) != 2 || records[1].Value != nil || string(records[1].Key) != "a" || !strings.Contains(fmt.Sprintf("%s", records[1].Headers), stream.HeaderWithdrawn) {
		t.Errorf("the output is %+v, want a result and its tombstone", records)
	}
	if got := d.all(); len(got) != 2 || len(got[1].Values) != 0 || len(got[1].Withdrawn) != 1 || got[1].Withdrawn[0] != (stream.WindowID{Key: "a", Start: noon}) {
		t.Errorf("the sink got %v", got)
	}
	if skipped := r.status().Skipped; skipped != 3 {
		t.Errorf("%d values were skipped, want the two results of b and the last of a", skipped)
	}
}

func TestARevisionThatEncodeKeysOtherwiseTakesTheOldKeyBack(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(once)
	stream.Aggregate(in, "count", 5*time.Second, letter, count).To("out", func(w stream.Window[int]) (client.Record, error) {
		return client.Record{Key: fmt.Append(nil, w.Value), Value: []byte(w.Key)}, nil
	})
	r.feed([]string{"a1 z6", "a2"}, p)
	var got []string
	for _, record := range r.Records("out") {
		got = append(got, fmt.Sprintf("%s=%s", record.Key, record.Value))
	}
	if want := "[1=a 1= 2=a]"; fmt.Sprint(got) != want {
		t.Errorf("the output is %v, want %s", got, want)
	}
}

// totals adds up the counts in "out", in windows of 10 seconds, into "totals".
func totals(cfg stream.Config) *stream.Pipeline {
	type hidden struct{ n int } // a value need not survive JSON
	cfg.Name, cfg.Logger, cfg.StopAtEnd = "down", testkit.Quiet, true
	p := stream.New(cfg)
	counts := stream.From(p, func(r client.Record) (h hidden, err error) {
		_, text, _ := strings.Cut(string(r.Value), "=")
		_, err = fmt.Sscan(text, &h.n)
		return h, err
	}, "out")
	sums := stream.Aggregate(counts, "total", 10*time.Second, func(hidden) string { return "all" }, func(sum int, h hidden) int { return sum + h.n })
	stream.Map(sums, windowText).To("totals", encodeText)
	return p
}

func TestOutputThatWasComputedAgainReplacesTheOldDownstream(t *testing.T) {
	r := newRig(t, 1)
	r.Create("totals", 1)
	upstream := counter(stream.Config{StopAtEnd: true, DropLate: true})
	r.feed([]string{"a1 a6 a11 a2 a16"}, upstream, totals(once))
	_, err := r.reset(stream.ResetConfig{})
	testkit.Must(r.T, err)
	r.feed([]string{""}, counter(once), totals(once))
	r.holds("totals", "all@0=2 all@0=3")
}

func TestAPipelineThatDoesNotReviseFindsARevisionFromUpstreamLate(t *testing.T) {
	r := newRig(t, 1)
	r.Create("totals", 1)
	r.feed([]string{"a1 a6", "a2"}, counter(once), totals(stream.Config{LateTopic: "late"}))
	r.holds("late", "a@0=2")
	// Once it does revise, it still cannot take back what it has folded.
	r.feed([]string{"a3 a11 a16"}, counter(once), totals(stream.Config{LateTopic: "late", ReviseFor: time.Hour}))
	r.holds("late", "a@0=2 a@0=3")
	r.holds("totals", "all@0=2")
}

func TestWindowsThatWereForgottenGiveNoPartialRevision(t *testing.T) {
	r := newRig(t, 1)
	r.feed([]string{"a1 a2 a6"}, counter(stream.Config{StopAtEnd: true, DropLate: true}))
	r.send(0, "a3 a11")
	testkit.WantError(r.T, r.run(counter(once)), stream.ErrLateRecords, `1 in all, which are kept in topic "__late.p"`)
	r.feed([]string{"a7"}, counter(once))
	r.holds("out", "a@0=2 a@5=1 a@5=2")
	r.holds("__late.p", "a3")
}

func TestClosedWindowsGiveWayToTheLimitAndNothingIsSilent(t *testing.T) {
	r := newRig(t, 1)
	logger, log := journal()
	p := counter(stream.Config{StopAtEnd: true, MaxStateBytes: 3*66 + 20, Logger: logger})
	r.feed([]string{"a1 a6 a11 a16 a21"}, p)
	r.send(0, "a7 a12")
	testkit.WantError(r.T, r.run(p), stream.ErrLateRecords)
	r.holds("out", "a@0=1 a@5=1 a@10=1 a@15=1 a@10=2")
	r.holds("__late.p", "a7")
	r.mentions(log, `will be late" pipeline=p entries=2 final_before=2025-01-01T12:00:10Z`, "records=1 topic=__late.p", "stops with windows open")

	metrics := new(strings.Builder)
	r.Eventually("the metric", func() bool {
		metrics.Reset()
		metrics.WriteString(r.node.Metrics())
		return strings.Contains(metrics.String(), `millpond_pipeline_late_records_total{pipeline="p"} 1`+"\n")
	})
	r.mentions(metrics, `millpond_pipeline_evicted_entries_total{pipeline="p"} 2`+"\n", `millpond_pipeline_last_late_timestamp_seconds{pipeline="p"} `)
}

func TestAWindowIsFinalOnceReviseForHasPassed(t *testing.T) {
	r := newRig(t, 1)
	p := counter(stream.Config{StopAtEnd: true, ReviseFor: time.Millisecond, LateTopic: "late"})
	r.feed([]string{"a1 a6", "a7", "a2"}, p)
	r.holds("late", "a2")
	if s := r.status(); s.ClosedEntries != 0 || s.Evicted != 0 {
		t.Errorf("the status is %+v", s)
	}
}

func TestDroppingIsAChoice(t *testing.T) {
	r := newRig(t, 1)
	r.feed([]string{"a1 a6 a2"}, counter(stream.Config{StopAtEnd: true, DropLate: true}))
	r.holds("out", "a@0=1")
	_, err := r.DescribeTopic(r.Ctx, "__late.p")
	testkit.WantError(r.T, err, client.ErrUnknownTopic)
	if s := r.status(); s.Late != 1 || s.LateTopic != "" {
		t.Errorf("the status is %+v", s)
	}
}

func TestAReplayOfDaysCountsItsStragglers(t *testing.T) {
	r := newRig(t, 1)
	const day = 24 * 60 * 60
	r.feed([]string{fmt.Sprintf("a1 b%d b%d a2", 3*day, 6*day)}, counter(stream.Config{StopAtEnd: true, MaxBatchBytes: 1}))
	r.holds("out", "a@0=1 b@259200=1 a@0=2")
}

func TestANewRecordFromBeforeAResetsTimeIsSetAside(t *testing.T) {
	r := newRig(t, 1)
	r.feed([]string{"a1 a6 a2 a11"}, counter(once))
	_, err := r.reset(stream.ResetConfig{To: at(5)})
	testkit.Must(r.T, err)
	r.send(0, "a3")
	testkit.WantError(r.T, r.run(counter(once, func(_ context.Context, b stream.Batch[string]) error {
		if !b.Since.Equal(at(5)) {
			t.Errorf("the generation began at %v", b.Since)
		}
		return nil
	})), stream.ErrLateRecords)
	r.holds("out", "a@0=2 a@5=1 a@5=1")
	r.holds("__late.p", "a3")
}

func TestCloseAtEndGivesEveryWindowAndALaterRunRevisesThem(t *testing.T) {
	r := newRig(t, 1)
	logger, log := journal()
	p, in := begin(stream.Config{CloseAtEnd: true, Logger: logger})
	counts := stream.Aggregate(in, "count", 5*time.Second, letter, count)
	sums := stream.Aggregate(counts, "total", time.Minute, func(stream.Window[int]) string { return "all" }, func(n int, w stream.Window[int]) int { return n + w.Value })
	stream.Map(sums, windowText).To("out", encodeText)
	r.feed([]string{"a1 a2", "a3 b20"}, p)
	r.holds("out", "all@0=2 all@0=4")
	if strings.Contains(log.String(), "WARN") {
		t.Errorf("it warned:\n%s", log)
	}
}

// A window's records change partitions when its topic gains some, or when encode keys them by their values.
func TestARevisionIsNotUndoneByOlderRecordsFromAnotherPartition(t *testing.T) {
	r := newRig(t, 1)
	r.Create("totals", 1)
	_, err := r.AlterTopic(r.Ctx, client.TopicChange{Name: "out", Partitions: 2})
	testkit.Must(r.T, err)
	window := client.Header{Key: stream.HeaderWindow, Value: []byte("p/count 1735732800000 a")}
	for _, record := range []client.Record{
		{Partition: 1, Value: []byte("a@0=2"), Headers: []client.Header{window, {Key: stream.HeaderRevision, Value: []byte("1")}}},
		{Value: []byte("a@0=1"), Headers: []client.Header{window}},
		{Headers: []client.Header{window, {Key: stream.HeaderWithdrawn, Value: []byte("true")}}},
	} {
		record.Topic, record.EventTime = "out", at(4)
		r.produce([]client.Record{record})
		testkit.Must(r.T, r.run(totals(stream.Config{CloseAtEnd: true})))
	}
	r.holds("totals", "all@0=2")
}

func TestClosingALongWindowMakesNoShortOneFinal(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(stream.Config{CloseAtEnd: true, ReviseFor: time.Millisecond})
	counts := stream.Aggregate(in.Distinct("first", time.Second, letter), "count", time.Hour, letter, count)
	stream.Map(counts, windowText).To("out", encodeText)
	r.feed([]string{"a1", "a5", "a9"}, p)
	r.holds("out", "a@0=1 a@0=2 a@0=3")
}

func TestAWithdrawalReachesAResultThatARelayGaveAnotherTime(t *testing.T) {
	r := newRig(t, 1)
	r.Create("counts", 1)
	r.Create("totals", 1)
	upstream, in := begin(once)
	stream.Aggregate(in, "count", 5*time.Second, letter, count).To("counts", stream.EncodeJSON)
	relay := stream.New(stream.Config{Name: "relay", StopAtEnd: true, Logger: testkit.Quiet})
	stream.From(relay, stream.DecodeJSON[stream.Window[int]], "counts").
		Filter(func(w stream.Window[int]) bool { return w.Value < 3 }).
		To("out", func(w stream.Window[int]) (client.Record, error) {
			text, err := windowText(w)
			return client.Record{Value: []byte(text), EventTime: w.Start}, err
		})
	r.feed([]string{"a1 a2 b3 z6", "a4"}, upstream, relay, totals(stream.Config{CloseAtEnd: true}))
	r.holds("totals", "all@0=3 all@0=1")

	var d diary
	reader := stream.New(stream.Config{Name: "reader", StopAtEnd: true, Logger: testkit.Quiet})
	stream.From(reader, decodeText, "out").Sink(d.write)
	testkit.Must(r.T, r.run(reader))
	if got := d.all(); len(got) != 1 || fmt.Sprint(got[0].Values) != "[b@0=1]" || len(got[0].Withdrawn) != 1 {
		t.Errorf("the sink got %v", got)
	}
}

func TestARelaysTombstoneHasTheKeyThatEncodeGave(t *testing.T) {
	r := newRig(t, 1)
	r.Create("counts", 1)
	upstream, in := begin(once)
	stream.Aggregate(in, "count", 5*time.Second, letter, count).
		Filter(func(w stream.Window[int]) bool { return w.Key != "b" || w.Value < 2 }).
		To("counts", stream.EncodeJSON)
	relay := stream.New(stream.Config{Name: "relay", StopAtEnd: true, Logger: testkit.Quiet})
	stream.From(relay, stream.DecodeJSON[stream.Window[int]], "counts").
		Filter(func(w stream.Window[int]) bool { return w.Value < 3 }).
		To("out", func(w stream.Window[int]) (client.Record, error) {
			key := "own-" + w.Key
			if w.Key == "c" {
				key += fmt.Sprint(w.Value)
			}
			return client.Record{Key: []byte(key), Value: fmt.Append(nil, w.Value)}, nil
		})
	// The relay drops a revision of a, the upstream withdraws b, and c changes its key. Each run loads the state anew.
	r.feed([]string{"a1 b1 c1 z6", "a2", "a3", "b2", "c2"}, upstream, relay)
	var got []string
	for _, record := range r.Records("out") {
		got = append(got, fmt.Sprintf("%s=%s", record.Key, record.Value))
	}
	if want := "[own-a=1 own-b=1 own-c1=1 own-a=2 own-a= own-b= own-c1= own-c2=2]"; fmt.Sprint(got) != want {
		t.Errorf("the output is %v, want %s", got, want)
	}
}

func TestARelayForgetsKeysWhoseTimeIsFinal(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(stream.Config{StopAtEnd: true, DropLate: true})
	in.To("out", func(string) (client.Record, error) { return client.Record{Key: []byte("own")}, nil })
	for i, record := range ticks(0, "a1 a5 a9 a2") {
		record.Headers = []client.Header{{Key: stream.HeaderWindow, Value: fmt.Appendf(nil, "up/count %d a", i)}}
		r.produce([]client.Record{record})
		testkit.Must(r.T, r.run(p))
	}
	testkit.Must(r.T, r.run(p))
	if s := r.status(); s.StateEntries != 0 || s.ClosedEntries != 1 {
		t.Errorf("the status is %+v, want only the latest key", s)
	}
}
