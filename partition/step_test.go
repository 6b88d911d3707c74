package partition

import (
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/testkit"
)

// checkStepBack compares a walk of any budget with the offsets of the records that it should count.
func checkStepBack(t *rapid.T, r *replica, committed bool, records []int64) {
	o := r.Offsets()
	step := Step{
		Before: rapid.Int64Range(0, o.HighWatermark+2).Draw(t, "before"), Floor: rapid.Int64Range(-o.HighWatermark, o.HighWatermark).Draw(t, "floor"),
		Records:  rapid.OneOf(rapid.Int64Range(1, 30), rapid.Just[int64](math.MaxInt64)).Draw(t, "records"),
		MaxBytes: rapid.SampledFrom([]int{1, 1 << 30}).Draw(t, "budget"), Committed: committed,
	}
	want := Stepped{Offset: max(step.Floor, o.LogStart)}
	records = slices.DeleteFunc(records, func(offset int64) bool { return offset < want.Offset || offset >= step.Before })
	want.Records = min(step.Records, int64(len(records)))
	if want.Records == step.Records {
		want.Offset = records[int64(len(records))-want.Records]
	}

	got := Stepped{Unfinished: true}
	for next := step; got.Unfinished; {
		part, err := r.StepBack(ctx, r, next)
		testkit.Must(t, err)
		if part.Unfinished && part.Offset >= next.Before {
			t.Fatalf("%+v made no progress", next)
		}
		got = Stepped{part.Offset, got.Records + part.Records, part.Unfinished}
		next.Before, next.Records = part.Offset, next.Records-part.Records
	}
	if got != want {
		t.Fatalf("%+v gave %+v, want %+v", step, got, want)
	}
}

func (m *model) stepBack(t *rapid.T) {
	committed := rapid.Bool().Draw(t, "committed")
	var records []int64
	for _, b := range m.batches {
		open := slices.ContainsFunc(m.producers[:], func(p modelProducer) bool { return slices.Contains(p.open, b) })
		for offset := b.offset; offset < b.end && !b.marker && (!committed || (!open && !b.aborted)); offset++ {
			records = append(records, offset)
		}
	}
	checkStepBack(t, m.replica, committed, records)
}

func (m *compactionModel) stepBack(t *rapid.T) {
	o := m.Offsets()
	var records []int64
	for _, record := range m.readKeyed(o.LogStart, 1<<20) {
		records = append(records, record.offset)
	}
	for _, record := range m.committed {
		if record.offset >= o.LastStable {
			records = append(records, record.offset)
		}
	}
	checkStepBack(t, m.replica, true, records)
}
