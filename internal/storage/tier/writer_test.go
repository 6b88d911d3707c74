package tier

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestAWriterGetsTheMemoryForAnObjectInOneStep(t *testing.T) {
	var w Writer
	data, allocated := make([]byte, 300<<10), 0
	for w.Begin(0); w.Room() > 0; {
		before := cap(w.object)
		w.Add(&statepb.TierBatch{Offset: w.EndOffset(), EndOffset: w.EndOffset() + 1}, data)
		if cap(w.object) != before {
			allocated += cap(w.object)
		}
	}
	if allocated > ObjectBytes*3/2 {
		t.Errorf("an object of %d bytes took %d", len(w.object), allocated)
	}
}
