package faultfs

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// bench is a file system and a directory to use it in.
type bench struct {
	*FS
	t   *testing.T
	dir string
}

// newBench makes even seeds in memory and odd ones on the real disk, so that one model is tested on both.
func newBench(t *testing.T, seed uint64) bench {
	if seed%2 == 0 {
		disk := NewDisk(seed)
		testkit.Must(t, disk.Raw().MkdirAll("/bench"))
		return bench{FS: disk.Boot(), t: t, dir: "/bench"}
	}
	return bench{FS: New(seed, SkipRealSync()), t: t, dir: t.TempDir()}
}

func (b bench) ok(errs ...error) {
	b.t.Helper()
	testkit.Must(b.t, errors.Join(errs...))
}

func (b bench) path(name string) string { return filepath.Join(b.dir, name) }

// create makes a file with synced contents, under a name that is not synced.
func (b bench) create(name, contents string) vfs.File {
	b.t.Helper()
	file, err := b.Open(b.path(name), vfs.Create)
	b.ok(err)
	b.t.Cleanup(func() { b.ok(file.Close()) })
	b.ok(write(file, 0, contents), file.Sync())
	return file
}

func (b bench) durable(name, contents string) vfs.File {
	b.t.Helper()
	file := b.create(name, contents)
	b.ok(b.SyncDir(filepath.Dir(b.path(name))))
	return file
}

func write(file vfs.File, offset int64, data string) error {
	return file.WriteAt([][]byte{[]byte(data)}, offset)
}

// state describes the directory, as in "a=1 d/ d/b=2".
func (b bench) state() string {
	var parts []string
	var walk func(dir string)
	walk = func(dir string) {
		names, err := b.behind().ReadDir(b.path(dir))
		b.ok(err)
		for _, name := range names {
			name = filepath.Join(dir, name)
			if info, _ := b.behind().Stat(b.path(name)); info.IsDir {
				parts = append(parts, name+"/")
				walk(name)
				continue
			}
			data, err := vfs.ReadFile(b.behind(), b.path(name))
			b.ok(err)
			parts = append(parts, name+"="+strings.ReplaceAll(string(data), "\x00", "_"))
		}
	}
	walk("")
	return strings.Join(parts, " ")
}

// behind returns a view behind the file system's back.
func (b bench) behind() vfs.FS {
	if m, ok := b.medium.(*memory); ok {
		return (&Disk{device: b.device, memory: m}).Raw()
	}
	return vfs.OS
}

// outcomes returns the states that a power cut leaves after work, over many seeds.
func outcomes(t *testing.T, work func(bench)) []string {
	seen := []map[string]bool{{}, {}}
	for seed := range uint64(300) {
		b := newBench(t, seed)
		work(b)
		b.ok(b.PowerCut())
		seen[seed%2][b.state()] = true
	}
	if !maps.Equal(seen[0], seen[1]) {
		t.Errorf("in memory the states are %v, and on the real disk %v", seen[0], seen[1])
	}
	return slices.Sorted(maps.Keys(seen[0]))
}

