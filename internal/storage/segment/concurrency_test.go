package segment

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// holdNext holds back the next call of one kind. Start the call, wait for
// reached, and close release to let it go on.
func (f *fixture) holdNext(held faultfs.Op, others func(faultfs.Op) error) (reached, release chan struct{}) {
	reached, release = make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	f.disk.FailWhen(func(op faultfs.Op, _ string) error {
		if op == held && taken.CompareAndSwap(false, true) {
			close(reached)
			<-release
		} else if others != nil {
			return others(op)
		}
		return nil
	})
	return reached, release
}

func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestASyncBlocksNobodyAndThoseWhoWaitShareTheNext(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(1, 1, 100)
	f.meter.take()
	reached, release := f.holdNext(faultfs.OpSync, nil)
	results := []<-chan error{background(func() error { return f.SyncTo(1) })}
	<-reached
	for range 20 {
		f.add(1, 1, 100)
		last := f.Last().Index
		results = append(results, background(func() error { return f.SyncTo(last) }))
	}
	f.wantAll()
	if f.Synced() != 0 {
		t.Errorf("Synced = %d before any sync has ended", f.Synced())
	}
	close(release)
	for _, result := range results {
		testkit.Must(t, <-result)
	}
	if syncs := f.meter.take().syncs; syncs != 2 || f.Synced() != 21 {
		t.Errorf("%d syncs reached entry %d", syncs, f.Synced())
	}
}

func TestASyncFromBeforeATruncationDoesNotCoverNewEntries(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(5, 1, 100)
	reached, release := f.holdNext(faultfs.OpSync, nil)
	synced := background(func() error { return f.SyncTo(5) })
	<-reached
	replaced := background(func() error {
		return errors.Join(f.TruncateFrom(3), f.Append([]Entry{makeEntry(3, 2, 1), makeEntry(4, 2, 1), makeEntry(5, 2, 1)}))
	})
	close(release)
	testkit.Must(t, <-synced, <-replaced)
	claimed := f.Synced()
	testkit.Must(t, f.disk.PowerCut())
	_ = f.Close() // It fails after a cut.
	f.openIn(f.boot(1))
	if claimed < 2 || f.Last().Index < claimed {
		t.Errorf("Synced was %d, and %d survived", claimed, f.Last().Index)
	}
}

func TestAFailedWriteDoesNotCutOffASyncInFlight(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 1, 100)
	reached, release := f.holdNext(faultfs.OpSync, func(op faultfs.Op) error {
		if op == faultfs.OpWrite {
			return syscall.EIO
		}
		return nil
	})
	synced := background(func() error { return f.SyncTo(3) })
	<-reached
	appended := background(func() error { return f.Append([]Entry{makeEntry(4, 1, 100)}) })
	for f.writable() == nil {
		runtime.Gosched()
	}
	close(release)
	testkit.WantError(t, <-synced, syscall.EIO)
	testkit.WantError(t, <-appended, syscall.EIO)
	if f.Synced() != 3 {
		t.Errorf("Synced = %d", f.Synced())
	}
	f.wantRecovered(3, nil)
}

func TestAReadOvertakenByAChangeReportsTheChange(t *testing.T) {
	cases := map[string]struct {
		change func(*fixture)
		want   error
	}{
		"truncation":  {func(f *fixture) { testkit.Must(f.t, f.TruncateFrom(2)) }, ErrTruncated},
		"replacement": {func(f *fixture) { testkit.Must(f.t, f.TruncateFrom(2)); f.add(4, 2, 77) }, nil},
		"retention":   {func(f *fixture) { f.checkpoint(4); testkit.Must(f.t, f.DropBefore(5)) }, ErrDropped},
		"reset":       {func(f *fixture) { testkit.Must(f.t, f.Reset(Checkpoint{})); f.add(4, 2, 77) }, nil},
		"close":       {func(f *fixture) { testkit.Must(f.t, f.Close()) }, ErrClosed},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, PoolConfig{})
			f.add(4, 1, 100)
			testkit.Must(t, f.Roll())
			reached, release := f.holdNext(faultfs.OpRead, nil)
			var got []Entry
			read := background(func() (err error) {
				got, err = f.Read(3, 3, 1000)
				return err
			})
			<-reached
			c.change(f)
			close(release)
			testkit.WantError(t, <-read, c.want)
			if c.want == nil && !sameEntry(got[0], f.entries[2]) {
				t.Error("Read returned a replaced entry")
			}
			testkit.Must(t, f.Close())
			if f.meter.take().open != 0 {
				t.Error("a file stays open")
			}
		})
	}
}

