package boltlog

import (
	"errors"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAFlippedBitGivesTheSameLogOrErrUnrepairable(t *testing.T) {
	const seed, flips = 1, 300
	s, l, want := filled(t)
	testkit.Must(t, l.Close())
	good, err := os.ReadFile(s.path)
	testkit.Must(t, err)
	random, detected := rand.New(rand.NewPCG(seed, 0)), 0
	for range flips {
		// Half go to the start of a page, where Bolt keeps its structure.
		at, bit := random.IntN(len(good)/4096)*4096+random.IntN([]int{96, 4096}[random.IntN(2)]), random.IntN(8)
		data := slices.Clone(good)
		data[at] ^= 1 << bit
		testkit.Must(t, s.Remove())
		testkit.Must(t, os.WriteFile(s.path, data, 0o600))
		if got, err := reopened(t, s); errors.Is(err, segment.ErrUnrepairable) {
			detected++
		} else if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: bit %d of byte %d gave %v (%v)", seed, bit, at, got, err)
		}
	}
	if detected == 0 {
		t.Errorf("seed %d: no flip hit anything", seed)
	}
}
