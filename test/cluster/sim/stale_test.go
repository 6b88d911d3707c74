package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/tools/offline"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

func TestARolledBackBrokerDoesNotVoteIfAnyoneCanTell(t *testing.T) {
	for name, tc := range map[string]struct {
		part    func(*ledger) string
		stopped bool
	}{
		"a snapshot of the running broker": {func(*ledger) string { return "" }, false},
		"a snapshot of the stopped broker": {func(*ledger) string { return "" }, true},
		"only the votes":                   {func(*ledger) string { return "votes.db" }, false},
		"only the partition":               {func(l *ledger) string { return l.folder }, true},
	} {
		t.Run(name, func(t *testing.T) {
			withLedger(t, func(l *ledger) {
				time.Sleep(stampsSpread)
				if tc.stopped {
					l.stop(l.b)
				}
				rollBack := l.snapshot(tc.part(l))
				var early []string
				if tc.stopped {
					l.start(l.b)
				} else {
					early = l.write("early", 1)
				}
				time.Sleep(stampsSpread)
				testkit.Must(l.t, l.PowerCut(l.c))
				late := l.write("late", 100)
				time.Sleep(stampsSpread)
				l.Kill(l.a)
				rollBack()
				// Alone, it writes more stamps than the snapshot lacks.
				for range 10 {
					l.start(l.b)
					time.Sleep(stampsSpread)
				}
				l.start(l.b, l.c)
				l.expectNoLeader()
				if l.Trace().Count(l.b, rolledBack)+l.Trace().Count(l.b, "cut short") == 0 {
					l.t.Error("the rollback was not logged")
				}
				l.start(l.a)
				l.expectWhole(early, late)
			})
		})
	}
}

func TestARolledBackMetadataLogDoesNotVote(t *testing.T) {
	withLedger(t, func(l *ledger) {
		rollBack := l.snapshot("metadata.db")
		l.Kill(l.c)
		l.client.Alter("ledger", "retention.ms=12345678")
		time.Sleep(stampsSpread)
		l.Kill(l.a)
		rollBack()
		l.start(l.b, l.c)
		time.Sleep(15 * time.Second)
		l.start(l.a)
		l.expectWhole()
	})
}

func TestAStartingBrokerAsksASlowPeerBeforeItVotes(t *testing.T) {
	withLedger(t, func(l *ledger) {
		time.Sleep(stampsSpread)
		rollBack := l.snapshot("")
		l.Kill(l.c)
		values := l.write("late", 100)
		time.Sleep(stampsSpread)
		rollBack()
		l.Lag(l.a, 200*time.Millisecond)
		l.start(l.b, l.c)
		time.Sleep(stampsSpread)
		l.HealAll()
		l.expectWhole(values)
	})
}

func TestALogThatWasCutShortDoesNotVote(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.Kill(l.c)
		values := l.write("late", 100)
		time.Sleep(stampsSpread)
		l.cutLog(12)
		l.Kill(l.a)
		l.start(l.b, l.c)
		l.expectNoLeader()
		if l.Trace().Count(l.b, "cut short") != 1 {
			l.t.Error("the cut was not logged once")
		}
		l.start(l.a)
		l.expectWhole(values)
	})
}

// Each loses 100 acknowledged records, which only a still has, and returns how to bring a back.
var undetectedLosses = map[string]func(l *ledger) (lost []string, bringBack func()){
	"a was only cut off": func(l *ledger) ([]string, func()) {
		rollBack := l.snapshot("")
		lost := l.write("lost", 100)
		l.Isolate(l.a)
		l.Cut(l.a, sim.Clients)
		rollBack()
		return lost, l.HealAll
	},
	"a crashed before it recorded any commit": func(l *ledger) ([]string, func()) {
		rollBack := l.snapshot("")
		l.client.Alter("ledger", "retention.ms=12345678") // which earns b a stamp
		time.Sleep(stampsSpread)
		l.FailWrites(l.a, "votes.db")
		lost := l.write("lost", 100)
		l.Kill(l.a)
		l.HealDisk(l.a)
		rollBack()
		return lost, func() { l.start(l.a) }
	},
	"the others use a's term again": func(l *ledger) ([]string, func()) {
		rollBack := l.snapshot("")
		l.start(l.a)
		lost := l.write("lost", 100)
		l.Kill(l.a)
		rollBack()
		return lost, func() { l.start(l.a) }
	},
	"b's log was cut before it recorded any commit": func(l *ledger) ([]string, func()) {
		l.FailWrites(l.b, "votes.db")
		lost := l.write("lost", 100)
		l.cutLog(2)
		l.HealDisk(l.b)
		time.Sleep(100 * time.Millisecond)
		l.Kill(l.a)
		return lost, func() { l.start(l.a) }
	},
}