func TestPowerCutLeavesEveryPossibleStateAndNoOther(t *testing.T) {
	cases := map[string]struct {
		work func(bench)
		want []string
	}{
		"synced": {func(b bench) { b.durable("a", "1") }, []string{"a=1"}},
		"append": {
			func(b bench) { b.ok(write(b.durable("a", "1"), 1, "23")) },
			[]string{"a=1", "a=123", "a=1__"},
		},
		"overwrites in any order": {
			func(b bench) { f := b.durable("a", "12"); b.ok(write(f, 0, "x"), write(f, 1, "y")) },
			[]string{"a=12", "a=1y", "a=x2", "a=xy"},
		},
		"truncation":          {func(b bench) { b.ok(b.durable("a", "123").Truncate(1)) }, []string{"a=1", "a=123"}},
		"create":              {func(b bench) { b.create("a", "1") }, []string{"", "a=1"}},
		"create over another": {func(b bench) { b.durable("a", "123"); b.create("a", "4") }, []string{"a=4"}},
		"removes in any order": {
			func(b bench) {
				b.durable("a", "1")
				b.durable("b", "2")
				b.ok(b.Remove(b.path("a")), b.Remove(b.path("b")))
			},
			[]string{"", "a=1", "a=1 b=2", "b=2"},
		},
		"remove and create again": {
			func(b bench) { b.durable("a", "1"); b.ok(b.Remove(b.path("a"))); b.create("a", "2") },
			[]string{"", "a=1", "a=2"},
		},
		"rename": {
			func(b bench) { b.durable("a", "1"); b.durable("b", "2"); b.ok(b.Rename(b.path("a"), b.path("b"))) },
			[]string{"a=1 b=2", "b=1"},
		},
		"rename of unsynced contents": {
			func(b bench) {
				b.ok(write(b.create("a", ""), 0, "1"), b.Rename(b.path("a"), b.path("b")), b.SyncDir(b.dir))
			},
			[]string{"b=", "b=1", "b=_"},
		},
		"synced file in an unsynced directory": {
			func(b bench) { b.ok(b.MkdirAll(b.path("d/e"))); b.durable("d/e/a", "1") },
			[]string{"", "d/", "d/ d/e/ d/e/a=1"},
		},
		"durable directories": {
			func(b bench) { b.ok(vfs.MkdirDurable(b, b.path("d/e"))) },
			[]string{"d/ d/e/"},
		},
		"remove all": {
			func(b bench) {
				b.ok(vfs.MkdirDurable(b, b.path("d")))
				b.durable("d/a", "1")
				b.ok(b.RemoveAll(b.path("d")))
			},
			[]string{"", "d/", "d/ d/a=1"},
		},
		"changes behind its back": {
			func(b bench) {
				b.ok(write(b.durable("a", "1"), 1, "2"), b.behind().Remove(b.path("a")), vfs.WriteFileAtomic(b.behind(), b.path("b"), []byte("3")))
			},
			[]string{"b=3"},
		},
		"sync that succeeds after a failed one": {
			func(b bench) { b.ok(b.afterFailedSync().Sync()) },
			[]string{"a=123", "a=1__"},
		},
		"write again after a failed sync": {
			func(b bench) { f := b.afterFailedSync(); b.ok(f.Sync(), write(f, 1, "2"), f.Sync()) },
			[]string{"a=123", "a=12_"},
		},
		"truncation after a failed sync": {
			func(b bench) { f := b.afterFailedSync(); b.ok(f.Truncate(1), f.Sync()) },
			[]string{"a=1"},
		},
		"write during a sync": {
			func(b bench) {
				f := b.durable("a", "1")
				b.FailWhen(func(Op, string) error { b.FailWhen(nil); return write(f, 0, "2") })
				b.ok(f.Sync())
			},
			[]string{"a=1", "a=2"},
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			if got := outcomes(t, c.work); !slices.Equal(got, c.want) {
				t.Errorf("states = %q, want %q", got, c.want)
			}
		})
	}
}

// afterFailedSync returns a file that reads "123", of which "1" is durable.
func (b bench) afterFailedSync() vfs.File {
	file := b.durable("a", "1")
	b.ok(write(file, 1, "23"))
	b.FailWhen(func(Op, string) error { return syscall.EIO })
	if err := file.Sync(); !errors.Is(err, syscall.EIO) || b.state() != "a=123" {
		b.t.Fatalf("Sync = %v and left %q", err, b.state())
	}
	b.FailWhen(nil)
	return file
}

func TestWritesTearAtSectorsOnly(t *testing.T) {
	old, fresh := strings.Repeat("o", sectorBytes), strings.Repeat("n", sectorBytes)
	got := outcomes(t, func(b bench) { b.ok(write(b.durable("a", old+old), 0, fresh+fresh)) })
	want := []string{"a=" + fresh + fresh, "a=" + fresh + old, "a=" + old + fresh, "a=" + old + old}
	if !slices.Equal(got, want) {
		t.Errorf("states = %q", got)
	}
}

