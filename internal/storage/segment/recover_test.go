package segment

import (
	"hash/crc32"
	"io/fs"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

const (
	smallPayload = 20
	smallFrame   = headerBytes + smallPayload
)

func (f *fixture) wantRecovered(last uint64, want *Loss) {
	f.t.Helper()
	if got := f.reopen().Loss; f.Last().Index != last || !reflect.DeepEqual(got, want) {
		f.t.Fatalf("the log ends at %d with loss %+v, want %d with %+v", f.Last().Index, got, last, want)
	}
	wantEntries(f.t, f.Log, f.entries[f.BasePosition().Index:last], 1<<20)
}

func (f *fixture) wantOpenError(want error) {
	f.t.Helper()
	testkit.Must(f.t, f.Close())
	_, _, err := f.boot(1).Open(f.path)
	testkit.WantError(f.t, err, want)
	if open := f.meter.take().open; open != 0 {
		f.t.Fatalf("a failed Open left %d files open", open)
	}
}

func TestAFrameCutShortAnywhereIsATornWrite(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(2, 1, smallPayload)
	for kept := range smallFrame {
		f.add(1, 1, smallPayload)
		f.shorten(segmentName(1), 2*smallFrame+kept)
		if report := f.inspect(); report.TornBytes != int64(kept) || !report.healthy() {
			t.Fatalf("with %d bytes kept, Inspect = %+v", kept, report)
		}
		f.wantRecovered(2, nil)
		if size := len(f.files()[segmentName(1)]); size != 2*smallFrame {
			t.Fatalf("Open left %d bytes", size)
		}
	}
}

func TestAFlippedBitInTheTailIsNeverTakenForATornWrite(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(2, 1, smallPayload)
	f.sync()
	f.add(2, 2, smallPayload)
	for offset := range 4 * smallFrame {
		index := uint64(offset/smallFrame + 1)
		want := &Loss{Through: Position{Term: 2, Index: 4}, Synced: index <= 2}
		if index == 4 && offset%smallFrame < headerBytes {
			want.Through = unknownEnd
		}
		f.flip(segmentName(1), offset)
		f.wantRecovered(index-1, want)
		f.flip(segmentName(1), offset)
	}
	f.wantRecovered(4, nil)
}

func TestDamageBeforeALaterSegmentWasSynced(t *testing.T) {
	through := Position{Term: 2, Index: 5}
	cases := map[string]struct {
		later int
		spoil func(*fixture)
		last  uint64
		want  Position
	}{
		"payload":                     {2, func(f *fixture) { f.flip(segmentName(1), 3*smallFrame-1) }, 2, through},
		"short file":                  {2, func(f *fixture) { f.shorten(segmentName(1), smallFrame) }, 1, through},
		"missing file":                {2, func(f *fixture) { f.delete(segmentName(1)) }, 0, through},
		"payload, then no entries":    {0, func(f *fixture) { f.flip(segmentName(1), 3*smallFrame-1) }, 2, Position{Term: 1, Index: 3}},
		"header, then no entries":     {0, func(f *fixture) { f.flip(segmentName(1), 2*smallFrame) }, 2, unknownEnd},
		"short file, then no entries": {0, func(f *fixture) { f.shorten(segmentName(1), 2*smallFrame) }, 2, unknownEnd},
		"missing last file":           {2, func(f *fixture) { f.checkpoint(3); f.delete(segmentName(4)) }, 3, unknownEnd},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, PoolConfig{})
			f.add(3, 1, smallPayload)
			testkit.Must(t, f.Roll())
			f.add(c.later, 2, smallPayload)
			c.spoil(f)
			f.wantRecovered(c.last, &Loss{Through: c.want, Synced: true})
			f.add(6, 3, 5)
			f.wantRecovered(c.last+6, nil)
		})
	}
}

func TestALossStaysOnDiskUntilTheFirstWrite(t *testing.T) {
	writes := map[string]func(*fixture){
		"append":   func(f *fixture) { f.add(1, 2, 3) },
		"truncate": func(f *fixture) { testkit.Must(f.t, f.TruncateFrom(3)) },
		"reset":    func(f *fixture) { testkit.Must(f.t, f.Reset(makeCheckpoint(2, 1))) },
	}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, PoolConfig{})
			f.SetSegmentBytes(4 * smallFrame)
			f.add(10, 1, smallPayload)
			f.flip(segmentName(1), 2*smallFrame)
			damaged, loss := f.files(), &Loss{Through: f.Last(), Synced: true}
			for range 2 {
				f.wantRecovered(2, loss)
				testkit.Must(t, f.Roll(), f.SyncTo(10), f.Append(nil))
				if !maps.Equal(f.files(), damaged) {
					t.Fatal("the files changed")
				}
			}
			write(f)
			f.sync()
			testkit.Must(t, f.disk.PowerCut())
			f.wantRecovered(f.Last().Index, nil)
		})
	}
}

