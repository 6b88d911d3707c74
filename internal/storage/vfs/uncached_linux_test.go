package vfs

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func createFile(t *testing.T) (File, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	file, err := OS.Open(path, Create)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file, path
}

// More writers than stages, each with a reader at the end of its file, where cached and direct writes meet.
func TestUncachedAndOrdinaryAppendsMix(t *testing.T) {
	sizes := []int{0, 1, directBlockBytes - 1, directBlockBytes, 70_000, stageBytes + 1}
	var writers sync.WaitGroup
	for seed := range byte(maxStages + 2) {
		file, path := createFile(t)
		writers.Go(func() {
			source := rand.NewChaCha8([32]byte{seed})
			random := rand.New(source)
			var want []byte
			for range 8 {
				data := make([]byte, sizes[random.IntN(len(sizes))])
				_, _ = source.Read(data)
				write, cut := file.WriteUncached, random.IntN(len(data)+1)
				if random.IntN(3) == 0 {
					write = file.WriteAt
				}
				var reader sync.WaitGroup
				last := want[max(len(want)-100, 0):]
				reader.Go(func() {
					got := make([]byte, len(last))
					if _, err := file.ReadAt(got, int64(len(want)-len(last))); err != nil || !bytes.Equal(got, last) {
						t.Errorf("seed %d: the bytes before a write changed during it: %v", seed, err)
					}
				})
				if err := write([][]byte{data[:cut], nil, data[cut:]}, int64(len(want))); err != nil {
					t.Error(err)
				}
				reader.Wait()
				want = append(want, data...)
			}
			if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
				t.Errorf("seed %d: the file has %d bytes, which are not the %d written: %v", seed, len(got), len(want), err)
			}
		})
	}
	writers.Wait()
}

func TestAnUncachedWriteLeavesOnlyItsLastPageInTheCache(t *testing.T) {
	file, path := createFile(t)
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_DIOALIGN, &stat); err != nil || stat.Dio_offset_align == 0 {
		t.Skip("the file system does not say that it has direct I/O")
	}
	// The write follows the open file, not its name.
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if err := file.WriteUncached([][]byte{make([]byte, 1<<20+1)}, 0); err != nil {
		t.Fatal(err)
	}
	var cached unix.Cachestat_t
	if err := unix.Cachestat(uint(file.(osFile).Fd()), &unix.CachestatRange{}, &cached, 0); err != nil {
		t.Skip("cachestat needs Linux 6.5:", err)
	}
	if size, _ := file.Size(); cached.Cache != 1 || size != 1<<20+1 {
		t.Errorf("%d pages are cached, of a file of %d bytes", cached.Cache, size)
	}
}

func TestUncacheKeepsThePageThatTheNextAppendFills(t *testing.T) {
	for _, size := range []int{100, 1<<20 + 100} {
		file, _ := createFile(t)
		if err := errors.Join(file.WriteAt([][]byte{make([]byte, size)}, 0), file.Sync()); err != nil {
			t.Fatal(err)
		}
		file.Uncache(int64(size))
		var cached unix.Cachestat_t
		if err := unix.Cachestat(uint(file.(osFile).Fd()), &unix.CachestatRange{Off: uint64(size - 1), Len: 1}, &cached, 0); err != nil {
			t.Skip("cachestat needs Linux 6.5:", err)
		}
		if cached.Cache != 1 {
			t.Errorf("the last page of %d bytes has left the cache", size)
		}
	}
}
