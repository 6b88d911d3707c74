package coordinator

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestATransactionTimesOutFromWhenTheLeaderFirstSawIt(t *testing.T) {
	seen, began := openSince(nil), time.Now()
	for i, round := range []struct {
		at          time.Duration
		epoch       int32
		afterSerial uint64
		open, want  bool
	}{
		{at: 0, open: true},
		{at: time.Minute, open: true},
		{at: 61 * time.Second, open: true, want: true},
		{at: 2 * time.Minute, epoch: 1, open: true},
		{at: 4 * time.Minute, epoch: 1, afterSerial: 9, open: true}, // a Kafka producer's next
		{at: 6 * time.Minute, epoch: 1, afterSerial: 9},
	} {
		state := &statepb.TransactionState{
			Current: &statepb.TransactionRef{Epoch: round.epoch}, Last: &statepb.Decision{Serial: round.afterSerial},
			TimeoutMs: time.Minute.Milliseconds(), StartedMs: began.AddDate(1, 0, 0).UnixMilli(),
		}
		if round.open {
			state.Participants = []*statepb.PartitionRef{{}}
		}
		if got := seen.timedOut([]*statepb.TransactionState{state}, began.Add(round.at))[0]; got != round.want {
			t.Errorf("round %d: timedOut is %v", i, got)
		}
	}
	if len(seen) > 0 {
		t.Errorf("%v is still remembered", seen)
	}
}
