package segment

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// makeEntry returns an entry whose contents are a function of its arguments.
func makeEntry(index, term uint64, size int) Entry {
	var seed [32]byte
	byteOrder.PutUint64(seed[:], index)
	byteOrder.PutUint64(seed[8:], term)
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(payload)
	head := min(size, int(index%7))
	return Entry{Index: index, Term: term, Kind: uint8(index), Head: payload[:head], Body: payload[head:]}
}

func sameEntry(a, b Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Kind == b.Kind && bytes.Equal(a.Head, b.Head) && bytes.Equal(a.Body, b.Body)
}

func makeCheckpoint(index, term uint64) Checkpoint {
	e := makeEntry(index, term, 40)
	return Checkpoint{Index: index, Term: term, State: e.Body[:20], Lookup: e.Body[20:30]}
}

// wantEntries reads want through to its end, however Read splits it.
func wantEntries(t testkit.T, l *Log, want []Entry, maxBytes int) {
	t.Helper()
	for len(want) > 0 {
		got, err := l.Read(want[0].Index, want[len(want)-1].Index, maxBytes)
		if err != nil || len(got) == 0 || len(got) > len(want) {
			t.Fatalf("Read(%d) = %d entries, %v", want[0].Index, len(got), err)
		}
		var size int64
		for i, e := range got {
			size += e.frameBytes()
			if !sameEntry(e, want[i]) {
				t.Fatalf("entry %d differs from what was appended", want[i].Index)
			}
		}
		if len(got) > 1 && size > int64(maxBytes) {
			t.Fatalf("Read returned %d bytes with a limit of %d", size, maxBytes)
		}
		want = want[len(got):]
	}
}

// fixture is a log that starts at entry 1, on a disk that tests can spoil.
type fixture struct {
	*Log
	t       testing.TB
	path    string
	disk    *faultfs.FS
	meter   *meteredFS
	config  PoolConfig
	entries []Entry
}

func newFixture(t testing.TB, config PoolConfig) *fixture {
	t.Helper()
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "log"), config: config}
	var err error
	f.Log, err = f.boot(1).Create(f.path, Checkpoint{})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *fixture) boot(seed uint64) *Pool {
	f.disk = faultfs.New(seed, faultfs.SkipRealSync())
	f.meter = &meteredFS{FS: f.disk}
	f.config.FS = f.meter
	return NewPool(f.config)
}

// reopen closes the log and opens it in a new pool.
func (f *fixture) reopen() Recovery {
	f.t.Helper()
	testkit.Must(f.t, f.Close())
	return f.openIn(f.boot(1))
}

func (f *fixture) openIn(pool *Pool) Recovery {
	f.t.Helper()
	l, recovery, err := pool.Open(f.path)
	testkit.Must(f.t, err)
	f.Log = l
	return recovery
}

// next returns n entries to append, in the given term.
func (f *fixture) next(n int, term uint64, size int) []Entry {
	last := f.Last().Index
	f.entries = f.entries[:last]
	for i := range uint64(n) {
		f.entries = append(f.entries, makeEntry(last+1+i, term, size))
	}
	return f.entries[last:]
}

func (f *fixture) add(n int, term uint64, size int) {
	f.t.Helper()
	testkit.Must(f.t, f.Append(f.next(n, term, size)))
}

func (f *fixture) sync() {
	f.t.Helper()
	testkit.Must(f.t, f.SyncTo(math.MaxUint64))
}

func (f *fixture) checkpoint(index uint64) {
	f.t.Helper()
	testkit.Must(f.t, f.SaveCheckpoint(makeCheckpoint(index, f.entries[index-1].Term)))
}

// seal ends the active segment and gives it its final checkpoint.
func (f *fixture) seal() {
	f.t.Helper()
	testkit.Must(f.t, f.Roll())
	f.checkpoint(f.Last().Index)
}

func (f *fixture) wantAll() {
	f.t.Helper()
	wantEntries(f.t, f.Log, f.entries[f.BasePosition().Index:], 1<<20)
}

// edit changes a file behind the log's back.
func (f *fixture) edit(name string, change func([]byte) []byte) {
	f.t.Helper()
	path := filepath.Join(f.path, name)
	data, err := os.ReadFile(path)
	testkit.Must(f.t, err)
	testkit.Must(f.t, os.WriteFile(path, change(data), 0o600))
}

func (f *fixture) flip(name string, offset int) {
	f.t.Helper()
	f.edit(name, func(b []byte) []byte {
		b[offset] ^= 1 << (offset % 8)
		return b
	})
}

func (f *fixture) shorten(name string, size int) {
	f.t.Helper()
	testkit.Must(f.t, os.Truncate(filepath.Join(f.path, name), int64(size)))
}

func (f *fixture) delete(name string) {
	f.t.Helper()
	testkit.Must(f.t, os.Remove(filepath.Join(f.path, name)))
}

// files returns the contents of the log's directory.
func (f *fixture) files() map[string]string {
	f.t.Helper()
	names, err := vfs.OS.ReadDir(f.path)
	testkit.Must(f.t, err)
	files := map[string]string{}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(f.path, name))
		testkit.Must(f.t, err)
		files[name] = string(data)
	}
	return files
}

// failOn fails the given calls on paths that end in suffix.
func (f *fixture) failOn(suffix string, err error, ops ...faultfs.Op) {
	f.disk.FailWhen(func(op faultfs.Op, path string) error {
		for _, failing := range ops {
			if op == failing && strings.HasSuffix(path, suffix) {
				return err
			}
		}
		return nil
	})
}

// scrub returns the damage that Verify finds in a whole pass.
func (f *fixture) scrub() (found []DamageError) {
	f.t.Helper()
	for next := uint64(0); next <= f.Synced(); {
		var err error
		next, err = f.Verify(next, 100_000)
		if damage, ok := errors.AsType[*DamageError](err); ok {
			found = append(found, *damage)
		} else {
			testkit.Must(f.t, err)
		}
	}
	return found
}

// healthy reports whether nothing needs repair.
func (r Report) healthy() bool {
	return len(r.Damaged) == 0 && len(r.BadSidecars) == 0 && r.Loss == nil
}

func (f *fixture) inspect() Report {
	f.t.Helper()
	report, err := Inspect(vfs.OS, f.path)
	testkit.Must(f.t, err)
	return report
}
