package segment

import (
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/testkit"
)

// wantDamage checks that exactly first..last are unreadable, by every path.
func (f *fixture) wantDamage(first, last uint64) {
	f.t.Helper()
	want := DamageError{First: first, Last: last}
	wantEntries(f.t, f.Log, f.entries[:first-1], 1<<20)
	wantEntries(f.t, f.Log, f.entries[last:], 1<<20)
	for index := first; index <= last; index++ {
		_, err := f.Read(index, maxIndex, 1<<20)
		if got, ok := errors.AsType[*DamageError](err); !ok || got.First < first || got.First > index || got.Last < index || got.Last > last {
			f.t.Fatalf("Read(%d) = %v, want %v", index, err, &want)
		}
	}
	var scrubbed Report
	for _, damage := range f.scrub() {
		scrubbed.addDamage(damage)
	}
	if inspected := f.inspect().Damaged; !slices.Equal(scrubbed.Damaged, []DamageError{want}) || !slices.Equal(inspected, scrubbed.Damaged) {
		f.t.Fatalf("Verify found %v and Inspect %v, want %v", scrubbed.Damaged, inspected, want)
	}
}

// mend repairs as a broker would, with at most n entries from a peer at a time.
func (f *fixture) mend(n uint64) {
	f.t.Helper()
	for next, repairs := uint64(1), 0; next <= f.Synced(); repairs++ {
		var err error
		next, err = f.Verify(next, 1<<20)
		if damage, ok := errors.AsType[*DamageError](err); ok {
			next = damage.First
			err = f.Repair(f.entries[next-1 : min(next-1+n, uint64(len(f.entries)))])
		}
		testkit.Must(f.t, err)
		if repairs > 3*len(f.entries) {
			f.t.Fatalf("repairs make no progress at entry %d", next)
		}
	}
	f.wantAll()
	if damaged := f.inspect().Damaged; damaged != nil {
		f.t.Fatalf("after the repair, Inspect finds %v", damaged)
	}
}

func TestAFlippedBitCostsOneEntryAndIsRepaired(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.add(3, 1, smallPayload)
	f.seal()
	f.add(3, 2, smallPayload)
	f.checkpoint(6)
	for _, first := range []uint64{1, 4} {
		for offset := range 3 * smallFrame {
			f.flip(segmentName(first), offset)
			if offset%2 == 0 {
				f.wantRecoveredWhole()
			}
			index := first + uint64(offset/smallFrame)
			f.wantDamage(index, index)
			f.mend(1)
		}
	}
}

func (f *fixture) wantRecoveredWhole() {
	f.t.Helper()
	if loss := f.reopen().Loss; loss != nil || f.Last().Index != uint64(len(f.entries)) {
		f.t.Fatalf("the log ends at %d with loss %+v", f.Last().Index, loss)
	}
}

const mediumFrame = headerBytes + 3000

// sealedFixture has entries 1 to 60 in a sealed segment with three marks, and
// a checkpointed segment after it.
func sealedFixture(t testing.TB) *fixture {
	f := newFixture(t, PoolConfig{})
	f.add(30, 1, 3000)
	f.add(30, 2, 3000)
	f.seal()
	f.add(2, 2, 10)
	f.checkpoint(62)
	return f
}

func zero(from, to int) func([]byte) []byte {
	return func(b []byte) []byte {
		clear(b[from:to])
		return b
	}
}

func TestWideDamageIsRepairedWithOrWithoutTheSidecar(t *testing.T) {
	cases := map[string]struct {
		spoil       func(*fixture)
		first, last uint64
	}{
		"zeros at the start":  {func(f *fixture) { f.edit(segmentName(1), zero(0, 2*mediumFrame)) }, 1, 2},
		"zeros across a mark": {func(f *fixture) { f.edit(segmentName(1), zero(10*mediumFrame+99, 30*mediumFrame+1)) }, 11, 31},
		"zeros at the end":    {func(f *fixture) { f.edit(segmentName(1), zero(57*mediumFrame, 60*mediumFrame)) }, 58, 60},
		"short file":          {func(f *fixture) { f.shorten(segmentName(1), 20*mediumFrame+500) }, 21, 60},
		"missing file":        {func(f *fixture) { f.delete(segmentName(1)) }, 1, 60},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			for _, atATime := range []uint64{1, 100} {
				f := sealedFixture(t)
				c.spoil(f)
				f.wantRecoveredWhole()
				f.wantDamage(c.first, c.last)
				f.mend(atATime)

				sidecar := f.files()[sidecarName(1)]
				c.spoil(f)
				f.flip(sidecarName(1), 60)
				f.wantRecoveredWhole()
				f.wantDamage(c.first, c.last)
				f.mend(atATime)
				if bad := f.inspect().BadSidecars; !slices.Equal(bad, []uint64{1}) {
					t.Fatalf("bad sidecars = %v", bad)
				}
				testkit.WantError(t, f.DropBefore(61), ErrNoCheckpoint)
				f.checkpoint(60)
				if !f.inspect().healthy() || f.files()[sidecarName(1)] != sidecar {
					t.Fatal("the rewritten sidecar differs from the original")
				}
			}
		})
	}
}

