package segment

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

func scanAll(data []byte) (intact int) {
	s := &scanner{file: memoryFile{data: data}, salt: testSalt, at: mark{index: 1}, limit: int64(len(data))}
	s.eachHeader(maxIndex, func(_ mark, h header) {
		if _, ok := s.entry(h); ok {
			intact++
		}
	})
	return intact
}

func TestALyingLengthWithAGoodChecksumAllocatesNothingForIt(t *testing.T) {
	spent := costly.Allocated(func() {
		for _, bodyBytes := range []uint32{MaxEntryBytes, math.MaxUint32} {
			if scanAll(header{index: 1, bodyBytes: bodyBytes}.appendTo(nil, testSalt)) != 0 {
				t.Errorf("a frame that lacks its %d bytes was read", bodyBytes)
			}
		}
		for at := 36; at < sidecarFixedBytes; at += 4 {
			lying := sampleSidecar()
			byteOrder.PutUint32(lying[at:], math.MaxUint32)
			if _, err := decodeSidecar(withChecksum(lying[:len(lying)-checksumBytes])); !errors.Is(err, errBadSidecar) {
				t.Errorf("a count of 4 billion at byte %d: %v", at, err)
			}
		}
	})
	if spent > MaxEntryBytes/2 {
		t.Errorf("allocated %d bytes", spent)
	}
}

func BenchmarkTenfold(b *testing.B) {
	costly.Tenfold(b, "frames", 1000, func(n int) func() {
		entries := make([]Entry, n)
		for i := range entries {
			entries[i] = Entry{Index: uint64(i + 1), Head: []byte("head"), Body: make([]byte, 1000)}
		}
		data := slices.Concat(encodeFrames(entries, testSalt, 0)...)
		return func() { testkit.WantEqual(b, "intact", []int{scanAll(data)}, n) }
	})
	costly.Tenfold(b, "damage that looks like headers", 100_000, func(n int) func() {
		data := bytes.Repeat([]byte{frameVersion}, n)
		return func() { scanAll(data) }
	})
	costly.Tenfold(b, "sidecar", 2000, func(n int) func() {
		s := sidecar{Checkpoint: Checkpoint{Index: uint64(n), State: make([]byte, 50*n)}, terms: termTable{{}}}
		for i := range n {
			s.layout.marks = append(s.layout.marks, mark{index: uint64(i + 1), offset: int64(i)})
		}
		s.layout.end.offset = int64(n)
		data := s.encode()
		return func() {
			_, err := decodeSidecar(data)
			testkit.Must(b, err)
		}
	})
}
