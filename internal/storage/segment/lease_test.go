package segment

import (
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestEverySizeHasOneClassOfWholePages(t *testing.T) {
	sizes := map[int]int{}
	for bytes := minLeasedBytes; bytes <= maxLeasedBytes; bytes += pageBytes / 4 {
		class, classBytes := sizeClass(bytes)
		again, _ := sizeClass(classBytes)
		if classBytes < bytes || 4*classBytes > 5*bytes || classBytes%pageBytes != 0 || again != class || class >= len(spareBuffers) {
			t.Fatalf("%d bytes are in class %d of %d bytes, which is given back to class %d", bytes, class, classBytes, again)
		}
		if other, seen := sizes[class]; seen && other != classBytes {
			t.Fatalf("class %d has %d bytes and %d", class, other, classBytes)
		}
		sizes[class] = classBytes
	}
}

func TestLeasedEntriesLastWhileOtherLeasesComeAndGo(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	for _, size := range []int{100, 20_000, minUncachedBytes + 1, 300_001} {
		f.add(4, 1, size)
	}
	f.sync()
	last := f.Last().Index
	for _, maxBytes := range []int{1, 200_000, 1 << 20} {
		var kept Lease
		var entries []Entry
		for next := uint64(1); next <= last; next = uint64(len(entries)) + 1 {
			read, err := f.ReadLeased(&kept, next, last, maxBytes)
			testkit.Must(t, err)
			entries = append(entries, read...)

			var brief Lease
			_, err = f.ReadLeased(&brief, min(next+1, last), last, maxBytes)
			testkit.Must(t, err)
			brief.Release()
			brief.Release()
		}
		if !slices.EqualFunc(entries, f.entries, sameEntry) {
			t.Errorf("with a limit of %d bytes, the entries differ from what was appended", maxBytes)
		}
		kept.Release()
	}
}
