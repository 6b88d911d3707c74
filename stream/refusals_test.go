package stream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

func TestABadRecordStopsThePipelineUntilTheCodeCopes(t *testing.T) {
	r := newRig(t, 1)
	r.produce([]client.Record{{Topic: "in", Value: []byte("1")}, {Topic: "in", Value: []byte("one")}, {Topic: "in", Value: []byte("2")}})
	p := stream.New(stream.Config{Name: "p", StopAtEnd: true, Logger: testkit.Quiet})
	stream.From(p, stream.DecodeJSON[int], "in").To("out", stream.EncodeJSON)
	if err := r.run(p); err == nil || !strings.Contains(err.Error(), `step 1 (from in): decode topic "in" partition 0 offset 1: invalid character`) {
		t.Fatalf("got %v", err)
	}
	r.holds("out", "")

	p, in := begin(once)
	in.Filter(func(s string) bool { return len(s) == 1 }).To("out", encodeText)
	testkit.Must(r.T, r.run(p))
	r.holds("out", "1 2")
}

func TestTheStateLimitLosesNothing(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 b6 c6 d6")
	var d diary
	testkit.WantError(r.T, r.run(counter(stream.Config{StopAtEnd: true, MaxStateBytes: 197}, d.write)), stream.ErrStateTooLarge, "198 bytes in 3 entries")
	if len(d.all()) > 0 {
		t.Errorf("the sink got %v", d.all())
	}
	r.send(0, "a10")
	testkit.Must(r.T, r.run(counter(stream.Config{StopAtEnd: true, MaxStateBytes: 198})))
	r.holds("out", "a@0=1 b@5=1 c@5=1 d@5=1")

	p, in := begin(stream.Config{Name: "q", StopAtEnd: true})
	stream.Aggregate(in, "count", time.Second, letter, func(string, string) string { return strings.Repeat("x", 1<<20) }).To("out", stream.EncodeJSON)
	testkit.WantError(r.T, r.run(p), stream.ErrStateTooLarge, "for one")
}

func TestCodeThatDoesNotFitTheStateIsRefused(t *testing.T) {
	r := newRig(t, 1)
	type old struct{ N int }
	type renamed struct{ Count int }
	p, in := begin(once)
	stream.Map(stream.Aggregate(in, "count", 5*time.Second, letter, func(o old, _ string) old { return old{o.N + 1} }), windowText).To("out", encodeText)
	r.send(0, "a1")
	testkit.Must(r.T, r.run(p))
	r.send(0, "a2 a20")

	wider, in := begin(once)
	stream.Map(stream.Aggregate(in, "count", 10*time.Second, letter, count), windowText).To("out", encodeText)
	testkit.WantError(r.T, r.run(wider), stream.ErrChanged, "aggregate count 5s", "aggregate count 10s")
	retyped, in := begin(once)
	stream.Aggregate(in, "count", 5*time.Second, letter, func(o renamed, _ string) renamed { return o }).To("out", stream.EncodeJSON)
	testkit.WantError(r.T, r.run(retyped), stream.ErrChanged, `unknown field "N"`)

	testkit.Must(r.T, r.run(p))
	_, err := r.reset(stream.ResetConfig{})
	testkit.Must(r.T, err)
	testkit.Must(r.T, r.run(wider))
	r.holds("out", "a@0={2} a@0=2")
}

func TestASourceThatLosesPlannedRecordsIsAnError(t *testing.T) {
	t.Parallel()
	for want, lose := range map[string]func(*rig){
		"2 records are gone": func(r *rig) { r.Trim("in", 0, 2) },
		"created again": func(r *rig) {
			testkit.Must(r.T, r.DeleteTopic(r.Ctx, "in"))
			r.Create("in", 1)
			r.send(0, "a1 a2 a6")
		},
		"it had 3 records, and its offsets now hold 1": func(r *rig) {
			r.Alter("in", "cleanup.policy=compact", "max.compaction.lag.ms=1")
			r.Eventually("compaction", func() bool { return r.values("in") == "a6" })
		},
	} {
		t.Run(want, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				r := newRig(t, 1)
				r.send(0, "a1 a2 a6")
				testkit.WantError(r.T, r.run(counter(once, crash)), errCrash)
				lose(r)
				testkit.WantError(r.T, r.run(counter(once)), stream.ErrSourceGone, want)
				r.holds("out", "")
				_, err := r.reset(stream.ResetConfig{AcceptDataLoss: true})
				testkit.Must(r.T, err)
				testkit.Must(r.T, r.run(counter(once)))
			})
		})
	}
}

func TestARunningPipelineNoticesThatATopicWasDeleted(t *testing.T) {
	for topic, kind := range map[string]error{"in": stream.ErrSourceGone, "out": client.ErrUnknownTopic, "__pipeline.p": client.ErrUnknownTopic} {
		t.Run(topic, func(t *testing.T) {
			r := newRig(t, 1)
			r.send(0, "a1 a6")
			done := make(chan error, 1)
			go func() { done <- r.run(counter(stream.Config{})) }()
			r.comesToHold("out", "a@0=1")
			testkit.Must(r.T, r.DeleteTopic(r.Ctx, topic))
			if topic != "in" {
				r.send(0, "a11")
			}
			testkit.WantError(r.T, <-done, kind, topic)
		})
	}
}

func TestStateThatWasTrimmedIsNotTakenForEmpty(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1")
	testkit.Must(r.T, r.run(counter(once)))
	r.Trim("__pipeline.p", 1, 1)
	r.send(0, "a2 a6")
	testkit.WantError(r.T, r.run(counter(once)), client.ErrDamaged, "reset the pipeline")
	_, err := r.reset(stream.ResetConfig{})
	testkit.Must(r.T, err)
	testkit.Must(r.T, r.run(counter(once)))
	r.holds("out", "a@0=2")
}

func TestStepsThatChangePlacesDoNotTakeEachOthersState(t *testing.T) {
	r := newRig(t, 1)
	build := func(names ...string) *stream.Pipeline {
		p, in := begin(once)
		for _, name := range names {
			stream.Aggregate(in, name, time.Second, letter, count).To("out", stream.EncodeJSON)
		}
		return p
	}
	r.send(0, "a1")
	testkit.Must(r.T, r.run(build("least", "most")))
	testkit.WantError(r.T, r.run(build("most", "least")), stream.ErrChanged, "aggregate most 1s; aggregate least 1s")
}
