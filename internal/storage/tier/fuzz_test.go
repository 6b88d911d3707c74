package tier

import (
	"errors"
	"hash/crc32"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The checksum is made to fit, so that the input reaches the parser.
func FuzzDecode(f *testing.F) {
	f.Add(appendNode([]byte("batch"), &statepb.TierNode{Batches: []*statepb.TierBatch{{Length: 2}, {Length: 3}}}, new(statepb.Extent)))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, stored []byte) {
		node, err := decode(&statepb.Extent{Checksum: crc32.Checksum(stored, castagnoli)}, stored)
		if err != nil {
			if !errors.Is(err, ErrDamaged) {
				t.Fatalf("got %v", err)
			}
			return
		}
		bytes := 0
		for _, data := range node.All() {
			bytes += len(data)
		}
		if bytes != len(node.data) {
			t.Fatalf("the batches have %d of %d bytes", bytes, len(node.data))
		}
	})
}

func FuzzParseName(f *testing.F) {
	f.Add(newName("c/t/0/", 7, 2, true), int64(7), uint64(2))
	f.Add("c/brokers/1", int64(0), uint64(0))
	f.Fuzz(func(t *testing.T, text string, end int64, term uint64) {
		if name, ours := ParseName(text); ours && name.String() != text {
			t.Fatalf("%q was taken for %v", text, name)
		}
		if name, ours := ParseName(newName("c/", max(end, 0), term, false)); !ours || name.EndOffset != max(end, 0) || name.Term != term || name.Page {
			t.Fatalf("the end %d and the term %d came back as %v", end, term, name)
		}
	})
}
