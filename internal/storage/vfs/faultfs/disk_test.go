package faultfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/testkit"
)

func boot(t *testing.T, disk *Disk) bench { return bench{FS: disk.Boot(), t: t, dir: "/"} }

func wantStates(t *testing.T, seen map[string]bool, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Errorf("states = %q, want %q", got, want)
	}
}

func TestAKilledProcessLeavesItsWritesUnsyncedAndItsLockFree(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(50) {
		disk := NewDisk(seed)
		first, second := boot(t, disk), boot(t, disk)
		held, err := first.Lock("/")
		file := first.durable("a", "1")
		first.ok(err, write(file, 0, "2"))
		_, err = second.Lock("/")
		testkit.WantError(t, err, vfs.ErrLocked)

		first.Kill()
		testkit.WantError(t, write(file, 0, "3"), ErrKilled)
		testkit.WantError(t, file.Sync(), ErrKilled)
		_, err = second.Lock("/")
		second.ok(err, held.Close())
		_, err = disk.Boot().Lock("/")
		testkit.WantError(t, err, vfs.ErrLocked)
		wantStates(t, map[string]bool{second.state(): true}, "a=2 lock=")

		second.ok(disk.PowerCut())
		third := boot(t, disk)
		seen[third.state()] = true
		_, err = third.Lock("/")
		third.ok(err, first.PowerCut(), third.Remove("/a")) // The first has no power left to cut.
	}
	wantStates(t, seen, "a=1 lock=", "a=2 lock=")
}

func TestClonesHoldWhatIsReadableOrWhatACutCouldLeave(t *testing.T) {
	disk := NewDisk(1)
	b := boot(t, disk)
	b.durable("b", "old")
	b.ok(write(b.durable("a", "1"), 0, "2"), b.Remove("/b"))
	copied, crashed := map[string]bool{}, map[string]bool{}
	for range 100 {
		clone := disk.Clone()
		snapshot, err := disk.CrashClone()
		b.ok(err, clone.PowerCut())
		copied[boot(t, clone).state()], crashed[boot(t, snapshot).state()] = true, true
		boot(t, clone).durable("a", "3")
	}
	wantStates(t, copied, "a=2")
	wantStates(t, crashed, "a=1", "a=1 b=old", "a=2", "a=2 b=old")
	wantStates(t, map[string]bool{b.state(): true}, "a=2")
}

func TestARawChangeIsDurableAndSuffersNoFault(t *testing.T) {
	for seed := range uint64(20) {
		disk := NewDisk(seed)
		b, raw := boot(t, disk), disk.Raw()
		b.durable("b", "")
		b.ok(write(b.durable("a", "1"), 1, "23"))
		disk.SetFreeBytes(0)
		disk.FailWhen(func(Op, string) error { return syscall.EIO })
		file, err := raw.Open("/a", vfs.ReadWrite)
		b.ok(err)
		b.ok(file.Truncate(1), write(file, 1, "x"), write(file, 2, "yz"), raw.Remove("/b"), disk.PowerCut())
		wantStates(t, map[string]bool{b.state(): true}, "a=1xyz")
	}
}

func createVotes(t *testing.T, fs vfs.FS) *votes.Store {
	store, err := votes.Create(fs, "/votes")
	testkit.Must(t, err)
	testkit.Must(t, store.Put("g", &statepb.HardState{Term: 1}))
	return store
}

func TestABoltCommitMakesBoltsCallsAndTakesTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := NewDisk(1)
		store := createVotes(t, disk.Boot())
		defer store.Close()
		var calls []string
		disk.FailWhen(func(op Op, _ string) error {
			calls = append(calls, string(op))
			if op == OpSync {
				time.Sleep(time.Second)
			}
			return nil
		})
		began := time.Now()
		var writers sync.WaitGroup
		for i := range 10 {
			writers.Go(func() { testkit.Must(t, store.Put(fmt.Sprint(i), &statepb.HardState{Term: 1})) })
			synctest.Wait()
		}
		writers.Wait()
		// The first commits alone, and the others together.
		got := strings.Join(slices.Compact(calls), " ")
		if took := time.Since(began); took != 4*time.Second || got != strings.TrimSpace(strings.Repeat("write sync ", 4)) {
			t.Errorf("two commits took %v, with the calls %q", took, got)
		}
	})
}

func TestACutInABoltCommitLeavesTheNewHeaderOnlyAfterItsPages(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(60) {
		disk := NewDisk(seed)
		store, syncs := createVotes(t, disk.Boot()), 0
		disk.FailWhen(func(op Op, _ string) error {
			if op == OpSync {
				syncs++
			}
			if syncs == int(1+seed%2) {
				return disk.PowerCut()
			}
			return nil
		})
		testkit.WantError(t, store.Put("g", &statepb.HardState{Term: 2}), ErrPowerCut)
		testkit.Must(t, store.Close())
		store, err := votes.Open(disk.Raw(), "/votes")
		testkit.Must(t, err)
		state, err := store.Get("g")
		testkit.Must(t, err, store.Close())
		seen[fmt.Sprintf("sync %d: term %d", syncs, state.GetTerm())] = true
	}
	wantStates(t, seen, "sync 1: term 1", "sync 2: term 1", "sync 2: term 2")
}

func TestDamageReachesAnOpenBoltFile(t *testing.T) {
	disk := NewDisk(1)
	store := createVotes(t, disk.Boot())
	defer store.Close()
	file, err := disk.Raw().Open("/votes", vfs.ReadWrite)
	testkit.Must(t, err)
	testkit.Must(t, file.WriteAt([][]byte{make([]byte, headerBytes)}, 0))
	testkit.WantError(t, store.Put("g", &statepb.HardState{Term: 2}), boltfile.ErrDamaged)
}

func TestClosingADiskClosesBoltsDescriptors(t *testing.T) {
	disk := NewDisk(1)
	file, err := disk.Boot().OpenBolt("/a", vfs.Create)
	testkit.Must(t, err, disk.Close())
	descriptor, _ := file.Descriptor()
	if _, err := descriptor.Stat(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the descriptor gave %v", err)
	}
}

func BenchmarkBoltCommitInMemory(b *testing.B) {
	store, err := votes.Create(NewDisk(1).Boot(), "/votes")
	testkit.Must(b, err)
	defer store.Close()
	for term := uint64(0); b.Loop(); term++ {
		testkit.Must(b, store.Put(fmt.Sprint(term%50), &statepb.HardState{Term: term}))
	}
}
