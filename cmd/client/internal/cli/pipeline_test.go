package cli

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/stream"
)

// countInto runs a pipeline that counts a topic's records in windows of 5 s, and calls during in each batch with output.
func (s *shell) countInto(name, from, to string, during func()) {
	s.t.Helper()
	c, err := client.New(client.Config{Brokers: []string{s.address}, Dial: virtual.Dialer(s.t)})
	testkit.Must(s.t, err)
	defer c.Close()
	p := stream.New(stream.Config{Name: name, StopAtEnd: true, Logger: testkit.Quiet})
	values := stream.From(p, func(r client.Record) (string, error) { return string(r.Value), nil }, from)
	counts := stream.Aggregate(values, "ticks", 5*time.Second, func(string) string { return "all" }, func(n int, _ string) int { return n + 1 })
	counts.To(to, stream.EncodeJSON)
	counts.Sink(func(context.Context, stream.Batch[stream.Window[int]]) error {
		during()
		return nil
	})
	testkit.Must(s.t, p.Run(s.t.Context(), c))
}

func newPipelineShell(t *testing.T) *shell {
	s := newShell(t)
	for _, topic := range []string{"ticks", "counts", "totals"} {
		s.run("topic create " + topic).succeeds()
	}
	var lines strings.Builder
	for _, second := range []int{1, 2, 4, 6, 9, 10, 5, 13, 15, 16} {
		fmt.Fprintf(&lines, `{"value":"tick","event_time":"2025-01-01T10:00:%02dZ"}`+"\n", second)
	}
	s.pipe(lines.String(), "produce ticks --input json").succeeds()
	return s
}

func TestPipelineListAndDescribeShowLineageAndBatches(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newPipelineShell(t)
		s.run("pipeline list --json").prints("[]\n")
		s.run("pipeline describe count").exits(ExitFailure, `there is no pipeline "count"`, "client pipeline list")
		s.countInto("count", "ticks", "counts", func() {
			s.run("pipeline describe count").reports("State: running in", "/1 10 - - 2025-01-01T10:00:16.000Z not yet")
			s.run("pipeline reset count --to earliest --yes").exits(ExitFailure, "it is running in")
		})
		s.countInto("total", "counts", "totals", func() {})

		s.run("pipeline list").reports("count stopped 1 2025-01-01T10:00:16.000Z 0 ticks counts", "total stopped 1")
		s.run("pipeline describe count").reports(
			"Lag: 0 offsets", "Closed windows: 3 keys", "Late: 0 records, copied to __late.count", "Skipped: 0 values", "this ticks -> count -> counts downstream counts -> total -> totals",
			"1 from ticks 2 aggregate ticks 5s 3 to counts 4 sink", "/1 10 0 6 2025-01-01T10:00:16.000Z",
		)
		described := decoded[struct {
			Upstream []struct{ Name string }
			Batches  []struct {
				Records int
				Ranges  []offsetRange
			}
		}](s.run("pipeline describe total --json"))
		if got, want := fmt.Sprint(described), "{[{count}] [{3 [{counts 0 0 4}]}]}"; got != want {
			t.Errorf("described %s, want %s", got, want)
		}

		s.run("topic create __pipeline.junk -p 2").succeeds()
		s.pipe("text\n", "produce __pipeline.junk -p 0").succeeds()
		s.run("pipeline list").exits(ExitSuccess, `cannot read pipeline "junk"`).reports("count stopped", "junk unreadable")
	})
}

func TestPipelineResetAsksAndRecomputesALostTopic(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newPipelineShell(t)
		s.countInto("count", "ticks", "counts", func() {})
		s.countInto("total", "counts", "totals", func() {})
		original := s.run("consume counts -e").succeeds()

		s.run("pipeline reset count").exits(ExitMisuse, "--to is missing")
		s.run("pipeline reset count --to latest").exits(ExitMisuse, "or write earliest")
		s.run("pipeline reset count --to earliest --dry-run").reports(
			`This would reset pipeline "count", to read 10 records again and skip 0 records, without the 1 key`,
			`Topic "counts" keeps 3 records`, "any other record counts again", "are not reset with it: total",
		)
		s.run("pipeline reset total --to earliest --dry-run").reports("to read 3 records again") // of four offsets
		s.run("pipeline reset count --to earliest").exits(ExitFailure, "--yes")
		s.answer("n\n", "pipeline reset count --to earliest").exits(ExitFailure)
		s.run("pipeline list").reports("count stopped 1")

		s.run("topic delete counts --yes").succeeds()
		s.answer("y\n", "pipeline reset count --to earliest").reports(`Reset pipeline "count"`, `Topic "counts" does not exist`, "under generation")
		s.run("topic create counts").succeeds()
		s.countInto("count", "ticks", "counts", func() {})
		s.run("consume counts -e").prints(original)
		s.run("pipeline reset total --to earliest --yes").succeeds()

		s.run("topic trim ticks --before 3 --yes").succeeds()
		s.run("pipeline reset count --to earliest --yes").exits(ExitFailure, `topic "ticks" partition 0 has lost offsets 0 to 2`, "--accept-data-loss")
		s.run("pipeline reset count --yes --to", "2025-01-02 10:00:00").exits(ExitFailure, "have not closed", "Choose an earlier time")
		done := decoded[rewoundPipeline](s.run("pipeline reset count --yes --json --to", "2025-01-01 10:00:10"))
		if done.Repeated != 5 || done.DryRun || done.Generation == 0 {
			t.Errorf("the reset to a time reports %+v", done)
		}
		s.run("pipeline reset count --to earliest --accept-data-loss --yes").reports("Warning: topic \"ticks\" partition 0 has lost", "ticks 0 5 3")
	})
}
