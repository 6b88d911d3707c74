package sim_test

import (
	"bytes"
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
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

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
	// An operator who reads that entries may have been acknowledged looks for their copy.
	for line := range strings.Lines(l.Trace().String()) {
		if strings.Contains(line, "coordinator-") && strings.Contains(line, "may have been acknowledged") {
			l.t.Errorf("no coordinator has had a write, yet: %s", line)
		}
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
