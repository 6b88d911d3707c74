package segment

import (
	"testing"
	"time"
)

func TestAppendsAreBulkOnlyWhileTheRateIsHigh(t *testing.T) {
	var w bulkWriter
	now := time.Unix(0, 0)
	// Each phase lasts three seconds, and the last is judged.
	for _, phase := range []struct {
		bytesPerSecond int
		bulk           bool
	}{{bulkBytesPerSecond / 2, false}, {2 * bulkBytesPerSecond, true}, {bulkBytesPerSecond / 2, false}} {
		for i := range 300 {
			now = now.Add(10 * time.Millisecond)
			if bulk := w.isBulk(phase.bytesPerSecond/100, now); i >= 200 && bulk != phase.bulk {
				t.Fatalf("after %d ms at %d bytes a second, bulk is %v", 10*i, phase.bytesPerSecond, bulk)
			}
		}
	}
}
