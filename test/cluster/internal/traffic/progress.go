package traffic

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const progressPoll = 100 * time.Millisecond

// AwaitProgress records that a majority of every Raft group is healthy from now on, and waits until
// every partition, group and client has made progress. If one has not within [checker.ProgressLimit],
// it returns an error, and the checker reports [checker.NoProgress] with all that were stuck.
func (w *Workload) AwaitProgress(ctx context.Context) error {
	since := w.Recorder.Now()
	w.conductor.enter(urgent)
	defer w.Resume()
	unmet := func() (needs []checker.Need) {
		w.Recorder.With(func(h *history.History) { needs = checker.Unmet(h, since) })
		return needs
	}

	ctx, cancel := context.WithTimeout(ctx, checker.ProgressLimit)
	var watchers sync.WaitGroup
	// due has, for each group, a token while nothing but its commit may be missing.
	due := map[string]chan struct{}{}
	for _, g := range w.groups {
		a, wanted := w.newActor(ctx, "progress", w.patient), make(chan struct{}, 1)
		due[g.Name] = wanted
		watchers.Go(func() {
			for wait.For(ctx, wanted, checker.ProgressLimit) {
				a.fetchHedged(g.Name)
			}
		})
	}
	var outage history.Span
	w.Recorder.With(func(h *history.History) { outage = h.Outage })
	if since < outage.End {
		for _, p := range partitions {
			a := w.newActor(ctx, fmt.Sprint("prober of ", p), w.patient)
			watchers.Go(func() { a.probe(p) })
		}
	}
	var slowest checker.Stuck
	for needs := unmet(); len(needs) > 0 && wait.Sleep(ctx, progressPoll); needs = unmet() {
		slowest.Need = needs[0]
		for _, need := range needs {
			consumed := !slices.Contains(needs, checker.Need{Step: checker.Reading, Partition: need.Partition, Group: need.Group})
			if need.Step == checker.Committing && consumed {
				wait.Notify(due[need.Group])
			}
		}
	}
	cancel()
	watchers.Wait()

	w.mu.Lock()
	demand := history.Demand{Span: w.Recorder.Since(since), Slowest: strings.TrimPrefix(slowest.String(), "no "), LastErrors: maps.Clone(w.lastErrors)}
	w.mu.Unlock()
	w.Recorder.With(func(h *history.History) { h.Demands = append(h.Demands, demand) })
	if needs := unmet(); len(needs) > 0 {
		return fmt.Errorf("%v after a majority was healthy there was %v, and %d other needs were unmet", demand.End-since, checker.Stuck{Need: needs[0]}, len(needs)-1)
	}
	return nil
}

// fetchHedged is fetchProgress through the library, which finds a broker that answers.
func (a *actor) fetchHedged(group string) {
	start := a.Recorder.Now()
	offsets, err := a.client.FetchOffsets(a.ctx, group)
	a.note(err)
	a.Recorder.With(func(h *history.History) {
		for _, o := range offsets {
			p := history.Partition{Topic: o.Topic, Number: o.Partition}
			h.Progress = append(h.Progress, history.Progress{Span: a.Recorder.Since(start), Group: group, Partition: p, Offset: o.Offset})
		}
	})
}
