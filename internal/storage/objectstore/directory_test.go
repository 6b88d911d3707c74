package objectstore

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestDirectoryKeepsTheContract(t *testing.T) {
	t.Parallel()
	runContract(t, func(t *testing.T) Store { return openWith(t, filepath.Join(t.TempDir(), "not/yet")) })
}

// onFaults returns a store under dir, in folders that do not exist yet, and its disk.
func onFaults(dir string, seed uint64) (Store, *faultfs.FS) {
	disk := faultfs.New(seed, faultfs.SkipRealSync())
	return newDirectory(disk, filepath.Join(dir, "not/yet"), dir), disk
}

// modes returns the mode of everything under dir, by relative path.
func modes(t *testing.T, dir string) map[string]fs.FileMode {
	t.Helper()
	found := map[string]fs.FileMode{}
	testkit.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir {
			found[strings.TrimPrefix(path, dir+"/")] = info.Mode()
		}
		return err
	}))
	return found
}

func TestPowerCutLeavesTheOldObjectOrTheNew(t *testing.T) {
	t.Parallel()
	puts := []struct {
		name string
		data []byte
	}{{"log/1/a", pattern(1, 3000)}, {"log/1/a", pattern(2, 2000)}, {"log/2/b", pattern(3, 1500)}}
	for seed := range uint64(8) {
		for call, done := 1, false; !done; call++ {
			dir := t.TempDir()
			s, disk := onFaults(dir, seed<<8+uint64(call))
			disk.PowerCutAtCall(call)
			acknowledged, attempted := map[string][]byte{}, map[string][]byte{}
			for _, put := range puts {
				attempted[put.name] = put.data
				if err := s.Put(t.Context(), put.name, put.data[:700], put.data[700:]); err != nil {
					break
				}
				acknowledged[put.name] = put.data
			}
			done = !disk.IsCut()
			testkit.Must(t, disk.PowerCut())

			s, _ = onFaults(dir, 0)
			var present []string
			for name, latest := range attempted {
				got, err := s.Get(t.Context(), name, 1<<20)
				if acknowledged[name] == nil && errors.Is(err, fs.ErrNotExist) {
					continue
				}
				if err != nil || len(got) == 0 || !bytes.Equal(got, latest) && !bytes.Equal(got, acknowledged[name]) {
					t.Fatalf("seed %d, cut at call %d: %s has %d wrong bytes, error %v", seed, call, name, len(got), err)
				}
				present = append(present, name)
			}
			slices.Sort(present)
			wantList(t, s, "", "", present...)
		}
	}
}

func TestFailedPutLeavesNoFileAndItsRetryIsDurable(t *testing.T) {
	t.Parallel()
	data := pattern(1, 3000)
	for seed := range uint64(8) {
		for call := 1; ; call++ {
			dir := t.TempDir()
			s, disk := onFaults(dir, seed<<8+uint64(call))
			calls := 0
			disk.FailWhen(func(faultfs.Op, string) error {
				calls++
				if calls == call {
					return syscall.EIO
				}
				return nil
			})
			err := s.Put(t.Context(), "log/1/a", data)
			if calls < call {
				testkit.Must(t, err)
				break
			}
			disk.FailWhen(nil)
			wantPassing(t, err, "input/output error")
			for path, mode := range modes(t, dir) {
				if mode.IsRegular() && path != "not/yet/log/1/a" {
					t.Errorf("a failure of call %d left %s", call, path)
				}
			}
			// A new process finds folders that the last one never synced.
			if seed%2 == 0 {
				s = newDirectory(disk, filepath.Join(dir, "not/yet"), dir)
			}
			testkit.Must(t, s.Put(t.Context(), "log/1/a", data))
			testkit.Must(t, disk.PowerCut())
			s, _ = onFaults(dir, 0)
			wantObject(t, s, "log/1/a", data)
		}
	}
}

func TestDeleteIsDurableAndTakesEmptyFoldersAlong(t *testing.T) {
	t.Parallel()
	names := []string{"a/b/1", "a/b/2", "a/c/3"}
	for seed := range uint64(4) {
		for call, done := 1, false; !done; call++ {
			dir := t.TempDir()
			s, disk := onFaults(dir, seed<<8+uint64(call))
			putNames(t, s, append(names, "kept/4")...)
			calls := 0
			disk.FailWhen(func(faultfs.Op, string) error {
				calls++
				if calls == call {
					return syscall.EIO
				}
				return nil
			})
			for _, name := range names {
				if s.Delete(t.Context(), name) != nil {
					testkit.Must(t, s.Delete(t.Context(), name))
				}
			}
			done = calls < call
			testkit.Must(t, disk.PowerCut())
			s, _ = onFaults(dir, 0)
			wantList(t, s, "", "", "kept/4")
			if found := modes(t, dir+"/not/yet"); done && len(found) != 2 {
				t.Errorf("the deletes left %v", found)
			}
		}
	}
}

