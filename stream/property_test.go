package stream_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

var seedFlag = flag.Uint64("seed", 0, "repeat the property test's run with this seed")

// ledger is a set of sinks that keep the last value of each window, and crash at random.
type ledger struct {
	t      *testing.T
	random *rand.Rand
	rows   map[string]int
	seen   map[string]string
}

func rowName(sink, key string, start time.Time) string {
	return fmt.Sprintf("%s %s@%v", sink, key, start.Sub(noon).Seconds())
}

func (l *ledger) sink(name string) func(context.Context, stream.Batch[stream.Window[int]]) error {
	return func(_ context.Context, b stream.Batch[stream.Window[int]]) error {
		id := fmt.Sprint(name, b.ID)
		if first, again := l.seen[id]; again {
			if first != fmt.Sprint(b) {
				l.t.Errorf("batch %s was %s, and then %v", id, first, b)
			}
			return nil
		}
		l.seen[id] = fmt.Sprint(b)
		for _, w := range b.Withdrawn {
			delete(l.rows, rowName(name, w.Key, w.Start))
		}
		for _, w := range b.Values {
			l.rows[rowName(name, w.Key, w.Start)] = w.Value
		}
		if l.random.IntN(10) == 0 {
			return errCrash
		}
		return nil
	}
}

// As a count grows it passes and fails the filter in turn, and moves between keys. The digest shows the order of its values.
func kept(w stream.Window[int]) bool     { return w.Value%3 != 0 }
func parity(w stream.Window[int]) string { return fmt.Sprint(w.Value % 2) }
func digest(sum int, w stream.Window[int]) int {
	return (31*sum + 7*w.Value + int(w.Key[0])) % 1_000_003
}

// follow adds steps of every kind after a stream of counts.
func (l *ledger) follow(name string, counts stream.Stream[stream.Window[int]]) {
	some := counts.Filter(kept)
	some.Sink(l.sink(name + "-kept"))
	stream.Aggregate(some, "digest", 20*time.Second, parity, digest).Sink(l.sink(name + "-digest"))
	firsts := some.Distinct("first", 20*time.Second, parity)
	firsts.Sink(l.sink(name + "-first"))
	stream.Aggregate(firsts, "firsts", time.Minute, parity, digest).Sink(l.sink(name + "-firsts"))
}

// batchComputation works out the ledger from all the records at once.
func batchComputation(records []client.Record) map[string]int {
	unique := map[stream.WindowID]map[string]bool{}
	for _, r := range records {
		id := stream.WindowID{Key: string(r.Key), Start: r.EventTime.UTC().Truncate(5 * time.Second)}
		if unique[id] == nil {
			unique[id] = map[string]bool{}
		}
		unique[id][string(r.Value)] = true
	}
	ids := slices.SortedFunc(maps.Keys(unique), func(a, b stream.WindowID) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Key, b.Key))
	})
	rows := map[string]int{}
	for _, name := range []string{"here", "downstream"} {
		for _, id := range ids {
			w := stream.Window[int]{Key: id.Key, Value: len(unique[id])}
			if !kept(w) {
				continue
			}
			rows[rowName(name+"-kept", id.Key, id.Start)] = w.Value
			row := rowName(name+"-digest", parity(w), id.Start.Truncate(20*time.Second))
			if _, begun := rows[row]; !begun {
				rows[rowName(name+"-first", id.Key, id.Start)] = w.Value
				row := rowName(name+"-firsts", parity(w), id.Start.Truncate(time.Minute))
				rows[row] = digest(rows[row], w)
			}
			rows[row] = digest(rows[row], w)
		}
	}
	return rows
}

// Under a tight limit the same holds of the records that are not in the late topic.
func TestLastResultsEqualABatchComputation(t *testing.T) {
	for name, limit := range map[string]int64{"default": 0, "tight": 5000} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3)
			r.Create("counts", 2)
			seed := *seedFlag
			if seed == 0 {
				seed = rand.Uint64()
			}
			t.Log("seed", seed)
			random := rand.New(rand.NewPCG(seed, 0))
			l := &ledger{t, random, map[string]int{}, map[string]string{}}
			// The watermark waits for no partition, which makes the most records late.
			config := func(name string, last bool) stream.Config {
				return stream.Config{Name: name, StopAtEnd: true, CloseAtEnd: last, MaxBatchBytes: 4000 + random.IntN(20_000), IdleAfter: time.Nanosecond, Logger: testkit.Quiet}
			}
			upstream := func(last bool) *stream.Pipeline {
				cfg := config("p", last)
				cfg.MaxStateBytes = limit
				p, in := begin(cfg)
				counts := stream.Aggregate(in.Distinct("unique", 5*time.Second, strings.ToUpper), "count", 5*time.Second, letter, count)
				counts.To("counts", stream.EncodeJSON)
				l.follow("here", counts)
				return p
			}
			downstream := func(last bool) *stream.Pipeline {
				p := stream.New(config("down", last))
				l.follow("downstream", stream.From(p, stream.DecodeJSON[stream.Window[int]], "counts"))
				return p
			}

			const rounds, span = 4, 30
			for round := range rounds {
				var records []client.Record
				for second := round * span; second < (round+1)*span; second++ {
					for range 3 {
						behind := random.IntN(3) * random.IntN(2) * random.IntN(second/2+1)
						records = append(records, ticks(random.Int32N(3), fmt.Sprintf("%c%d", 'a'+random.IntN(3), second-behind))...)
					}
				}
				r.produce(records)
				for _, build := range []func(bool) *stream.Pipeline{upstream, downstream} {
					err := errCrash
					for errors.Is(err, errCrash) {
						err = r.run(build(round == rounds-1))
					}
					if limit == 0 || !errors.Is(err, stream.ErrLateRecords) {
						testkit.Must(r.T, err)
					}
				}
			}

			counted := r.Records("in")
			if limit > 0 {
				for _, late := range r.Records("__late.p") {
					origin := fmt.Sprintf("%s/%s", late.Headers[1].Value, late.Headers[2].Value)
					counted = slices.DeleteFunc(counted, func(r client.Record) bool { return fmt.Sprintf("%d/%d", r.Partition, r.Offset) == origin })
				}
			}
			if want := batchComputation(counted); !maps.Equal(l.rows, want) {
				t.Errorf("the last results are\n%v\nwant\n%v", l.rows, want)
			}
			if s := r.status(); !strings.Contains(r.values("counts"), "revision") || (s.Evicted > 0) != (limit > 0) {
				t.Errorf("no window was revised, or the limit did not decide on evictions: %+v", s)
			}
		})
	}
}
