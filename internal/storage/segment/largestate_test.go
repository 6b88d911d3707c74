package segment

import (
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestASegmentGrowsToTheSizeOfALargeState(t *testing.T) {
	f := newFixture(t, PoolConfig{})
	f.SetSegmentBytes(4 << 10)
	f.add(1, 1, 100)
	testkit.Must(t, f.SaveCheckpoint(Checkpoint{Index: 1, Term: 1, State: make([]byte, 100<<10)}))
	f.add(150, 1, 1<<10)
	if segments := f.Segments(); len(segments) != 2 {
		t.Errorf("150 KiB beside a state of 100 KiB took %d segments", len(segments))
	}
}