// storm runs every kind of caller on one log at once.
type storm struct {
	*fixture
	committed atomic.Uint64
}

func stormEntry(index, term uint64) Entry { return makeEntry(index, term, int(index*37+term*101)%2000) }

func TestAllCallersAtOnce(t *testing.T) {
	const seed = 1
	s := &storm{fixture: newFixture(t, PoolConfig{MaxOpenFiles: 3, TailCacheBytes: 8000})}
	s.SetSegmentBytes(10_000)
	var stop atomic.Bool
	var callers sync.WaitGroup
	for i, call := range []func(*rand.Rand) error{s.read, s.read, s.syncSome, s.syncSome, s.retain, s.scrubAndRepair} {
		callers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(i))); !stop.Load(); runtime.Gosched() {
				if err := call(random); err != nil && !errors.Is(err, ErrDropped) && !errors.Is(err, ErrTruncated) {
					t.Errorf("seed %d, caller %d: %v", seed, i, err)
					return
				}
			}
		})
	}
	err := s.lead(rand.New(rand.NewPCG(seed, 99)))
	stop.Store(true)
	callers.Wait()
	last := s.Last()
	testkit.Must(t, err, s.Close())
	if used := s.meter.take(); used.mostOpen > 3 || used.open != 0 {
		t.Errorf("usage = %+v", used)
	}
	testkit.Must(t, s.disk.PowerCut())
	if report := s.inspect(); report.Last != last || report.Damaged != nil || report.Loss != nil {
		t.Errorf("Inspect = %+v, want a whole log up to %+v", report, last)
	}
}

func (s *storm) lead(random *rand.Rand) error {
	for term := uint64(1); term <= 300; term++ {
		for range 8 {
			if err := s.Append([]Entry{stormEntry(s.Last().Index+1, term)}); err != nil {
				return err
			}
			runtime.Gosched()
		}
		kept := s.Last().Index - random.Uint64N(6)
		if err := s.TruncateFrom(kept + 1); err != nil {
			return err
		}
		s.committed.Store(kept)
	}
	return nil
}

func (s *storm) read(random *rand.Rand) error {
	committed, last := s.committed.Load(), s.Last().Index
	from := last - min(last, random.Uint64N(30))
	entries, err := s.Read(from, from+10, random.IntN(10_000))
	if errors.Is(err, ErrTruncated) && from <= committed {
		return errors.New("a committed entry is gone")
	}
	for i, e := range entries {
		term, held := s.Term(e.Index)
		if !sameEntry(e, stormEntry(from+uint64(i), e.Term)) || held && e.Index <= committed && term != e.Term {
			return errors.New("Read returned a wrong entry")
		}
	}
	return err
}

func (s *storm) syncSome(random *rand.Rand) error {
	if random.IntN(50) == 0 {
		return s.Roll()
	}
	committed := s.committed.Load()
	if err := s.SyncTo(committed + random.Uint64N(10)); err != nil || s.Synced() >= committed {
		return err
	}
	return errors.New("SyncTo returned early")
}

func (s *storm) retain(*rand.Rand) error {
	firsts := s.Segments()
	if len(firsts) < 5 || firsts[3] > s.committed.Load() {
		return nil
	}
	for _, next := range firsts[1:4] {
		term, _ := s.Term(next - 1)
		if err := s.SaveCheckpoint(makeCheckpoint(next-1, term)); err != nil {
			return err
		}
	}
	return s.DropBefore(firsts[1])
}

func (s *storm) scrubAndRepair(random *rand.Rand) error {
	index := s.committed.Load()
	if _, err := s.Verify(index-min(index, random.Uint64N(50)), 20_000); err != nil {
		return err
	}
	if _, err := s.LoadCheckpoint(s.Segments()[0]); err != nil && !errors.Is(err, ErrNoCheckpoint) {
		return err
	}
	if term, held := s.Term(index); held && index > 0 {
		repairErr := s.Repair([]Entry{stormEntry(index, term)})
		rewritten, err := s.VerifyBase()
		if rewritten {
			err = errors.New("a sound base was taken for damaged")
		}
		return errors.Join(repairErr, err)
	}
	return nil
}
