package wait

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAlarmIsNeverLateWhateverTheWaitsBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alarm Alarm
		ready, began := make(chan struct{}, 1), time.Now()
		for i, step := range []struct {
			ready       bool
			limit, want time.Duration
		}{{true, 9, 0}, {false, 2, 2}, {false, 3, 3}, {true, 5, 3}, {false, 8, 5}, {false, 8, 8}, {false, 1, 8}} {
			if step.ready {
				Notify(ready)
			}
			alarm.Wait(t.Context(), ready, began.Add(step.limit))
			if got := time.Since(began); got != step.want {
				t.Fatalf("wait %d ended at %v, want %v", i, got, step.want)
			}
		}
	})
}