func TestRecordsThatTheGroupWentOnWithoutAreReportedAndKept(t *testing.T) {
	for name, lose := range undetectedLosses {
		t.Run(name, func(t *testing.T) { testConflict(t, lose, 150) })
	}
	// With the longer log of the same term, a may win, and the later records are then the ones to keep.
	t.Run("a has more of a reused term", func(t *testing.T) { testConflict(t, undetectedLosses["the others use a's term again"], 5) })
}

func testConflict(t *testing.T, lose func(*ledger) ([]string, func()), laterCount int) {
	var displaced []string
	var salvage map[string][]byte
	withLedger(t, func(l *ledger) {
		time.Sleep(stampsSpread)
		l.Kill(l.c)
		time.Sleep(stampsSpread)
		lost, bringBack := lose(l)
		l.start(l.b, l.c)
		served := l.write("later", laterCount)
		time.Sleep(stampsSpread)
		bringBack()
		time.Sleep(10 * time.Second)
		keeper := l.a
		displaced = lost
		if slices.Equal(ledgerValues(l.client), lost) {
			keeper, displaced, served = l.c, served, lost
		}
		salvage = l.takeConflict(keeper)
		l.expectWhole(served)
	})
	// As docs/operations.md has it.
	dir := t.TempDir()
	writeFiles(t, vfs.OS, dir, salvage)
	_, err := offline.Recover(dir)
	testkit.Must(t, err)
	if got := ledgerValues(embedded.Start(t, broker.Config{Dir: dir}).Connect(t, client.Config{})); !slices.Equal(got, displaced) {
		t.Errorf("the copy holds %v, want %v", got, displaced)
	}
}

// takeConflict checks that a broker's conflict is reported, removes all copies, and returns a directory to recover from.
func (l *ledger) takeConflict(keeper int) map[string][]byte {
	group := filepath.Base(l.folder)
	if l.Trace().Count(keeper, "a copy of this replica is kept") == 0 {
		l.t.Fatal("no conflict was logged")
	}
	l.stop(keeper)
	salvage := l.files(keeper, "node.json")
	maps.Copy(salvage, l.files(keeper, "metadata.db"))
	var report string
	for path, data := range l.files(keeper, "conflicts") {
		if strings.Contains(path, group) {
			salvage[filepath.Join(l.folder, filepath.Base(path))] = data
			report = fmt.Sprintf("%s on broker %d", filepath.Dir(path), keeper)
		}
	}
	if report == "" {
		l.t.Fatal("no copy of the partition was kept")
	}
	l.start(keeper)
	time.Sleep(stampsSpread)
	status, err := l.API(l.b).ClusterStatus(l.t.Context(), &api.ClusterStatusRequest{})
	if status.GetHealthy() || !strings.Contains(strings.Join(status.GetProblems(), " "), report) {
		l.t.Fatalf("after a restart, the status is %v (%v)", status, err)
	}
	for _, id := range l.IDs() {
		testkit.Must(l.t, l.Disk(id).RemoveAll(filepath.Join(l.Dir(id), "conflicts")))
	}
	return salvage
}

func (l *ledger) address(id int) string {
	status, err := l.client.ClusterStatus(l.client.Ctx)
	testkit.Must(l.t, err)
	return status.Brokers[id-1].Address
}

func TestACopyBesideItsOriginalIsFenced(t *testing.T) {
	for name, sinceCopy := range map[string]int{"the original has been idle": 0, "the original has gone on": 10} {
		t.Run(name, func(t *testing.T) {
			withLedger(t, func(l *ledger) {
				time.Sleep(stampsSpread)
				twin, address := l.Copy(l.b), l.address(l.b)
				early := l.write("early", sinceCopy)
				time.Sleep(stampsSpread)
				for range 3 {
					l.Launch(twin)
					if !wait.For(l.t.Context(), l.Exited(twin), 5*time.Second) || !errors.Is(l.Err(twin), broker.ErrDuplicate) {
						l.t.Fatalf("the copy ends with %v", l.Err(twin))
					}
					if got := l.address(l.b); got != address || !strings.Contains(l.Err(twin).Error(), address) {
						l.t.Fatalf("the broker is at %s, not %s, and the copy says: %v", got, address, l.Err(twin))
					}
				}
				if l.Trace().Count(l.b, rolledBack) > 0 {
					l.t.Error("the original was fenced")
				}
				l.expectWhole(early, l.write("late", 10))
			})
		})
	}
}

