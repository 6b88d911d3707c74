package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/pb/statepb"
)

// To writes each value to a topic, in the transaction of its batch's checkpoint.
// The topic must exist. A record that encode gives no Key or EventTime takes the
// value's own, and its key picks its partition. It is kept until the batch ends,
// so encode must not reuse memory.
func (s Stream[T]) To(topic string, encode func(T) (client.Record, error)) {
	s.pipeline.require(encode != nil, "To needs a function")
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, Topics: []string{topic}}
	derive(s, step, func(w *work, in []event[T]) ([]event[T], error) {
		for _, e := range in {
			r, err := encode(e.value)
			if err != nil {
				return nil, fmt.Errorf("encode %v: %w", e.provenance, err)
			}
			if r.Topic = topic; r.Key == nil {
				r.Key = e.key
			}
			if r.EventTime.IsZero() {
				r.EventTime = time.UnixMilli(e.timeMs)
			}
			w.records = append(w.records, r)
		}
		w.outputs += int64(len(in))
		return nil, nil
	})
}

// EncodeJSON is a function for [Stream.To] that marshals a value.
func EncodeJSON[T any](value T) (client.Record, error) {
	data, err := json.Marshal(value)
	return client.Record{Value: data}, err
}

// BatchID names a batch. Later work has a greater id.
type BatchID struct {
	// Generation is renewed when the pipeline is created, reset, or restored from
	// a backup. It is the time of that in epoch milliseconds, or one more than the
	// last generation if that is greater.
	Generation int64
	// Number counts from 1 after a creation or a reset. After a restore it goes on from the checkpoint.
	Number int64
}

// Compare returns -1, 0 or 1 as id is before, the same as, or after other.
func (id BatchID) Compare(other BatchID) int {
	return cmp.Or(cmp.Compare(id.Generation, other.Generation), cmp.Compare(id.Number, other.Number))
}

// String returns GENERATION/NUMBER.
func (id BatchID) String() string { return fmt.Sprintf("%d/%d", id.Generation, id.Number) }

func idOf(plan *statepb.PipelinePlan) BatchID { return BatchID{plan.GetGeneration(), plan.GetNumber()} }

func nextGeneration(last int64) int64 { return max(time.Now().UnixMilli(), last+1) }

// Batch is what one batch has for a sink.
type Batch[T any] struct {
	ID BatchID
	// Watermark is zero while there is none. Every window that ends at or before it has closed.
	Watermark time.Time
	Values    []T
}

// Sink hands each batch's values to write, unless there are none. The batch is
// checkpointed only after write returns nil; an error ends Run.
//
// write may get a batch again after a crash, and a process that was frozen may call
// it with an old batch after its successor has gone on. For exactly-once, store the
// batch's ID atomically with its effect, and ignore a batch whose ID is not after
// the stored one. Each sink needs a stored id of its own.
func (s Stream[T]) Sink(write func(ctx context.Context, batch Batch[T]) error) {
	s.pipeline.require(write != nil, "Sink needs a function")
	number := len(s.pipeline.steps) + 1
	derive(s, &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_SINK}, func(w *work, in []event[T]) ([]event[T], error) {
		if len(in) == 0 {
			return nil, nil
		}
		batch := Batch[T]{ID: idOf(w.plan), Watermark: utc(w.plan.GetWatermarkMs()), Values: make([]T, len(in))}
		for i, e := range in {
			batch.Values[i] = e.value
		}
		w.outputs += int64(len(in))
		w.sinks = append(w.sinks, func(ctx context.Context) error {
			if err := write(ctx, batch); err != nil {
				return stepError{fmt.Errorf("step %d (sink): %w", number, err)}
			}
			return nil
		})
		return nil, nil
	})
}
