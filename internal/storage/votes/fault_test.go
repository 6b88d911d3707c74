package votes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

const faultPath = "/votes.db"

// life uses a store through many processes. It knows the terms that each group may
// have: the last that was acknowledged or read, and those of failed writes since.
type life struct {
	t       *testing.T
	trial   *faultfs.Trial
	allowed map[string][]uint64
}

// open returns nil if the disk fails it. Term 0 stands for no state.
func (l *life) open(fs vfs.FS) *Store {
	store, err := Open(fs, faultPath)
	if err != nil {
		if !l.trial.Struck() || errors.Is(err, boltfile.ErrDamaged) {
			l.t.Fatalf("%v: %v", l.trial, err)
		}
		return nil
	}
	for group := range l.allowed {
		l.allowed[group] = []uint64{l.allowedTerm(store, group)}
	}
	return store
}

func (l *life) allowedTerm(store *Store, group string) uint64 {
	state, err := store.Get(group)
	if err != nil || !slices.Contains(l.allowed[group], state.GetTerm()) {
		l.t.Fatalf("%v: %s has term %d (%v), want one of %v", l.trial, group, state.GetTerm(), err, l.allowed[group])
	}
	return state.GetTerm()
}

func (l *life) write(store *Store, group string, term uint64) {
	var err error
	if term == 0 {
		err = store.Delete(group)
	} else {
		err = store.Put(group, &statepb.HardState{Term: term, VotedFor: fmt.Sprintf("%3000d", term)})
	}
	if err == nil {
		l.allowed[group] = nil
	} else if !l.trial.Struck() {
		l.t.Fatalf("%v: %v", l.trial, err)
	}
	l.allowed[group] = append(l.allowed[group], term)
}

// wantSafeFromACut checks a snapshot, and leaves the disk as it is.
func (l *life) wantSafeFromACut() {
	snapshot, err := l.trial.CrashClone()
	testkit.Must(l.t, err)
	states, err := load(snapshot.Raw(), faultPath)
	if err != nil {
		l.t.Fatalf("%v: %v", l.trial, err)
	}
	for group := range l.allowed {
		l.allowedTerm(&Store{states: states}, group)
	}
}

func TestAcknowledgedVotesSurviveAMishapAtEveryCall(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 1) {
			l := &life{t, trial, map[string][]uint64{"a": {0}, "b": {0}, "c": {0}}}
			store, err := Create(trial.Boot(), faultPath)
			testkit.Must(t, err, store.Close())
			trial.Arm()
			for process := range uint64(2) {
				if store := l.open(trial.Boot()); store != nil {
					l.wantSafeFromACut()
					l.write(store, "a", 1+process)
					l.write(store, "b", 1+process)
					l.write(store, "c", 1-process)
					testkit.Must(t, store.Close())
				}
				l.wantSafeFromACut()
			}
		}
	}
}

// A start with no room keeps the file that a killed or failing process left, and must make what it reads durable.
func TestWhatAStartOnAFullDiskReadsIsDurable(t *testing.T) {
	for seed := range uint64(4) {
		for _, mishap := range []faultfs.Mishap{faultfs.KillAll, faultfs.FailOnce} {
			for trial := range faultfs.Sweep(mishap, seed) {
				l := &life{t, trial, map[string][]uint64{"a": {0}}}
				store, err := Create(trial.Boot(), faultPath)
				testkit.Must(t, err)
				trial.Arm()
				l.write(store, "a", 1)
				testkit.Must(t, store.Close())
				trial.Heal()
				trial.SetFreeBytes(0)
				testkit.Must(t, l.open(trial.Boot()).Close())
				l.wantSafeFromACut()
			}
		}
	}
}

func TestCreateLeavesTheOldVotesOrNone(t *testing.T) {
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 1) {
			l := &life{t, trial, map[string][]uint64{}}
			store, err := Create(trial.Boot(), faultPath)
			testkit.Must(t, err)
			l.write(store, "a", 1)
			testkit.Must(t, store.Close())
			trial.Arm()
			l.allowed["a"] = []uint64{0, 1}
			if store, err := Create(trial.Boot(), faultPath); err == nil {
				l.allowed["a"] = []uint64{0}
				testkit.Must(t, store.Close())
			}
			l.wantSafeFromACut()
		}
	}
}

// Bolt keeps a transaction whose header sync failed, and would build the next on it.
func TestOneFailedSyncLeavesTheVotesIntactEvenOnAFullDisk(t *testing.T) {
	disk, syncs := faultfs.NewDisk(1), 0
	store, err := Create(disk.Boot(), faultPath)
	testkit.Must(t, err)
	put := func(group string) error { return store.Put(group, &statepb.HardState{Term: 1}) }
	testkit.Must(t, put("a"))
	disk.SetFreeBytes(0)
	disk.FailWhen(func(op faultfs.Op, _ string) error {
		if op != faultfs.OpSync {
			return nil
		}
		syncs++
		if syncs == 2 {
			return syscall.EIO
		}
		return nil
	})
	testkit.WantError(t, put("b"), syscall.EIO)
	testkit.Must(t, put("c"), store.Close())
	states, err := load(disk.Raw(), faultPath)
	testkit.Must(t, err)
	testkit.WantEqual(t, "the groups", slices.Sorted(maps.Keys(states)), "a", "c")
}

func TestVotesThatAreDestroyedWhileOpenAreWrittenAgainFromMemory(t *testing.T) {
	path, want := filled(t, 3)
	store, err := Open(vfs.OS, path)
	testkit.Must(t, err)
	file, err := vfs.OS.Open(path, vfs.ReadWrite)
	testkit.Must(t, err)
	// Bolt panics at this with its mutexes locked.
	testkit.Must(t, file.WriteAt([][]byte{make([]byte, 2*vfs.BoltPageBytes)}, 0), file.Close())
	want["new"] = 1
	testkit.WantError(t, store.Put("new", &statepb.HardState{Term: 1}), boltfile.ErrDamaged)
	testkit.Must(t, store.Put("new", &statepb.HardState{Term: 1}), store.Close())
	if got, err := reopened(t, path); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}
