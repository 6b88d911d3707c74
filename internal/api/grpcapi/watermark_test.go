package grpcapi_test

import (
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func timed(timesMs ...int64) (all []*api.Record) {
	for _, timeMs := range timesMs {
		all = append(all, &api.Record{EventTimeMs: &timeMs})
	}
	return all
}

func TestPlainFetchesCarryTheWatermarkOfEachRecordAndOfTheirEnd(t *testing.T) {
	n := embedded.StartPlain(t, broker.Config{})
	n.Create(t, "t", 1)
	if o, empty := n.Offsets(t, "t"), n.Fetch(t, &api.FetchRequest{Topic: "t"}); o.WatermarkMs != nil || o.IdleMs != nil || empty.WatermarkMs != nil || !empty.GetIdle() {
		t.Fatalf("a partition that was never written to has %v and %v", o, empty)
	}
	tooFarMs := time.Now().Add(10 * time.Minute).UnixMilli()
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: timed(20, 10, tooFarMs, 30), Sequence: &api.Sequence{ProducerId: 1}})
	// A retry is known by its sequence, and neither it nor a refused batch counts.
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: timed(91, 92, 93, 94), Sequence: &api.Sequence{ProducerId: 1}})
	if _, err := n.API.Produce(testkit.Context(t), &api.ProduceRequest{Topic: "t", Records: timed(95), Sequence: &api.Sequence{ProducerId: 1, First: 9}}); err == nil {
		t.Fatal("a batch out of sequence was stored")
	}
	n.Produce(t, &api.ProduceRequest{Topic: "t", Records: timed(25, 40)})

	want := []int64{20, 20, 20, 30, 30, 40}
	for offset := range want {
		var got []int64
		for _, r := range n.Fetch(t, &api.FetchRequest{Topic: "t", Offset: int64(offset)}).GetRecords() {
			got = append(got, r.GetWatermarkMs())
		}
		one := n.Fetch(t, &api.FetchRequest{Topic: "t", Offset: int64(offset), MaxBytes: 1})
		if !slices.Equal(got, want[offset:]) || one.GetWatermarkMs() != want[offset] {
			t.Errorf("from offset %d the watermarks are %v, and %d after one record; want %v", offset, got, one.GetWatermarkMs(), want[offset:])
		}
	}
	end := n.Fetch(t, &api.FetchRequest{Topic: "t", Offset: 6, IdleAfterMs: time.Hour.Milliseconds()})
	if o := n.Offsets(t, "t"); end.GetWatermarkMs() != 40 || end.GetIdle() || o.GetWatermarkMs() != 40 || o.IdleMs == nil {
		t.Errorf("the end has %v and %v", end, o)
	}
}