func TestTheSameSeedLeavesTheSameState(t *testing.T) {
	run := func() string {
		b := newBench(t, 7)
		for i := range 20 {
			b.ok(write(b.create(fmt.Sprint(i), ""), 0, strings.Repeat("x", 3000)))
		}
		b.ok(b.SyncDir(b.dir), b.PowerCut())
		return b.state()
	}
	if first, second := run(), run(); first != second {
		t.Error("two runs differ")
	}
}

func TestAtomicWriteLeavesOldOrNewAtEveryStep(t *testing.T) {
	for call, finished := 1, false; !finished; call++ {
		for seed := range uint64(20) {
			b := newBench(t, seed)
			b.durable("a", "old")
			b.PowerCutAtCall(call)
			err := vfs.WriteFileAtomic(b, b.path("a"), []byte("new"))
			if finished = !b.IsCut(); finished != (err == nil) {
				t.Fatalf("call %d: error %v, yet finished is %v", call, err, finished)
			}
			b.ok(b.PowerCut())
			data, err := vfs.ReadFile(b.behind(), b.path("a"))
			if string(data) != "new" && (finished || string(data) != "old") {
				t.Fatalf("call %d, seed %d: the file holds %q (%v)", call, seed, data, err)
			}
		}
	}
}

func TestNothingWorksAfterAPowerCut(t *testing.T) {
	b := bench{FS: New(1), t: t, dir: t.TempDir()}
	file := b.durable("a", "1")
	b.ok(b.PowerCut())
	_, readErr := file.ReadAt(make([]byte, 1), 0)
	_, openErr := b.Open(b.path("b"), vfs.Create)
	for i, err := range []error{
		readErr, openErr, write(file, 0, "2"), file.Truncate(0), file.Sync(), b.SyncDir(b.dir),
		b.MkdirAll(b.path("d")), b.Remove(b.path("a")), b.RemoveAll(b.dir), b.Rename(b.path("a"), b.path("b")),
	} {
		if !errors.Is(err, ErrPowerCut) {
			t.Errorf("call %d = %v", i, err)
		}
	}
	if got := b.state(); got != "a=1" {
		t.Errorf("state = %q", got)
	}
}

func TestOnlyChosenCallsFail(t *testing.T) {
	b := newBench(t, 1)
	bad, good := b.durable("bad", ""), b.durable("good", "")
	b.FailWhen(func(op Op, path string) error {
		if op == OpWrite && path == b.path("bad") {
			return syscall.EIO
		}
		return nil
	})
	if err := write(bad, 0, "123"); !errors.Is(err, syscall.EIO) {
		t.Errorf("write = %v", err)
	}
	b.ok(bad.Sync(), write(good, 0, "123"))
	if data, _ := vfs.ReadFile(b.behind(), b.path("bad")); !slices.Contains([]string{"", "1", "12", "123"}, string(data)) {
		t.Errorf("the failed write left %q", data)
	}
}

func TestFullDiskRefusesGrowthUntilSpaceIsFreed(t *testing.T) {
	b := newBench(t, 1)
	b.durable("old", "1234")
	file := b.durable("a", "")
	wantFree := func(want int64) {
		t.Helper()
		if free, err := b.FreeBytes(b.dir); err != nil || free != want {
			t.Fatalf("FreeBytes = %d, %v; want %d", free, err, want)
		}
	}
	b.SetFreeBytes(3)
	if err := write(file, 0, "abcde"); !errors.Is(err, syscall.ENOSPC) || b.state() != "a=abc old=1234" {
		t.Fatalf("write = %v and left %q", err, b.state())
	}
	wantFree(0)
	b.ok(write(file, 0, "xyz"), b.Remove(b.path("old")), file.Truncate(2))
	wantFree(5)
	b.ok(write(file, 2, "12345"))
	b.SetFreeBytes(-1)
	b.ok(write(file, 7, "more"))
}
