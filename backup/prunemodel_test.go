package backup

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

var seedFactor = flag.Uint64("seeds", 1, "try this many times as many invented histories")

// A trial compares a backup that is pruned with one of the same history that never is.
type trial struct {
	*testing.T
	*rand.Rand
	history
	whole, pruned *memory
}

func forSeeds(t *testing.T, seeds uint64, rounds int, test func(*trial)) {
	t.Parallel()
	if testing.Short() {
		seeds = (seeds + 3) / 4
	}
	for seed := range seeds * *seedFactor {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(&trial{t, rand.New(rand.NewPCG(seed, 1)), invent(seed, rounds), newMemory(), newMemory()})
			})
		})
	}
}

// grow backs up some more rounds to both, in runs of any length.
func (t *trial) grow(rounds int) {
	for rounds > 0 {
		some := t.IntN(rounds + 1)
		for _, objects := range []*memory{t.whole, t.pruned} {
			_, err := t.backUp(t.Context(), objects, some)
			testkit.Must(t, err)
		}
		rounds -= some
	}
}

func (t *trial) view(objects *memory) view {
	v, err := withView(t.Context(), objects, func(v view) (view, error) { return v, nil })
	testkit.Must(t, err)
	return v
}

// someTime is now and then outside the backup's range.
func (t *trial) someTime() time.Time {
	return time.UnixMilli(998 + t.Int64N(t.view(t.whole).head.GetSettledMs()-990))
}

func (t *trial) wantImage(objects *memory, timeMs int64, topic string, kept bool) {
	t.Helper()
	got, err := imageOf(t.Context(), objects, timeMs, topic)
	testkit.Must(t, err)
	want, err := imageOf(t.Context(), t.whole, timeMs, topic)
	testkit.Must(t, err)
	if got != want && (kept || got != refused) {
		t.Fatalf("as of %d, with the topic %q, after {%v}:\n got %s\nwant %s", timeMs, topic, t.view(objects).prune, got, want)
	}
}

// wantSound checks a backup at every step'th time. From keptMs on it restores what it always did, and before that nothing else.
func (t *trial) wantSound(objects *memory, keptMs, step int64) VerifyResult {
	t.Helper()
	result, err := verify(t.Context(), objects, nil)
	testkit.Must(t, err)
	_, err = takeInventory(t.Context(), t.view(objects))
	testkit.Must(t, err)
	newestMs := result.Newest.UnixMilli()
	if t.view(objects).head.GetEntries() < t.view(t.whole).head.GetEntries() {
		newestMs -= maxLateMs // it is behind the other, which may have late batches that it lacks
	}
	for ms := 998 + t.Int64N(step); ms < newestMs; ms += step {
		t.wantImage(objects, ms, "", ms >= keptMs)
		t.wantImage(objects, ms, fmt.Sprint("topic", t.IntN(4)), ms >= keptMs)
	}
	for _, ms := range []int64{min(keptMs, newestMs), newestMs} {
		t.wantImage(objects, ms, "", ms >= keptMs)
	}
	return result
}

// wantTidy checks that a backup has nothing but what it counts.
func (t *trial) wantTidy(objects *memory, verified VerifyResult) {
	t.Helper()
	var size int64
	data := slices.Concat(objects.names(logPrefix), objects.names(archivePrefix))
	for _, name := range data {
		size += int64(len(objects.folder(name)[name]))
	}
	roots := slices.Concat(objects.names(runsPrefix), objects.names(prunesPrefix))
	if size != verified.Bytes || len(data)+len(roots) != int(verified.Objects) || len(objects.names(prunesPrefix)) != 1 {
		t.Fatalf("the backup counts %d bytes in %d objects, and has %d in %q and %q", verified.Bytes, verified.Objects, size, data, roots)
	}
}

