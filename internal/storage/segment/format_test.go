package segment

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

const testSalt = 0x04030201

func withChecksum(b []byte) []byte {
	return byteOrder.AppendUint32(slices.Clip(b), crc32.Checksum(b, castagnoli))
}

func sampleFrame() []byte {
	e := Entry{Index: 7, Term: 3, Kind: 9, Head: []byte("h"), Body: []byte("body")}
	return slices.Concat(encodeFrames([]Entry{e}, testSalt, 5)...)
}

func sampleSidecar() []byte {
	s := sidecar{
		Checkpoint: Checkpoint{Index: 7, Term: 3, State: []byte("state"), Lookup: []byte("lookup")},
		salt:       testSalt, sealed: true,
		layout: layout{marks: []mark{{index: 5}}, end: mark{index: 8, offset: 200}},
		terms:  termTable{{Term: 2, Index: 4}, {Term: 3, Index: 6}},
	}
	return s.encode()
}

// Logs on disk outlive the code. A change here needs a new version number.
func TestTheFormatsAreAsDocumented(t *testing.T) {
	unhex := func(s string) []byte {
		b, err := hex.DecodeString(s)
		testkit.Must(t, err)
		return b
	}
	fields := unhex("01" + "09" + "0000" + "0700000000000000" + "0300000000000000" + "0500000000000000" + "01000000" + "04000000")
	fields = byteOrder.AppendUint32(fields, crc32.Checksum([]byte("hbody"), castagnoli))
	frame := slices.Concat(byteOrder.AppendUint32(nil, crc32.Update(testSalt, castagnoli, fields)), fields, []byte("hbody"))
	if got := sampleFrame(); !bytes.Equal(got, frame) {
		t.Errorf("frame = %x, want %x", got, frame)
	}
	checkpoint := withChecksum(slices.Concat([]byte("MPCK"), unhex(
		"0100"+"0100"+"01020304"+"0700000000000000"+"0300000000000000"+"c800000000000000"+
			"01000000"+"02000000"+"05000000"+"06000000"+
			"0500000000000000"+"0000000000000000"+
			"0400000000000000"+"0200000000000000"+"0600000000000000"+"0300000000000000"), []byte("statelookup")))
	if got := sampleSidecar(); !bytes.Equal(got, checkpoint) {
		t.Errorf("sidecar = %x, want %x", got, checkpoint)
	}
}

// memoryFile is a segment file that can only be read.
type memoryFile struct {
	vfs.File
	data []byte
}

func (f memoryFile) ReadAt(b []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(b, offset)
}

func FuzzFrames(f *testing.F) {
	f.Add(sampleFrame(), uint16(0))
	f.Add(slices.Concat(sampleFrame(), encodeFrames([]Entry{{Index: 8, Term: 3}}, testSalt, 7)[0]), uint16(49))
	f.Fuzz(func(t *testing.T, data []byte, signed uint16) {
		// A fuzzer cannot guess a checksum, so one header is given a right one.
		data = slices.Clone(data)
		if b := data[min(int(signed), len(data)):]; len(b) >= headerBytes {
			byteOrder.PutUint32(b, crc32.Update(testSalt, castagnoli, b[versionOffset:headerBytes]))
		}
		s := &scanner{file: memoryFile{data: data}, salt: testSalt, at: mark{index: 7}, limit: int64(len(data))}
		previous := mark{offset: -1}
		s.eachHeader(maxIndex, func(at mark, h header) {
			if at.index <= previous.index || at.offset <= previous.offset {
				t.Fatalf("the scan went from %+v to %+v", previous, at)
			}
			previous = at
			encoded := h.appendTo(nil, testSalt)
			if e, ok := s.entry(h); ok {
				encoded = slices.Concat(encodeFrames([]Entry{e}, testSalt, h.synced)...)
			}
			if !bytes.HasPrefix(data[at.offset:], encoded) {
				t.Fatalf("the frame at %+v does not encode to the bytes it came from", at)
			}
		})
		testkit.Must(t, s.err)
	})
}

func FuzzCheckpoint(f *testing.F) {
	for _, b := range [][]byte{sampleSidecar(), (&sidecar{wiping: true}).encode()} {
		f.Add(b[:len(b)-checksumBytes])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, data := range [][]byte{body, withChecksum(body)} {
			s, err := decodeSidecar(data)
			if err != nil {
				continue
			}
			if !bytes.Equal(s.encode(), data) {
				t.Fatal("the checkpoint does not encode to the bytes it came from")
			}
			if len(s.layout.marks) == 0 {
				continue
			}
			before, after := s.layout.around(s.Index)
			if before.index > s.Index || after.index <= s.Index || s.terms.from(s.layout.first()).at(s.Index) != s.Term {
				t.Fatalf("lookups fail in %+v", s)
			}
		}
	})
}
