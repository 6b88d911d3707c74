package segment

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func (f *fixture) wantFailedForGood(cause error) {
	f.t.Helper()
	f.disk.FailWhen(nil)
	f.disk.SetFreeBytes(-1)
	f.meter.take()
	last := f.Last()
	for _, err := range []error{
		f.Append([]Entry{makeEntry(last.Index+1, last.Term, 1)}), f.SyncTo(last.Index), f.Roll(),
		f.TruncateFrom(last.Index), f.Reset(Checkpoint{}), f.SaveCheckpoint(makeCheckpoint(1, 1)), f.Repair(f.entries[:1]),
	} {
		testkit.WantError(f.t, err, cause)
	}
	testkit.Must(f.t, f.Close())
	if used := f.meter.take(); used.syncs+used.writes+used.open != 0 {
		f.t.Fatalf("the failed log went on with %+v", used)
	}
}

func TestAFailedWriteOrSyncEndsTheLogAtWhatWasSynced(t *testing.T) {
	cases := map[string]struct {
		cause error
		spoil func(*fixture)
	}{
		"full disk":    {syscall.ENOSPC, func(f *fixture) { f.disk.SetFreeBytes(1500) }},
		"failed write": {syscall.EIO, func(f *fixture) { f.failOn(segmentSuffix, syscall.EIO, faultfs.OpWrite) }},
		"failed sync":  {syscall.EIO, func(f *fixture) { f.failOn(segmentSuffix, syscall.EIO, faultfs.OpSync) }},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, PoolConfig{})
			f.add(2, 1, 1000)
			f.sync()
			f.add(1, 1, 1000)
			c.spoil(f)
			testkit.WantError(t, errors.Join(f.Append(f.next(2, 1, 1000)), f.SyncTo(5)), c.cause)
			wantEntries(t, f.Log, f.entries[:2], 1<<20)
			_, err := f.Read(3, 3, 1)
			testkit.WantError(t, err, c.cause)
			if f.Synced() != 2 || !f.Reopenable() {
				t.Fatalf("Synced = %d, Reopenable = %v", f.Synced(), f.Reopenable())
			}
			f.wantFailedForGood(c.cause)

			if loss := f.openIn(f.pool).Loss; loss != nil || f.Last().Index != 2 {
				t.Fatalf("reopened at %d with loss %+v", f.Last().Index, loss)
			}
			f.add(2, 2, 700)
			f.sync()
			testkit.Must(t, f.disk.PowerCut())
			f.wantRecovered(4, nil)
		})
	}
}

func TestOpenNeverTrustsBytesThatAFailedSyncLeftInTheCache(t *testing.T) {
	cases := map[string]func(*fixture){
		"the truncation failed too": func(f *fixture) {
			f.failOn(segmentSuffix, syscall.EIO, faultfs.OpSync, faultfs.OpTruncate)
			testkit.WantError(f.t, f.SyncTo(20), syscall.EIO)
			if f.Reopenable() {
				f.t.Fatal("the log claims to be reopenable")
			}
			f.wantFailedForGood(syscall.EIO)
		},
		"the sync of an earlier Open failed": func(f *fixture) {
			f.abandon()
			f.failOn(segmentSuffix, syscall.EIO, faultfs.OpSync)
			_, _, err := f.pool.Open(f.path)
			testkit.WantError(f.t, err, syscall.EIO)
			f.disk.FailWhen(nil)
		},
	}
	for name, fail := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, PoolConfig{})
			for range 20 {
				f.add(1, 1, 1000)
			}
			fail(f)
			f.openIn(f.pool)
			testkit.Must(t, f.disk.PowerCut())
			f.wantRecovered(20, nil)
		})
	}
}

func TestAnErrorAtAnyStepLosesNothingThatWasSynced(t *testing.T) {
	for call, finished := 1, false; !finished; call++ {
		f := newFixture(t, PoolConfig{MaxOpenFiles: 1})
		f.SetSegmentBytes(2000)
		f.add(3, 1, 1000)
		f.sync()
		calls := 0
		f.disk.FailWhen(func(faultfs.Op, string) error {
			calls++
			if calls == call {
				return syscall.ENOSPC
			}
			return nil
		})
		err := errors.Join(f.Append(f.next(5, 1, 1000)), f.TruncateFrom(6), f.SaveCheckpoint(makeCheckpoint(2, 1)), f.DropBefore(3))
		if finished = calls < call; finished != (err == nil) {
			t.Fatalf("call %d of %d: error = %v", call, calls, err)
		}
		f.disk.FailWhen(nil)
		synced := f.Synced()
		testkit.Must(t, f.Close())
		f.openIn(f.pool)
		last := f.Last().Index
		if last < synced {
			t.Fatalf("call %d: reopened at %d, but %d was synced", call, last, synced)
		}
		testkit.Must(t, f.disk.PowerCut())
		f.wantRecovered(last, nil)
	}
}

func TestAFullDiskFailsACheckpointButNotTheLogOrRetention(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(5, 1, 1000)
	f.seal()
	f.add(1, 1, 1000)
	f.disk.SetFreeBytes(0)
	testkit.WantError(t, f.SaveCheckpoint(makeCheckpoint(6, 1)), syscall.ENOSPC)
	testkit.Must(t, f.DropBefore(6))
	f.add(1, 1, 1000)
	f.checkpoint(7)
	if files := f.files(); len(files) != 3 {
		t.Errorf("%d files are left, want a base, a segment and a sidecar", len(files))
	}
	f.wantRecovered(7, nil)
}

func TestBadArgumentsAreRefusedAndChangeNothing(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 2, 10)
	f.checkpoint(2)
	testkit.Must(t, f.Roll())
	_, readErr := f.Read(2, 1, 100)
	for want, err := range map[string]error{
		"entry 5 cannot follow entry 3":   f.Append([]Entry{makeEntry(5, 2, 1)}),
		"entry 4 cannot follow entry 4":   f.Append([]Entry{makeEntry(4, 2, 1), makeEntry(4, 2, 1)}),
		"cannot follow term 2":            f.Append([]Entry{makeEntry(4, 1, 1)}),
		"the limit is":                    f.Append([]Entry{{Index: 4, Term: 2, Head: []byte{1}, Body: make([]byte, MaxEntryBytes)}}),
		"entries up to 2 are committed":   f.TruncateFrom(2),
		"has term 2, not 1":               f.SaveCheckpoint(makeCheckpoint(3, 1)),
		ErrTruncated.Error():              f.SaveCheckpoint(makeCheckpoint(4, 2)),
		"no segment starts there":         f.DropBefore(3),
		"checkpointed only up to entry 2": f.DropBefore(4),
		"too large":                       f.Reset(Checkpoint{Index: maxIndex}),
		"is empty":                        readErr,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
	f.add(1, 2, MaxEntryBytes)
	f.wantRecovered(4, nil)

	testkit.Must(t, f.Close())
	_, readErr = f.Read(1, 1, 1)
	testkit.WantError(t, readErr, ErrClosed)
	testkit.WantError(t, f.Append(f.next(1, 2, 1)), ErrClosed)
}
