package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// Stream is the values that come out of a step. Any number of steps can take them.
// Each value keeps the key and the event time of the record or the window that it came from.
type Stream[T any] struct {
	pipeline *Pipeline
	*node[T]
}

type node[T any] struct {
	step int
	// remake returns again the value that the step gave for a window's result.
	remake func(*provenance) (T, error)
}

// event is a value on its way through a batch.
type event[T any] struct {
	value T
	*provenance
	tense tense
}

// provenance is what all the values made from one record, or one window, share.
type provenance struct {
	record *client.Record // nil for a window of this pipeline
	result *result        // nil for a record that no window gave
	key    []byte
	timeMs int64
	// watermarkMs is the pipeline's when the value arrived.
	watermarkMs int64
	tooEarly    bool // beyond MaxAhead
	readBefore  bool // by a generation before a reset
	late        bool
}

func (p *provenance) String() string {
	if p.record == nil {
		return fmt.Sprintf("key %.100q in the window that ends at %s", p.key, formatMs(p.timeMs+1))
	}
	return fmt.Sprintf("topic %q partition %d offset %d", p.record.Topic, p.record.Partition, p.record.Offset)
}

func formatMs(ms int64) string { return time.UnixMilli(ms).UTC().Format(time.RFC3339Nano) }

func utc(ms int64) time.Time { return watermark.Time(ms).UTC() }

// ErrSkip is for the function of a [From] or a [Map] to return or wrap. It drops
// the value and counts it, where any other error ends Run.
var ErrSkip = errors.New("skip this value")

// stepError is a failure in a step, which trying again would only repeat.
type stepError struct{ error }

func (e stepError) Unwrap() error { return e.error }

func addStep[T any](p *Pipeline, step *statepb.PipelineStep, remake func(*provenance) (T, error), apply func(*work) ([]event[T], error)) Stream[T] {
	index := len(p.steps)
	p.definition.Steps = append(p.definition.Steps, step)
	p.steps = append(p.steps, func(w *work) error {
		events, err := apply(w)
		if err != nil {
			return stepError{fmt.Errorf("step %d (%s): %w", index+1, pipelinelog.Label(step), err)}
		}
		w.results[index] = events
		return nil
	})
	return Stream[T]{p, &node[T]{index, remake}}
}

// derive adds a step that takes the values of in.
func derive[T, U any](in Stream[T], step *statepb.PipelineStep, remake func(*provenance) (U, error), apply func(*work, []event[T]) ([]event[U], error)) Stream[U] {
	step.Input = int32(in.step)
	return addStep(in.pipeline, step, remake, func(w *work) ([]event[U], error) { return apply(w, w.results[in.step].([]event[T])) })
}

// From reads the committed records of one or more topics, from the oldest that
// they hold when the pipeline first runs. Each partition comes in order, and the
// partitions are merged by watermark.
//
// An error from decode, as from any step, ends Run and names the record, unless
// it is [ErrSkip]. The batch runs again when the pipeline next starts.
func From[T any](p *Pipeline, decode func(client.Record) (T, error), topics ...string) Stream[T] {
	p.require(decode != nil && len(topics) > 0, "From needs a function and a topic")
	reads := map[string]bool{}
	for _, topic := range topics {
		reads[topic] = true
	}
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_FROM, Input: -1, Topics: append([]string(nil), topics...)}
	remake := func(from *provenance) (none T, _ error) {
		if from.record == nil {
			return none, errRewired
		}
		return decode(*from.record)
	}
	return addStep(p, step, remake, func(w *work) (out []event[T], _ error) {
		for i := range w.inputs {
			from := &w.inputs[i]
			if !reads[from.record.Topic] {
				continue
			}
			if from.result != nil {
				// Even a first result may replace one, after a reset upstream.
				out = append(out, event[T]{provenance: from, tense: unknown})
				if from.result.withdrawn {
					continue
				}
			}
			value, err := decode(*from.record)
			if errors.Is(err, ErrSkip) {
				w.skipped++
				continue
			} else if err != nil {
				return nil, fmt.Errorf("decode %v: %w", from, err)
			}
			out = append(out, event[T]{value, from, current})
		}
		return out, nil
	})
}

// DecodeJSON is a function for [From] that unmarshals a record's value. It skips tombstones.
func DecodeJSON[T any](r client.Record) (value T, err error) {
	if r.Value == nil {
		return value, ErrSkip
	}
	err = json.Unmarshal(r.Value, &value)
	return value, err
}

// Map turns each value into another.
func Map[T, U any](s Stream[T], f func(T) (U, error)) Stream[U] {
	s.pipeline.require(f != nil, "Map needs a function")
	remake := func(from *provenance) (none U, _ error) {
		value, err := s.remake(from)
		if err != nil {
			return none, err
		}
		return f(value)
	}
	return derive(s, &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_MAP}, remake, func(w *work, in []event[T]) ([]event[U], error) {
		out := make([]event[U], 0, len(in))
		for _, e := range in {
			if e.tense == unknown {
				out = append(out, event[U]{provenance: e.provenance, tense: unknown})
				continue
			}
			value, err := f(e.value)
			if errors.Is(err, ErrSkip) {
				if e.tense == current {
					w.skipped++
				}
				continue
			} else if err != nil {
				return nil, fmt.Errorf("%v: %w", e.provenance, err)
			}
			out = append(out, event[U]{value, e.provenance, e.tense})
		}
		return out, nil
	})
}

// Filter passes the values that keep accepts.
func (s Stream[T]) Filter(keep func(T) bool) Stream[T] {
	s.pipeline.require(keep != nil, "Filter needs a function")
	return s.where(&statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_FILTER},
		func(e event[T]) bool { return e.tense == unknown || keep(e.value) })
}

// Sample passes about a fraction of the values, from 0 to 1. It chooses by a hash
// of where each came from, so a rerun or a reset chooses the same ones.
func (s Stream[T]) Sample(fraction float64) Stream[T] {
	s.pipeline.require(fraction >= 0 && fraction <= 1, "Sample takes a fraction from 0 to 1, not %v", fraction)
	salt := s.pipeline.samples // or a sample of a sample would keep everything
	s.pipeline.samples++
	return s.where(&statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_SAMPLE, Fraction: fraction},
		func(e event[T]) bool { return e.draw(salt) < fraction })
}

// draw returns a number from 0 up to 1. Changing it would change what a rerun passes.
func (p *provenance) draw(salt int) float64 {
	data := binary.BigEndian.AppendUint32(make([]byte, 0, 128), uint32(salt))
	if r := p.record; r != nil && p.result != nil { // all revisions of a window fare alike
		data = append(data, p.result.id...)
	} else if r != nil {
		data = binary.BigEndian.AppendUint32(data, uint32(r.Partition))
		data = append(binary.BigEndian.AppendUint64(data, uint64(r.Offset)), r.Topic...)
	} else {
		data = append(binary.BigEndian.AppendUint64(data, uint64(p.timeMs)), p.key...)
	}
	sum := sha256.Sum256(data)
	return float64(binary.BigEndian.Uint64(sum[:])>>11) / (1 << 53)
}

func (s Stream[T]) where(step *statepb.PipelineStep, keep func(event[T]) bool) Stream[T] {
	return derive(s, step, s.remake, func(_ *work, in []event[T]) (out []event[T], _ error) {
		for _, e := range in {
			if keep(e) {
				out = append(out, e)
			}
		}
		return out, nil
	})
}
