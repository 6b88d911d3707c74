package partition

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestASeekByEitherClockReadsIndexesAndNotTheLog(t *testing.T) {
	const segments, perSegment, target = 64, 32, 1500
	r := newReplica(t, nil)
	for i := range int64(segments * perSegment) {
		eventMs := i ^ 7 // falling within each eight
		r.commit(appendCommand(epochMs+i, eventMs, 0), encode(batch.Options{Producer: batch.NoProducer}, markBytes/4, eventMs))
		if (i+1)%perSegment == 0 {
			r.roll()
		}
	}
	for clock, want := range map[Clock]Hit{AppendTime: {true, target, epochMs + target}, EventTime: {true, target &^ 7, target | 7}} {
		r.restart()
		r.reads = 0
		hit, err := r.Seek(ctx, r, clock, want.TimeMs)
		// A binary search of the segments, then that segment's index and the entries after one mark.
		testkit.Must(t, err)
		if hit != want || r.reads > 10 {
			t.Errorf("clock %d found %+v in %d reads, want %+v", clock, hit, r.reads, want)
		}
	}
}