func TestPrunesChangeNoLaterTimeAndNoneOfAHeldTopic(t *testing.T) {
	forSeeds(t, 8, 28, func(t *trial) {
		var keptMs int64
		// By id, the earliest time that no prune was entitled to take.
		topicKeptMs := map[string]int64{}
		for range 4 {
			t.grow(7)
			was, cfg := t.view(t.pruned), PruneConfig{Before: t.someTime(), DryRun: true}
			untouched := t.pruned.clone()
			plan, err := prune(t.Context(), t.pruned, cfg)
			if errors.Is(err, ErrNoBackup) && was.head.GetRestorableMs() == 0 {
				continue
			}
			testkit.Must(t, err)
			if !reflect.DeepEqual(untouched.names(prunesPrefix), t.pruned.names(prunesPrefix)) || len(untouched.names(logPrefix)) != len(t.pruned.names(logPrefix)) {
				t.Fatal("a dry run changed the backup")
			}
			cfg.DryRun = false
			done, err := prune(t.Context(), t.pruned, cfg)
			testkit.Must(t, err)
			if !reflect.DeepEqual(plan, done) {
				t.Fatalf("the plan was %+v, and the result is %+v", plan, done)
			}

			beforeMs := min(cfg.Before.UnixMilli(), was.head.GetRestorableMs())
			for _, topic := range was.head.GetCatalog().GetTopics() {
				id := topic.GetId()
				if _, known := topicKeptMs[id]; !known {
					topicKeptMs[id] = keptMs
				}
				if !slices.ContainsFunc(was.head.GetCatalog().GetHolds(), func(h *pb.Hold) bool { return h.GetTopicId() == id && h.GetReleasedMs() == 0 }) {
					topicKeptMs[id] = max(topicKeptMs[id], beforeMs)
				}
				for ms := max(topicKeptMs[id], topic.GetPartitionsMs()[0]); ms < max(keptMs, beforeMs); ms++ {
					t.wantImage(t.pruned, ms, topic.GetName(), true)
				}
			}
			keptMs = max(keptMs, beforeMs)
			t.wantTidy(t.pruned, t.wantSound(t.pruned, keptMs, 3))
			t.wantGone(done.Removed)
		}
	})
}

func (t *trial) wantGone(topics []DeletedTopic) {
	for _, name := range slices.Concat(t.pruned.names(logPrefix), t.pruned.names(archivePrefix)) {
		for _, topic := range topics {
			if bytes.Contains(t.pruned.folder(name)[name], []byte("a record of "+topic.ID)) {
				t.Fatalf("%s still has records of %+v", name, topic)
			}
		}
	}
}

func TestAPruneCanBeKilledAtEveryRequest(t *testing.T) {
	forSeeds(t, 2, 15, func(t *trial) {
		t.grow(7)
		first := t.someTime()
		if _, err := prune(t.Context(), t.pruned, PruneConfig{Before: first}); !errors.Is(err, ErrNoBackup) {
			testkit.Must(t, err)
		}
		t.grow(5)
		cfg := PruneConfig{Before: time.UnixMilli(max(first.UnixMilli(), t.view(t.whole).head.GetRestorableMs()-t.Int64N(10)))}
		keptMs, start := cfg.Before.UnixMilli(), t.pruned
		_, err := t.backUp(t.Context(), t.whole, 3)
		testkit.Must(t, err)
		for life, killed := int64(0), true; killed; life++ {
			objects := start.clone()
			ctx, p := objects.process(t.Context(), life)
			_, err := prune(ctx, p, cfg)
			if errors.Is(err, ErrNoBackup) {
				return
			}
			if killed = p.killed(); killed == (err == nil) {
				t.Fatalf("killed: %t, after %d requests, with the error %v", killed, life, err)
			}
			// A run goes on from what is left, a second prune dies too, and a third finishes the job.
			_, err = t.backUp(t.Context(), objects, 3)
			testkit.Must(t, err)
			t.wantSound(objects, keptMs, 25)
			ctx, p = objects.process(t.Context(), t.Int64N(2*life+1))
			_, _ = prune(ctx, p, cfg)
			_, err = prune(t.Context(), objects, cfg)
			testkit.Must(t, err)
			t.wantTidy(objects, t.wantSound(objects, keptMs, 25))
		}
	})
}

