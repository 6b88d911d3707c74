package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// Otherwise the next batch of a producer that has since been forgotten would be out of sequence.
func TestARefusedBatchHoldsUpOnlyThoseSoonAfterItsLastTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u unacknowledged
		for i, step := range []struct {
			after    time.Duration
			sequence int32
			follows  bool
		}{{0, 20, false}, {0, 21, true}, {followWindow, 20, false}, {followWindow, 21, true}, {time.Second, 25, false}, {0, 26, true}} {
			time.Sleep(step.after)
			var builder batch.Builder
			builder.Add(batch.Record{})
			data := builder.Finish(batch.Options{Producer: batch.Producer{ID: 7, Sequence: step.sequence}})
			if follows, _ := u.enter("t", 0, data); follows != step.follows {
				t.Errorf("step %d: sequence %d follows: %t", i, step.sequence, follows)
			}
		}
	})
}
