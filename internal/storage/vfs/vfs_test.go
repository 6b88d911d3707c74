package vfs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestWriteAtTakesMoreBuffersThanOneSystemCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	file, err := OS.Open(path, Create)
	testkit.Must(t, err)
	var buffers [][]byte
	for i := range 3 * maxVectors {
		buffers = append(buffers, bytes.Repeat([]byte{byte(i)}, i%5))
	}
	want := append(make([]byte, 7), bytes.Join(buffers, nil)...)
	testkit.Must(t, file.WriteAt(buffers, 7), file.Sync(), file.Close())
	got, err := ReadFile(OS, path)
	testkit.Must(t, err)
	if !bytes.Equal(got, want) || !bytes.Equal(bytes.Join(buffers, nil), want[7:]) {
		t.Error("the file or the caller's buffers differ from what was written")
	}
}

func TestAShortWriteResumesInsideABuffer(t *testing.T) {
	for n := range 7 {
		rest := consume([][]byte{[]byte("ab"), []byte("cde"), []byte("f")}, n)
		if got := string(bytes.Join(rest, nil)); got != "abcdef"[n:] {
			t.Errorf("after %d bytes, %q is left", n, got)
		}
	}
}

func TestAtomicWriteReplacesTheFileAndLeavesNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "f")
	if _, err := ReadFile(OS, path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading a missing file = %v", err)
	}
	testkit.Must(t, MkdirDurable(OS, dir), MkdirDurable(OS, dir))
	testkit.Must(t, WriteFileAtomic(OS, path, []byte("longer")), WriteFileAtomic(OS, path, []byte("new")))
	data, readErr := os.ReadFile(path)
	names, listErr := OS.ReadDir(dir)
	free, freeErr := OS.FreeBytes(dir)
	testkit.Must(t, readErr, listErr, freeErr)
	if string(data) != "new" || !slices.Equal(names, []string{"f"}) || free <= 0 {
		t.Errorf("contents %q, names %q, %d bytes free", data, names, free)
	}
}

func TestADirectoryHasOneHolderAtATime(t *testing.T) {
	dir := t.TempDir()
	first, err := OS.Lock(dir)
	testkit.Must(t, err)
	if _, err := OS.Lock(dir); !errors.Is(err, ErrLocked) {
		t.Fatalf("second Lock = %v", err)
	}
	testkit.Must(t, first.Close())
	second, err := OS.Lock(dir)
	testkit.Must(t, err)
	testkit.Must(t, second.Close())
}