// Runs that take over from one another, prunes and readers all work at once. Any request can be
// slow enough for others to do much meanwhile, and any process can be killed.
func TestPrunesAreSafeBesideRunsReadersAndEachOther(t *testing.T) {
	forSeeds(t, 20, 40, func(t *trial) {
		_, err := t.backUp(t.Context(), t.whole, len(t.history))
		testkit.Must(t, err)
		for newestMs := int64(0); newestMs == 0; {
			newestMs, err = t.backUp(t.Context(), t.pruned, 5)
			testkit.Must(t, err)
		}
		var mu sync.Mutex
		var all sync.WaitGroup
		start := func(mortal bool, work func(context.Context, *process) error) {
			life, startsIn, random := int64(math.MaxInt64), time.Duration(t.IntN(1500))*time.Millisecond, rand.New(rand.NewPCG(t.Uint64(), 0))
			if mortal && t.IntN(3) == 0 {
				life = t.Int64N(80)
			}
			all.Go(func() {
				time.Sleep(startsIn)
				ctx, p := t.pruned.process(t.Context(), life)
				p.delay = func(name string) {
					mu.Lock()
					pause := time.Duration(1 + random.IntN(2e6))
					if (strings.HasPrefix(name, runsPrefix) || strings.HasPrefix(name, prunesPrefix)) && random.IntN(25) == 0 {
						pause *= 300
					}
					mu.Unlock()
					time.Sleep(pause)
				}
				err := work(ctx, p)
				if err != nil && !p.killed() && !errors.Is(err, ErrTakenOver) && !errors.Is(err, client.ErrHeld) && !errors.Is(err, client.ErrUnavailable) {
					t.Error(err)
				}
			})
		}
		for range 4 {
			start(true, func(ctx context.Context, p *process) error {
				_, err := t.backUp(ctx, p, len(t.history))
				return err
			})
			start(true, func(ctx context.Context, p *process) error {
				// The present is the time that is hardest on a run that is just taking over.
				_, err := prune(ctx, p, PruneConfig{Before: time.Now()})
				return err
			})
			start(false, func(ctx context.Context, p *process) error {
				_, err := verify(ctx, p, nil)
				return err
			})
		}
		all.Wait()
		// Each prune was entitled to all but what was then the newest time.
		keptMs := t.view(t.pruned).prune.GetHorizonMs()
		t.wantSound(t.pruned, keptMs, 20)
		_, err = t.backUp(t.Context(), t.pruned, len(t.history))
		testkit.Must(t, err)
		if got := t.wantSound(t.pruned, keptMs, 20); got.Newest.UnixMilli() != t.view(t.whole).head.GetRestorableMs() {
			t.Fatalf("the backup ends at %v", got.Newest)
		}
	})
}

