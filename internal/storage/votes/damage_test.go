package votes

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAFlippedBitGivesTheSameVotesOrErrDamaged(t *testing.T) {
	const seed, flips = 1, 300
	path, want := filled(t, 100)
	good, err := os.ReadFile(path)
	testkit.Must(t, err)
	random, detected := rand.New(rand.NewPCG(seed, 0)), 0
	for range flips {
		// Half go to the start of a page, where Bolt keeps its structure.
		at, bit := random.IntN(len(good)/4096)*4096+random.IntN([]int{96, 4096}[random.IntN(2)]), random.IntN(8)
		data := slices.Clone(good)
		data[at] ^= 1 << bit
		testkit.Must(t, os.Remove(path))
		testkit.Must(t, os.WriteFile(path, data, 0o600))
		if got, err := reopened(t, path); errors.Is(err, boltfile.ErrDamaged) {
			detected++
		} else if err != nil || !maps.Equal(got, want) {
			t.Fatalf("seed %d: bit %d of byte %d gave %v (%v)", seed, bit, at, got, err)
		}
	}
	if detected == 0 {
		t.Errorf("seed %d: no flip hit anything", seed)
	}
}

// Bolt trusts the page numbers and lengths at the start of each page. One wrong bit
// can lead it in a circle, or to the whole of the transaction before the last.
func TestNoFlipInBoltsStructureGivesOlderVotesOrExhaustsMemory(t *testing.T) {
	path, _ := filled(t, 100)
	want, err := load(vfs.OS, path)
	testkit.Must(t, err)
	good, err := os.ReadFile(path)
	testkit.Must(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Must(t, err)
	defer file.Close()
	set := func(at int, value byte) {
		_, err := file.WriteAt([]byte{value}, int64(at))
		testkit.Must(t, err)
	}
	for page := 0; page < len(good); page += 4096 {
		for at := page; at < page+48 && good[page+8] != 0; at++ { // a page of no kind was never used
			for bit := range 8 {
				set(at, good[at]^1<<bit)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				got, err := load(vfs.OS, path)
				runtime.ReadMemStats(&after)
				if !errors.Is(err, boltfile.ErrDamaged) && (err != nil || !reflect.DeepEqual(got, want)) {
					t.Fatalf("bit %d of byte %d gave other states (%v)", bit, at, err)
				}
				if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; mib > 8 {
					t.Fatalf("bit %d of byte %d took %d MiB", bit, at, mib)
				}
			}
			set(at, good[at])
		}
	}
}
