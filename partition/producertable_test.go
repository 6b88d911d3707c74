package partition

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// The model is the rule as it is stated: a list in order of activity, which is walked from its start each time.
func TestProducersAreForgottenAsByAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ps producers
		ps.load(nil, 0)
		var model []producer
		open, nowMs := map[int64]bool{}, epochMs
		for step := range int64(60) {
			// Times can go back, since an entry that stores nothing does not move the partition's clock.
			nowMs += rapid.SampledFrom([]int64{0, 1, retryWindowMs, -retryWindowMs, producerWindowMs}).Draw(t, "pause")
			id := rapid.Int64Range(0, 9).Draw(t, "id")
			p, _ := ps.table.get(id)
			if rapid.Bool().Draw(t, "marker") {
				p.markerSerial, open[id] = uint64(step), false
				ps.open.end(id)
			} else {
				p.remember(recentBatch{int32(step), 1, step, nowMs})
				if !open[id] && rapid.Bool().Draw(t, "transactional") {
					open[id] = true
					ps.open.begin(id, &openTransaction{firstOffset: step})
				}
			}
			ps.touch(&p, nowMs)
			model = append(slices.DeleteFunc(model, func(old producer) bool { return old.id == id }), p)

			crowd, keepRecent := rapid.IntRange(1, 8).Draw(t, "crowd"), rapid.Bool().Draw(t, "keep")
			ps.forget(nowMs, crowd, keepRecent)
			for i := 0; i < len(model)-1; {
				idleMs := nowMs - model[i].activeMs
				expired := idleMs > producerWindowMs && !keepRecent // Otherwise so few are all among the lasting.
				if displaced := len(model) > crowd && (idleMs > retryWindowMs || !keepRecent); !displaced && !expired {
					break
				} else if open[model[i].id] {
					i++
				} else {
					model = slices.Delete(model, i, i+1)
				}
			}
			var got []producer
			for id := range ps.table.after(noProducer) {
				p, _ := ps.table.get(id)
				got = append(got, p)
			}
			if !slices.Equal(got, model) {
				t.Fatalf("the table has %+v, want %+v", got, model)
			}
		}
	})
}

func TestAShortLivedProducerTakesLittleMemoryAndGivesItBack(t *testing.T) {
	const count, keep = 20_000, 10
	r := newReplica(t, nil)
	before := testkit.LiveHeap()
	held := func() int64 {
		r.entries = nil
		return testkit.LiveHeap() - before
	}
	for id := range int64(count) {
		r.start(id, epochMs, false)
	}
	if bytes := held() / count; bytes > 100 {
		t.Errorf("a producer takes %d bytes", bytes)
	}
	forgetAt := func(nowMs int64, want int) {
		foreseen := r.CanForgetProducers(keep, nowMs)
		r.commit(&statepb.PartitionCommand{TimeMs: nowMs, Kind: &statepb.PartitionCommand_ForgetProducers{ForgetProducers: &statepb.ForgetProducers{Keep: keep}}}, nil)
		if r.Producers() != want || foreseen != (want < count) {
			t.Errorf("%d producers remain, want %d; the leader foresaw that some would go: %v", r.Producers(), want, foreseen)
		}
	}
	forgetAt(epochMs+retryWindowMs, count)
	forgetAt(epochMs+retryWindowMs+1, keep)
	if bytes := held() / count; bytes > 10 {
		t.Errorf("a forgotten producer still takes %d bytes", bytes)
	}
	if !r.Remembers(count - 1) {
		t.Error("the latest producer was forgotten")
	}
}
