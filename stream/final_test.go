package stream

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

func TestReviseForMustPassOnBothClocks(t *testing.T) {
	const hourMs = 3_600_000
	for name, test := range map[string]struct {
		eventMsPerMinute int64
		least, most      int64 // the final time after three hours
	}{
		"live":    {60_000, 2*hourMs - hourMs/8, 2 * hourMs},
		"replay":  {hourMs, 112 * hourMs, 120 * hourMs},
		"trickle": {1000, watermark.None, 180_000 - hourMs},
	} {
		c, finalMs := new(statepb.PipelineCheckpoint), watermark.None
		for minute := range int64(181) {
			c.WatermarkMs = minute * test.eventMsPerMinute
			finalMs = max(finalMs, expire(c, time.Hour, time.UnixMilli(minute*60_000)))
			if len(c.GetMarks()) > marksKept+1 {
				t.Fatalf("%s: %d marks are kept", name, len(c.GetMarks()))
			}
		}
		if finalMs < test.least || finalMs > test.most {
			t.Errorf("%s: the final time is %d, want from %d to %d", name, finalMs, test.least, test.most)
		}
	}
}
