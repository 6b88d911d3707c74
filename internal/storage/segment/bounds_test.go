package segment

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAThousandLogsShareFourHundredDescriptors(t *testing.T) {
	disk, dir := faultfs.New(1, faultfs.SkipRealSync()), t.TempDir()
	meter := &meteredFS{FS: disk}
	pool := NewPool(PoolConfig{FS: meter, MaxOpenFiles: 400})
	logs := make([]*Log, 1000)
	// All have unsynced writes at once, and one goroutine drives them all.
	for i := range logs {
		var err error
		logs[i], err = pool.Create(filepath.Join(dir, fmt.Sprint(i)), Checkpoint{})
		testkit.Must(t, err)
		testkit.Must(t, logs[i].Append([]Entry{makeEntry(1, uint64(i), 100)}))
	}
	for i, l := range logs {
		testkit.Must(t, l.SaveCheckpoint(makeCheckpoint(1, uint64(i))))
		wantEntries(t, l, []Entry{makeEntry(1, uint64(i), 100)}, 1)
	}
	for _, l := range logs {
		testkit.Must(t, l.Close())
	}
	if used := meter.take(); used.mostOpen != 400 || used.closedUnsynced != 0 || used.open != 0 {
		t.Errorf("usage = %+v", used)
	}
}

func TestAppendIsOneWriteAndRecentEntriesAreReadByReference(t *testing.T) {
	f := newFixture(t, PoolConfig{TailCacheBytes: 1 << 20})
	f.meter.take()
	f.add(50, 1, 1000)
	got, err := f.Read(1, 50, 1<<20)
	testkit.Must(t, err)
	if used := f.meter.take(); used.writes != 1 || used.syncs+used.reads != 0 || &got[49].Body[0] != &f.entries[49].Body[0] {
		t.Errorf("usage = %+v, or the body was copied", used)
	}
}

func TestTheTailCacheIsBoundedAcrossLogs(t *testing.T) {
	f := newFixture(t, PoolConfig{TailCacheBytes: 10 * cachedOverheadBytes})
	other, err := f.pool.Create(f.path+"2", Checkpoint{})
	testkit.Must(t, err)
	f.add(100, 1, 0)
	if n := f.pool.tail.order.Len(); n != 10 {
		t.Errorf("%d empty entries are cached, want 10", n)
	}
	testkit.Must(t, other.Append([]Entry{makeEntry(1, 1, 9*cachedOverheadBytes)}))
	if f.cached.elements != nil || len(other.cached.elements) != 1 {
		t.Error("the idle log's entries did not make way")
	}
	f.wantAll()
	testkit.Must(t, other.Close())
	if f.pool.tail.bytes != 0 {
		t.Errorf("%d bytes stay cached", f.pool.tail.bytes)
	}
}

func TestSequentialColdReadsTakeOneReadEachAndWasteLittle(t *testing.T) {
	for _, c := range []struct{ entries, size, maxBytes int }{{4000, 200, 20_000}, {12, 600_000, 1 << 20}, {300, 10_000, 1 << 20}} {
		f := newFixture(t, PoolConfig{})
		f.add(c.entries, 1, c.size)
		f.seal()
		f.meter.take()
		calls := 0
		for next := uint64(1); next <= uint64(c.entries); calls++ {
			got, err := f.Read(next, maxIndex, c.maxBytes)
			testkit.Must(t, err)
			next += uint64(len(got))
		}
		total := c.entries * (headerBytes + c.size)
		if used := f.meter.take(); used.reads != calls || used.readBytes > total+total/20 {
			t.Errorf("%+v: %d calls for %d bytes cost %+v", c, calls, total, used)
		}
	}
}

func TestSealedLayoutsLeaveMemory(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	for i := range maxCachedLayouts + 10 {
		f.add(1, 1, 10)
		if i%2 == 0 {
			f.seal()
		} else {
			f.checkpoint(f.Last().Index)
			testkit.Must(t, f.Roll())
		}
	}
	f.wantAll()
	if len(f.resident) != 1 || f.pool.layouts.Len() != maxCachedLayouts {
		t.Errorf("%d layouts are resident and %d cached", len(f.resident), f.pool.layouts.Len())
	}
}

func BenchmarkAppendAndSync(b *testing.B) {
	for _, size := range []int{1 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			l, err := NewPool(PoolConfig{TailCacheBytes: 32 << 20}).Create(filepath.Join(b.TempDir(), "log"), Checkpoint{})
			testkit.Must(b, err)
			e := makeEntry(0, 1, size)
			b.SetBytes(int64(size))
			for b.Loop() {
				e.Index++
				testkit.Must(b, l.Append([]Entry{e}), l.SyncTo(e.Index))
			}
			testkit.Must(b, l.Close())
		})
	}
}