func TestRandomDamageIsNeverServedAndAlwaysRepaired(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	for i := range 40 {
		f.add(1, uint64(1+i/9), []int{0, 10, 500, 70_000, 30, 9000, 0}[i%7])
	}
	f.seal()
	f.add(1, 9, 10)
	f.checkpoint(41)
	size := len(f.files()[segmentName(1)])
	rapid.Check(t, func(t *rapid.T) {
		for range rapid.IntRange(1, 4).Draw(t, "holes") {
			from := rapid.IntRange(0, size-1).Draw(t, "from")
			f.edit(segmentName(1), zero(from, min(size, from+rapid.IntRange(1, 90_000).Draw(t, "length"))))
		}
		if rapid.Bool().Draw(t, "sidecar") {
			f.delete(sidecarName(1))
		}
		f.wantRecoveredWhole()
		for _, want := range f.entries {
			got, err := f.Read(want.Index, want.Index, 0)
			if _, damaged := errors.AsType[*DamageError](err); !damaged && (err != nil || !sameEntry(got[0], want)) {
				t.Fatalf("Read(%d) = wrong entry or %v", want.Index, err)
			}
		}
		f.mend(rapid.Uint64Range(1, 50).Draw(t, "atATime"))
		f.checkpoint(40)
	})
}

func TestAnUnreadableSectorIsDamageAndIsRewritten(t *testing.T) {
	f := sealedFixture(t)
	f.meter.badPath, f.meter.badOffset = filepath.Join(f.path, segmentName(1)), 3*pageBytes+10
	if got, want := f.scrub(), []DamageError{{5, 5}, {6, 6}}; !slices.Equal(got, want) {
		t.Fatalf("Verify found %v, want %v", got, want)
	}
	f.mend(2)
}

func TestTheScrubSeesDamageThatTheCacheHides(t *testing.T) {
	f := newFixture(t, PoolConfig{TailCacheBytes: 1 << 20})
	f.add(2, 1, smallPayload)
	f.sync()
	f.add(1, 1, smallPayload)
	f.flip(segmentName(1), 2*smallFrame-1)
	f.flip(segmentName(1), 3*smallFrame-1)
	f.wantAll()
	if got := f.scrub(); !slices.Equal(got, []DamageError{{2, 2}}) {
		t.Fatalf("Verify found %v among the synced entries", got)
	}
}

func TestRepairRefusesOtherEntriesAndChangesNothing(t *testing.T) {
	f := sealedFixture(t)
	f.flip(segmentName(1), 2*mediumFrame-1)
	f.edit(segmentName(1), zero(4*mediumFrame, 7*mediumFrame))
	otherBytes := makeEntry(2, 7, 3000)
	otherBytes.Term = 1
	before := f.files()
	for name, entries := range map[string][]Entry{
		"another term":           {makeEntry(5, 2, 3000)},
		"other bytes":            {otherBytes},
		"too large for the hole": {makeEntry(5, 1, 4*3000)},
		"too small for the hole": {f.entries[4], f.entries[5], makeEntry(7, 1, 2999)},
		"from inside the hole":   f.entries[5:7],
	} {
		if err := f.Repair(entries); !errors.Is(err, ErrUnrepairable) || !maps.Equal(f.files(), before) {
			t.Errorf("%s: Repair = %v, or the files changed", name, err)
		}
	}
	f.mend(3)
}

func TestPowerCutDuringARepairSpreadsNoDamage(t *testing.T) {
	for call, finished := 1, false; !finished; call++ {
		f := sealedFixture(t)
		f.edit(segmentName(1), zero(4*mediumFrame, 7*mediumFrame))
		testkit.Must(t, f.Close())
		f.openIn(f.boot(uint64(call)))
		f.disk.PowerCutAtCall(call)
		finished = f.Repair(f.entries[2:10]) == nil
		testkit.Must(t, f.disk.PowerCut())
		_ = f.Close() // It fails after a cut.
		f.openIn(f.boot(1))
		for _, damage := range f.scrub() {
			if finished || damage.First < 5 || damage.Last > 7 {
				t.Fatalf("call %d: %v", call, &damage)
			}
		}
		f.mend(10)
	}
}

func TestInspectMeasuresALogAndWritesNothing(t *testing.T) {
	f := sealedFixture(t)
	f.add(2, 3, smallPayload)
	testkit.Must(t, f.Close())
	f.flip(segmentName(61), 2*(headerBytes+10)+headerBytes)
	before := f.files()
	want := Report{
		Last: Position{Term: 2, Index: 62}, Segments: 2, Entries: 62, Bytes: 60*mediumFrame + 2*(headerBytes+10),
		Loss: &Loss{Through: Position{Term: 3, Index: 64}},
	}
	if got := f.inspect(); !reflect.DeepEqual(got, want) || got.healthy() || !maps.Equal(f.files(), before) {
		t.Errorf("Inspect = %+v, or the files changed", got)
	}
}