func TestAnOriginalThatWasAwayWhileItsCopyTookOverIsFenced(t *testing.T) {
	withLedger(t, func(l *ledger) {
		time.Sleep(stampsSpread)
		twin := l.Copy(l.a)
		l.MayStop(l.a, true)
		l.Pause(l.a)
		l.start(twin)
		testkit.Must(l.t, l.Node(twin).Ready(l.client.Ctx))
		values := l.write("late", 10)
		time.Sleep(stampsSpread)
		l.Resume(l.a)
		if !wait.For(l.t.Context(), l.Exited(l.a), 5*time.Second) || !errors.Is(l.Err(l.a), broker.ErrDuplicate) {
			l.t.Fatalf("the original ends with %v", l.Err(l.a))
		}
		l.Forget(l.a)
		l.a = twin
		l.expectWhole(values)
	})
}

func TestOfTwoCopiesThatStartTogetherOneStays(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.stop(l.b)
		twin := l.Copy(l.b)
		l.MayStop(l.b, true)
		l.Launch(l.b)
		l.Launch(twin)
		values := l.write("late", 10)
		time.Sleep(15 * time.Second)
		if wait.Closed(l.Exited(l.b)) == wait.Closed(l.Exited(twin)) {
			l.t.Fatalf("one ends with %v, and the other with %v", l.Err(l.b), l.Err(twin))
		}
		if wait.Closed(l.Exited(l.b)) {
			l.Forget(l.b)
		}
		l.expectWhole(values)
	})
}

func TestNoHonestDirectoryIsTakenForAStaleOne(t *testing.T) {
	withLedger(t, func(l *ledger) {
		kept := l.write("kept", 5)
		l.stop(l.IDs()...)
		cold := map[int]sim.Snapshot{}
		for _, id := range l.IDs() {
			cold[id] = l.Snapshot(id)
		}
		l.start(l.IDs()...)
		l.write("dropped", 5)
		time.Sleep(stampsSpread)
		for id, snapshot := range cold {
			l.Restore(id, snapshot)
		}
		l.start(l.IDs()...)
		for i, fail := range []func(){
			func() { l.FailSyncs(l.b, "votes.db") },
			func() { l.FailWrites(l.b, "votes.db") },
			func() { l.SetFreeBytes(l.b, 0); l.start(l.b) },
			func() { l.SlowDisk(l.b, 10*time.Second) },
			func() { l.Pause(l.b) },
		} {
			l.client.AwaitHealth()
			fail()
			kept = append(kept, l.write(fmt.Sprint(i, "-"), 5)...)
			time.Sleep(stampsSpread)
			testkit.Must(l.t, l.PowerCut(l.IDs()...))
			l.HealDisk(l.b)
			l.SetFreeBytes(l.b, -1)
			l.start(l.IDs()...)
		}
		l.expectWhole(kept)
		for _, id := range l.IDs() {
			if l.Trace().Count(id, rolledBack)+l.Trace().Count(id, "cut short") > 0 {
				l.t.Errorf("broker %d was taken for stale", id)
			}
		}
	})
}

func TestAnIdleClusterStampsNothing(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.write("last", 1)
		time.Sleep(2 * stampsSpread)
		before := l.files(l.b, "votes.db")
		time.Sleep(70 * time.Second)
		if !maps.EqualFunc(before, l.files(l.b, "votes.db"), bytes.Equal) {
			l.t.Error("votes.db was written")
		}
	})
}

func TestAConflictingLogStaysUntilThereIsRoomForItsCopy(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.Kill(l.c)
		_, bringBack := undetectedLosses["b's log was cut before it recorded any commit"](l)
		l.start(l.b, l.c)
		later := l.write("later", 1)
		before := l.files(l.a, l.folder)
		l.SetFreeBytes(l.a, 200<<20)
		bringBack()
		time.Sleep(10 * time.Second)
		if status, err := l.client.ClusterStatus(l.client.Ctx); !strings.Contains(fmt.Sprint(status), "more bytes of free space") {
			l.t.Fatalf("the status is %+v (%v)", status, err)
		}
		if !maps.EqualFunc(before, l.files(l.a, l.folder), bytes.Equal) {
			l.t.Fatal("the log has changed")
		}
		l.SetFreeBytes(l.a, -1)
		time.Sleep(10 * time.Second)
		l.takeConflict(l.a)
		l.expectWhole(later)
	})
}