func TestDeleteSparesTheRootAndLinkedFolders(t *testing.T) {
	t.Parallel()
	root, elsewhere := t.TempDir(), t.TempDir()
	s := openWith(t, root)
	putNames(t, s, "only")
	testkit.Must(t, s.Delete(t.Context(), "only"))
	testkit.Must(t, os.Symlink(elsewhere, filepath.Join(root, "log")))
	putNames(t, s, "log/1", "log/2")
	testkit.Must(t, s.Delete(t.Context(), "log/1"))
	wantList(t, s, "", "", "log/2")
}

func TestFullDiskIsWorthAnotherTry(t *testing.T) {
	t.Parallel()
	s, disk := onFaults(t.TempDir(), 1)
	disk.SetFreeBytes(1000)
	putNames(t, s, "x")
	wantPassing(t, s.Put(t.Context(), "x", pattern(1, 2000)), "no space")
	wantObject(t, s, "x", []byte("x"))
	testkit.Must(t, s.Put(t.Context(), "y", pattern(1, 999)))
}

func TestUnusableDirectoryIsPermanent(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	testkit.Must(t, os.WriteFile(file, nil, 0o600))
	denied, disk := onFaults(t.TempDir(), 1)
	disk.FailWhen(func(faultfs.Op, string) error { return syscall.EACCES })
	for text, s := range map[string]Store{"not a directory": openWith(t, file), "permission denied": denied} {
		wantPermanent(t, s.Put(t.Context(), "runs/1"), nil, text)
		_, err := s.Get(t.Context(), "runs/1", 1)
		wantPermanent(t, err, nil, text)
		_, err = collect(t.Context(), s, "runs/", "")
		wantPermanent(t, err, nil, text)
	}
}

func TestUnreadableAncestorDoesNotStopAPut(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, disk := onFaults(dir, 1)
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSyncDir && path == filepath.Dir(dir) {
			return syscall.EACCES
		}
		return nil
	})
	putNames(t, s, "runs/1")
	wantObject(t, s, "runs/1", []byte("runs/1"))
}

func TestOnlyPutCreatesAndOnlyForItsOwner(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := newDirectory(vfs.OS, filepath.Join(dir, "new"), dir)
	_, err := s.Get(t.Context(), "runs/1", 1)
	wantPermanent(t, err, fs.ErrNotExist, dir)
	wantList(t, s, "runs/", "")
	if found := modes(t, dir); len(found) > 0 {
		t.Fatalf("reading made %v", found)
	}
	putNames(t, s, "runs/1")
	found := modes(t, dir)
	if len(found) != 3 || found["new"] != fs.ModeDir|0o700 || found["new/runs"] != fs.ModeDir|0o700 || found["new/runs/1"] != 0o600 {
		t.Errorf("writing made %v", found)
	}
}

func TestFoldersSortWithTheirSlash(t *testing.T) {
	t.Parallel()
	names := []string{"a!", "a-b-c/x", "a-b.c", "a-b/x", "a.b", "a/x-1", "a/x/y", "a0", "b-c/x", "b/x"}
	s, _ := onFaults(t.TempDir(), 1)
	putNames(t, s, names...)
	wantListsFromEveryPosition(t, s, names, "", "a/")
}

func TestListTouchesOnlyWhatItNeeds(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, disk := onFaults(dir, 1)
	putNames(t, s, backupNames...)
	var touched []string
	disk.FailWhen(func(op faultfs.Op, path string) error {
		touched = append(touched, string(op)+" "+strings.TrimPrefix(filepath.Clean(path), dir+"/not/yet/"))
		return nil
	})
	for _, err := range s.List(t.Context(), "log/", "log/02/000002/") {
		testkit.Must(t, err)
		break
	}
	want := []string{
		"readdir log", "stat log/02", "readdir log/02", "stat log/02/000002",
		"readdir log/02/000002", "stat log/02/000002/000000002000.data",
	}
	if !slices.Equal(touched, want) {
		t.Errorf("got the calls %q, want %q", touched, want)
	}
}