// A second run reads the head, and is held up at one request while the first stores more and a prune replaces that.
func TestARunThatTakesOverLateNeverLeavesWhatWasPruned(t *testing.T) {
	forSeeds(t, 2, 14, func(t *trial) {
		_, err := t.backUp(t.Context(), t.whole, len(t.history))
		testkit.Must(t, err)
		for heldAt, reached := 1, true; reached; heldAt++ {
			objects := newMemory()
			// The first run has checked that it is the latest, and its last head is on the way.
			firstCtx, first := objects.process(t.Context(), math.MaxInt64)
			var heads int
			first.delay = func(name string) {
				if rootName.MatchString(name) && !strings.HasSuffix(name, claimSuffix) {
					heads++
					if heads == 2*10+1 {
						time.Sleep(2 * time.Second)
					}
				}
			}
			var all sync.WaitGroup
			all.Go(func() { _, _ = t.backUp(firstCtx, first, 10) })
			time.Sleep(time.Second)
			ctx, second := objects.process(t.Context(), math.MaxInt64)
			var delays int
			second.delay = func(string) {
				delays++
				if delays == heldAt {
					time.Sleep(3 * time.Second)
				}
			}
			all.Go(func() {
				if _, err := t.backUp(ctx, second, 0); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(2 * time.Second)
			result, err := prune(t.Context(), objects, PruneConfig{Before: time.Now()})
			testkit.Must(t, err)
			all.Wait()
			reached = delays >= heldAt
			_, err = t.backUp(t.Context(), objects, len(t.history))
			testkit.Must(t, err)
			t.wantSound(objects, result.Oldest.UnixMilli(), 20)
		}
	})
}

func TestAHoldThatIsPlacedDuringAPruneStopsIt(t *testing.T) {
	forSeeds(t, 1, 10, func(t *trial) {
		t.grow(10)
		ctx, p := t.pruned.process(t.Context(), math.MaxInt64)
		var once sync.Once
		p.delay = func(name string) {
			if strings.HasPrefix(name, archivePrefix) && entryPath.MatchString(name) {
				once.Do(func() {
					head := t.view(t.pruned).head
					head.Catalog.Holds = append(head.Catalog.Holds, &pb.Hold{Name: "late", TopicId: "some"})
					testkit.Must(t, putFrame(t.Context(), t.pruned, runsPrefix+head.GetRun(), head))
				})
			}
		}
		_, err := prune(ctx, p, PruneConfig{Before: time.Now()})
		testkit.WantError(t, err, client.ErrHeld, `"late"`)
		testkit.WantEqual(t, "the archive", t.pruned.names(archivePrefix))
		t.wantSound(t.pruned, 0, 5)
	})
}

func TestTheLossOfAnyObjectIsNoticedByName(t *testing.T) {
	forSeeds(t, 2, 24, func(t *trial) {
		t.grow(12)
		_, err := prune(t.Context(), t.pruned, PruneConfig{Before: time.Now()})
		testkit.Must(t, err)
		t.grow(12)
		// So 0.1.0 would have left it.
		untallied := t.whole.clone()
		head := t.view(untallied).head
		head.Tally = nil
		testkit.Must(t, putFrame(t.Context(), untallied, runsPrefix+head.GetRun(), head))
		for _, intact := range []*memory{t.whole, t.pruned, untallied} {
			for _, name := range slices.Concat(intact.names(logPrefix), intact.names(archivePrefix), intact.names(prunesPrefix)) {
				objects := intact.clone()
				testkit.Must(t, objects.Delete(t.Context(), name))
				_, err := withView(t.Context(), objects, func(v view) (inventory, error) { return takeInventory(t.Context(), v) })
				testkit.WantError(t, err, ErrDamaged, name+" of memory is missing")
				_, err = verify(t.Context(), objects, nil)
				testkit.WantError(t, err, ErrDamaged, name+" of memory is missing")
			}
		}
	})
}

func TestAStatusReadsFewEntries(t *testing.T) {
	forSeeds(t, 1, 200, func(t *trial) {
		_, err := t.backUp(t.Context(), t.whole, len(t.history))
		testkit.Must(t, err)
		ctx, p := t.whole.process(t.Context(), math.MaxInt64)
		p.delay = func(name string) {
			if entryPath.MatchString(name) {
				t.Errorf("it read %s", name)
			}
		}
		_, err = withView(ctx, p, func(v view) (inventory, error) { return takeInventory(ctx, v) })
		testkit.Must(t, err)
	})
}

func TestAHeadThatClaimsEndlessEntriesIsGivenUpOn(t *testing.T) {
	t.Parallel()
	objects, run := newMemory(), idAfter("")
	head := &statepb.BackupHead{Run: run, Entries: 1 << 60}
	found, err := takeInventory(t.Context(), view{objects: objects, head: head})
	testkit.WantError(t, err, ErrDamaged, "000000000000.entry")
	if len(found.listed) != maxListed {
		t.Errorf("%d problems are listed", len(found.listed))
	}
}
