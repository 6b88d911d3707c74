package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

const (
	retryPause = 50 * time.Millisecond
	// Virtual time is free, and an attempt is not.
	simulatedRetryPause = 250 * time.Millisecond
	attemptTimeout      = 2 * time.Second
)

var actions = map[Kind]func(*turn) error{
	Kill: (*turn).kill, Term: (*turn).term, Pause: (*turn).pause, PowerOne: (*turn).powerOne, PowerAll: (*turn).powerAll,

	Isolate: (*turn).isolate, Cut: (*turn).cut, CutOneWay: (*turn).cutOneWay, CutCalls: (*turn).cutCalls,
	CutClients: (*turn).cutClients, DropReplies: (*turn).dropReplies, Skew: (*turn).skew,

	FlipSegment: flipIn(cluster.Segment), FlipSidecar: flipIn(cluster.Sidecar), FlipBase: flipIn(cluster.Base),
	FlipMetadata: flipIn(cluster.MetadataDB), FlipVotes: flipIn(cluster.VotesDB),
	FlipJournal: damageJournal((*turn).flipJournal), WreckJournal: damageJournal((*turn).wreckJournal),
	Wipe: (*turn).wipe, FailWrites: (*turn).failWrites, FailSyncs: (*turn).failSyncs, FillDisk: (*turn).fillDisk,

	Shrink: (*turn).shrink, Grow: (*turn).grow, ReplaceDead: (*turn).replaceDead,
	Rebalance: (*turn).rebalance, Widen: (*turn).widen, ReplaceLive: (*turn).replaceLive, Reassign: (*turn).reassign,

	PowerAtStart: (*turn).powerAtStart, Readdress: (*turn).readdress, SwapAddresses: (*turn).swapAddresses, SwapDirs: (*turn).swapDirs,
	Lag: (*turn).lag, SlowDisk: (*turn).slowDisk, RollBack: (*turn).rollBack, Unmount: (*turn).unmount, RunCopy: (*turn).runCopy,
	BreakForGood: (*turn).breakForGood, BeginMoves: (*turn).beginMoves,

	StoreDown: (*turn).breakStore, StoreFull: (*turn).breakStore, StoreStalled: (*turn).breakStore,
	StoreSlow: (*turn).breakStore, StoreLossy: (*turn).breakStore, StoreLate: (*turn).breakStore, StoreOutage: (*turn).beginOutage,
}

// An Event is a step that was taken.
type Event struct {
	Kind Kind
	// Victims are brokers, or [cluster.Clients].
	Victims    []int
	Start, End time.Time
}

// Describe lists the kinds and the victims of events, in one line.
func Describe(events []Event) string {
	var did []string
	for _, e := range events {
		did = append(did, fmt.Sprint(e.Kind, e.Victims))
	}
	return strings.Join(did, " ")
}

// Run inflicts a schedule on a cluster that has the given topics. It returns once
// every step is undone, or with an error once one cannot be, as when ctx ends
// before a damaged broker is repaired.
func Run(ctx context.Context, c Cluster, s Schedule, topics []string) ([]Event, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{Cluster: c, ctx: ctx, schedule: s, topics: topics, began: time.Now(), busy: make([]wait.Lock, 1+s.Brokers+s.Spares)}
	r.sim, _ = c.(*sim.Cluster)
	var lanes sync.WaitGroup
	for _, lane := range s.Lanes {
		lanes.Go(func() {
			if err := r.follow(lane); err != nil {
				fail(err)
			}
		})
	}
	wait.Sleep(ctx, s.Length)
	lanes.Wait()
	slices.SortFunc(r.events, func(a, b Event) int { return a.Start.Compare(b.Start) })
	return r.events, r.failure
}

type run struct {
	Cluster
	// sim is the cluster if it is simulated, as some kinds of fault need it to be.
	sim      *sim.Cluster
	ctx      context.Context
	schedule Schedule
	topics   []string
	began    time.Time
	// busy has a lock for each broker, held by the step that stops and starts its process.
	busy []wait.Lock
	// network is held by the step that cuts links, until it has healed them.
	network wait.Lock

	mu      sync.Mutex
	events  []Event
	failure error // the first
}

func (r *run) follow(lane []Step) error {
	for _, step := range lane {
		if !wait.Sleep(r.ctx, step.At-time.Since(r.began)) || time.Since(r.began) > r.schedule.Length {
			break
		}
		t, start := &turn{run: r, step: step, random: rand.New(rand.NewPCG(step.Seed, 0))}, time.Now()
		err := actions[step.Kind](t)
		r.mu.Lock()
		if len(t.victims) > 0 {
			r.events = append(r.events, Event{t.step.Kind, t.victims, start, time.Now()})
		}
		if err != nil && r.failure == nil {
			r.failure = fmt.Errorf("%s of %v: %w", step.Kind, t.victims, err)
		}
		r.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// A turn is a step being taken. One that names no victim did nothing.
type turn struct {
	*run
	step    Step
	random  *rand.Rand
	victims []int
}

// victim picks a member of the cluster.
func (t *turn) victim(except ...int) int {
	t.victims = append(t.victims, pick(t.random, t.IDs(except...)))
	return t.victims[len(t.victims)-1]
}

// linger lets the harm last.
func (t *turn) linger() { wait.Sleep(t.ctx, t.step.For) }

// holdAll keeps every other step from stopping or starting any broker, until release.
func (t *turn) holdAll() (release func()) {
	for id := range t.busy {
		t.busy[id].Lock()
	}
	return func() {
		for id := range t.busy {
			t.busy[id].Unlock()
		}
	}
}

// holding runs action while no other step stops or starts the broker, unless it has left the cluster.
func (t *turn) holding(id int, action func() error) error {
	t.busy[id].Lock()
	defer t.busy[id].Unlock()
	if !slices.Contains(t.IDs(), id) {
		return nil
	}
	return action()
}

// retry calls attempt until it succeeds. Other lanes may keep it from that for a while.
func (t *turn) retry(what string, attempt func(context.Context) error) error {
	pause := retryPause
	if t.sim != nil {
		pause = simulatedRetryPause
	}
	return testkit.Await(t.ctx, what, pause, func() error {
		ctx, cancel := context.WithTimeout(t.ctx, attemptTimeout)
		defer cancel()
		return attempt(ctx)
	})
}

// awaitHealth returns once every member, none being down or paused, finds the cluster healthy.
func (t *turn) awaitHealth() error {
	return t.retry("a healthy cluster", func(ctx context.Context) error { return t.CheckHealth(ctx, t.IDs()...) })
}