func TestPayloadsCannotPassForFrames(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	// The payload is a frame of another log, and reaches the end of the file.
	forged := slices.Concat(encodeFrames([]Entry{makeEntry(2, 9, 10)}, f.salt+1, 1)...)
	testkit.Must(t, f.Append([]Entry{{Index: 1, Term: 1, Body: forged}}))
	f.flip(segmentName(1), 0)
	f.wantRecovered(0, &Loss{Through: unknownEnd})
}

func TestADamagedSidecarFallsBackToTheOneBefore(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 1, smallPayload)
	f.seal()
	f.add(3, 2, smallPayload)
	f.checkpoint(5)
	for offset := range len(f.files()[sidecarName(4)]) {
		f.flip(sidecarName(4), offset)
		if got := f.reopen(); got.Checkpoint.Index != 3 || got.Loss != nil || f.Last().Index != 6 {
			t.Fatalf("byte %d: recovery = %+v", offset, got)
		}
		_, err := f.LoadCheckpoint(4)
		testkit.WantError(t, err, ErrNoCheckpoint)
		f.flip(sidecarName(4), offset)
	}
	if got := f.reopen().Checkpoint; !reflect.DeepEqual(got, makeCheckpoint(5, 2)) {
		t.Fatalf("checkpoint = %+v", got)
	}
}

func TestADamagedBaseIsRefusedAtOpenAndMendedWhileOpen(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 1, smallPayload)
	f.seal()
	testkit.Must(t, f.DropBefore(4))
	verify := func(damaged bool) {
		t.Helper()
		if rewritten, err := f.VerifyBase(); rewritten != damaged || err != nil {
			t.Fatalf("VerifyBase returned %v, %v, want %v", rewritten, err, damaged)
		}
	}
	verify(false)
	f.flip(baseName, 13)
	verify(true)
	f.delete(baseName)
	verify(true)
	if got := f.reopen().Checkpoint; !slices.Equal(got.State, makeCheckpoint(3, 1).State) {
		t.Fatalf("base = %+v", got)
	}
	for offset := range len(f.files()[baseName]) {
		f.flip(baseName, offset)
		f.wantOpenError(ErrUnrepairable)
		f.flip(baseName, offset)
	}
}

func TestAFileShorterThanItsCheckpointIsRefused(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 1, smallPayload)
	f.checkpoint(2)
	f.shorten(segmentName(1), 2*smallFrame-1)
	f.wantOpenError(ErrUnrepairable)
	f.delete(segmentName(1))
	f.wantOpenError(ErrUnrepairable)
}

func TestNewerFormatsAreRefusedUntouched(t *testing.T) {
	for _, name := range []string{baseName, sidecarName(1), segmentName(2)} {
		f := newFixture(t, PoolConfig{})
		f.add(1, 1, smallPayload)
		f.seal()
		f.add(1, 1, smallPayload)
		f.edit(name, func(b []byte) []byte {
			b[versionOffset]++
			if name != segmentName(2) {
				return withChecksum(b[:len(b)-checksumBytes])
			}
			byteOrder.PutUint32(b, crc32.Update(f.salt, castagnoli, b[versionOffset:headerBytes]))
			return b
		})
		before := f.files()
		f.wantOpenError(ErrNewerFormat)
		if !maps.Equal(f.files(), before) {
			t.Errorf("%s: the files changed", name)
		}
	}
}

func TestADirectoryWithoutALogDoesNotExist(t *testing.T) {
	pool, dir := NewPool(PoolConfig{}), t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "missing")} {
		_, _, err := pool.Open(path)
		testkit.WantError(t, err, fs.ErrNotExist)
		testkit.Must(t, pool.Remove(path))
	}
}

func TestRestartReadsNoMoreOfALongLogThanOfAShortOne(t *testing.T) {
	restartCost := func(segments int) usage {
		f := newFixture(t, PoolConfig{})
		for range segments {
			f.add(20, 1, 1000)
			f.seal()
		}
		f.add(500, 2, 1000)
		f.checkpoint(f.Last().Index - 5)
		f.reopen()
		cost := f.meter.take()
		if len(f.resident) != 1 {
			t.Errorf("%d layouts are in memory", len(f.resident))
		}
		f.wantAll()
		return cost
	}
	if short, long := restartCost(2), restartCost(200); short != long || long.readBytes > 6000 {
		t.Errorf("restart cost %+v for a short log and %+v for a long one", short, long)
	}
}
