package stream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

// totalByMinute counts a topic with default settings, and adds up the last result of each window that ends by a time.
func (r *rig) totalByMinute(topic string, until time.Time) (total int) {
	p := stream.New(stream.Config{Name: "p", StopAtEnd: true, Logger: testkit.Quiet})
	stream.Aggregate(stream.From(p, decodeText, topic), "count", time.Minute, letter, count).To("out", stream.EncodeJSON)
	testkit.Must(r.T, r.run(p))
	last := map[string]int{}
	for _, record := range r.Records("out") {
		var w stream.Window[int]
		testkit.Must(r.T, json.Unmarshal(record.Value, &w))
		if !w.End.After(until) {
			last[fmt.Sprint(w.Key, w.Start)] = w.Value
		}
	}
	for n := range maps.Values(last) {
		total += n
	}
	return total
}

func TestABacklogThatAGroupHasRekeyedIsCountedInFull(t *testing.T) {
	r := newRig(t, 6)
	r.Create("rekeyed", 3)
	var records []client.Record
	for i := range 3000 { // over two days
		records = append(records, ticks(int32(i%6), fmt.Sprintf("%c%d", 'a'+i%7, 60*i))...)
	}
	r.produce(records)
	g, err := r.JoinGroup(r.Ctx, client.GroupConfig{Group: "rekey", Topics: []string{"in"}, Guarantee: client.ExactlyOnce, StopAtEnd: true, Logger: testkit.Quiet})
	testkit.Must(r.T, err)
	slow := map[int32]bool{}
	testkit.Must(r.T, g.Run(r.Ctx, func(ctx context.Context, batch client.Batch) error {
		if !slow[batch.Partition] { // work that outlasts a commit, so that the output has several transactions
			slow[batch.Partition] = true
			time.Sleep(110 * time.Millisecond)
		}
		for _, in := range batch.Records {
			if _, err := batch.Txn().Enqueue(ctx, client.Record{Topic: "rekeyed", Key: in.Value[:1], Value: in.Value, EventTime: in.EventTime}); err != nil {
				return err
			}
		}
		return nil
	}))
	testkit.Must(r.T, g.Close(r.Ctx))
	end := at(60 * 3000)
	for partition := range int32(3) {
		r.produce([]client.Record{{Topic: "rekeyed", Partition: partition, Value: []byte("z"), EventTime: end}})
	}
	if total := r.totalByMinute("rekeyed", end); total != 3000 {
		t.Errorf("%d records were counted, want 3000", total)
	}
}

func TestARecordFourMinutesAheadCostsNoOther(t *testing.T) {
	r := newRig(t, 1)
	now := time.Now()
	r.produce([]client.Record{{Topic: "in", Value: []byte("z"), EventTime: now.Add(4 * time.Minute)}})
	for _, want := range []int{500, 1000} { // the second half finds its window emitted
		var records []client.Record
		for range 500 {
			records = append(records, client.Record{Topic: "in", Value: []byte("a"), EventTime: now})
		}
		r.produce(records)
		if total := r.totalByMinute("in", now.Add(time.Minute)); total != want {
			t.Errorf("%d records were counted, want %d", total, want)
		}
	}
}

func TestThePipelinesOwnLateTopicRemovesNothingWhateverTheClustersDefaults(t *testing.T) {
	r := newRig(t, 1)
	_, err := r.AlterConfig(r.Ctx, client.ConfigChange{Config: testkit.Settings("log.cleanup.policy=compact,delete", "log.retention.ms=1h", "log.retention.bytes=1000")})
	testkit.Must(t, err)
	r.produce([]client.Record{{Topic: "in", Key: []byte("a"), Value: []byte("ahead"), EventTime: time.Now().Add(2 * time.Hour)}})
	testkit.WantError(t, r.run(counter(once)), stream.ErrLateRecords)
	late, err := r.DescribeTopic(r.Ctx, "__late.p")
	if err != nil || late.RetentionMs != -1 || late.RetentionBytes != -1 || late.Config["cleanup.policy"] != "delete" {
		t.Errorf("the late topic is %+v (%v)", late, err)
	}
}
