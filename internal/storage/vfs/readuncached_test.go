package vfs

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

func TestAnUncachedReadGivesWhatAnOrdinaryOneDoes(t *testing.T) {
	const pageBytes, readBytes = 4 << 10, 128 << 10
	file, err := OS.Open(filepath.Join(t.TempDir(), "file"), Create)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	// The last bytes are only in the page cache, and end inside a page.
	want := make([]byte, 2*readBytes+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	if err := errors.Join(file.WriteUncached([][]byte{want[:2*readBytes]}, 0), file.WriteAt([][]byte{want[2*readBytes:]}, 2*readBytes)); err != nil {
		t.Fatal(err)
	}
	for _, offset := range []int{0, readBytes + pageBytes, 3 * readBytes, 1} {
		got, there := make([]byte, readBytes), want[min(offset, len(want)):min(offset+readBytes, len(want))]
		n, err := file.ReadUncached(got, int64(offset))
		if !bytes.Equal(got[:n], there) || (n == readBytes && err != nil) || (n < readBytes && !errors.Is(err, io.EOF)) {
			t.Errorf("at %d: read %d bytes, %v; want the %d that were written", offset, n, err, len(there))
		}
	}
}
