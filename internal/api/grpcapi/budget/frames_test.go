package budget

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestThePauseLimitReturnsWithDataOrTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pauseLimit
		want := func(left time.Duration) {
			t.Helper()
			if got := p.left(); got != left {
				t.Fatalf("%v is left, want %v", got, left)
			}
		}
		p.spend(maxPause / 4)
		p.advance(windowBytes - 1)
		want(maxPause * 3 / 4)
		p.advance(1)
		want(maxPause)
		p.spend(maxPause)
		time.Sleep(maxPause)
		p.spend(0) // a refusal without a wait must not put the return off
		want(0)
		time.Sleep(time.Nanosecond)
		want(maxPause)
	})
}

func TestSplitterFindsMessagesHoweverTheyAreCut(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var data []byte
	var want, got []int
	for range 1000 {
		want = append(want, random.IntN(20))
		data = binary.BigEndian.AppendUint32(append(data, 0), uint32(want[len(want)-1]))
		data = append(data, make([]byte, want[len(want)-1])...)
	}
	var s splitter
	ends := 0
	for len(data) > 0 {
		piece := data[:min(1+random.IntN(30), len(data))]
		for data = data[len(piece):]; len(piece) > 0; {
			var began, ended bool
			piece, began, ended = s.next(piece)
			if began {
				got = append(got, s.left)
			}
			if ended {
				ends++
			}
		}
	}
	if !slices.Equal(got, want) || ends != len(want) {
		t.Fatalf("found lengths %v and %d ends, want %v", got, ends, want)
	}
}
