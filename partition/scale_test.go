package partition

import (
	"fmt"
	"testing"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// start applies the first batch of a producer, in an entry of feature level 2.
func (r *replica) start(id, nowMs int64, transactional bool) {
	command := appendCommand(nowMs, 0, 0)
	command.KeepRecentProducers = true
	if _, code := r.commit(command, encode(batch.Options{Producer: batch.Producer{ID: id}, Transactional: transactional}, 1, 0)); code != accepted {
		r.t.Fatalf("producer %d was refused with %v", id, code)
	}
}

func (r *replica) abort(id, nowMs int64) {
	marker := &statepb.PartitionCommand_Marker{Marker: &statepb.Marker{ProducerId: id, NextEpoch: 1, Serial: r.next()}}
	r.commit(&statepb.PartitionCommand{TimeMs: nowMs, KeepRecentProducers: true, Kind: marker}, batch.Marker(id, 1, false, nowMs))
}

// BenchmarkStoredCounts measures an operation among some count of things, and among ten times as many.
func BenchmarkStoredCounts(b *testing.B) {
	const laterMs = epochMs + retryWindowMs + 1
	fill := func(r *replica, count int64, transactional bool) {
		for id := range count {
			r.start(id, epochMs, transactional)
		}
	}
	for _, kind := range []struct {
		name    string
		count   int64
		prepare func(r *replica, count int64) (operation func(i int64))
	}{
		{"a write among producers", 10_000, func(r *replica, count int64) func(int64) {
			fill(r, count, false)
			command, body := appendCommand(epochMs, 0, 0), encode(batch.Options{}, 1, 0)
			command.KeepRecentProducers = true
			return func(i int64) {
				batch.SetProducer(body, batch.Producer{ID: i % count, Sequence: int32(1 + i/count)})
				r.commit(command, body)
			}
		}},
		{"a checkpoint of producers", 10_000, func(r *replica, count int64) func(int64) {
			fill(r, count, false)
			return func(int64) { r.checkpoint() }
		}},
		{"a write and a status among old open transactions", 9_000, func(r *replica, count int64) func(int64) {
			fill(r, count, true)
			return func(i int64) {
				r.start(count+i, laterMs+i*1000, false)
				r.Status()
			}
		}},
		{"a read among aborted transactions", 10_000, func(r *replica, count int64) func(int64) {
			for id := range count {
				r.start(id, epochMs, true)
				r.abort(id, epochMs)
			}
			return func(int64) {
				result, err := r.Partition.Read(ctx, r, ReadRequest{MaxBytes: 4 << 10, Committed: true})
				if err != nil || result.Visible(result.Batches[0]) {
					r.t.Fatalf("an aborted batch is visible (%v)", err)
				}
			}
		}},
		{"a retention check among segments", 1000, func(r *replica, count int64) func(int64) {
			for range count {
				r.send(batch.NoProducer.ID, 0, epochMs, 0)
				r.roll()
			}
			r.trim(1)
			return func(int64) {
				_, err := r.Retain(ctx, r)
				testkit.Must(r.t, err)
			}
		}},
	} {
		for _, count := range []int64{kind.count, 10 * kind.count} {
			b.Run(fmt.Sprint(kind.name, "/", count), func(b *testing.B) {
				testkit.MeasureCPU(b, kind.prepare(newReplica(b, nil), count))
			})
		}
	}
}
