package stream

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/pipelinelog"
	"github.com/millpond-log/millpond/internal/watermark"
)

// addTable makes room for the state of a step.
func (p *Pipeline) addTable(name string, window time.Duration) uint32 {
	p.require(validName.MatchString(name), "a step's name is 1 to 200 of A-Z a-z 0-9 . _ -, not %.200q", name)
	taken := slices.ContainsFunc(p.definition.GetSteps(), func(s *statepb.PipelineStep) bool { return s.GetName() == name })
	p.require(!taken, "two steps have the name %q", name)
	p.require(window > 0 && window%time.Millisecond == 0, "a window is a positive whole number of milliseconds, not %v", window)
	p.windows = append(p.windows, window)
	return uint32(len(p.windows) - 1)
}

// Distinct passes the first value of each key in each tumbling window of event
// time, at once. Windows align to the Unix epoch, so two values on either side of a
// boundary both pass. A value whose window has closed is late, and does not.
// The name, unique in the pipeline, keeps changed code from taking another step's state.
func (s Stream[T]) Distinct(name string, window time.Duration, key func(T) string) Stream[T] {
	s.pipeline.require(key != nil, "Distinct needs a function")
	table := s.pipeline.addTable(name, window)
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_DISTINCT, Name: name, WindowMs: window.Milliseconds()}
	return derive(s, step, func(w *work, in []event[T]) (out []event[T], _ error) {
		for _, e := range in {
			if e.missed(window) || e.timeMs < w.sinceMs {
				continue
			}
			k := pipelinelog.EntryKey{Table: table, StartMs: watermark.Floor(e.timeMs, window), Key: key(e.value)}
			if _, seen := w.state.get(k); !seen {
				w.state.put(k, nil)
				out = append(out, e)
			}
		}
		w.state.closeWindows(table, w.plan.GetWatermarkMs())
		return out, nil
	})
}

// missed reports, and notes, that the value's window had closed when it arrived, or is too far off to open.
func (p *provenance) missed(window time.Duration) bool {
	late := p.tooEarly || watermark.Late(p.timeMs, p.watermarkMs, window)
	p.late = p.late || late
	return late
}

// Window is the result for one key in one window, which includes Start and excludes End.
type Window[A any] struct {
	Key   string    `json:"key"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Value A         `json:"value"`
}

// Aggregate folds the values of each key in each tumbling window of event time,
// beginning with the zero A. Windows align to the Unix epoch. Each is passed on
// once, when the watermark reaches its end, in order of time and then of key, and
// with its last millisecond as its event time. A value that comes after that is late.
// The name is as in [Stream.Distinct].
//
// Between batches an A is kept as JSON, of up to 1 MiB. So its fields must be
// exported, and cannot be interfaces.
func Aggregate[T, A any](s Stream[T], name string, window time.Duration, key func(T) string, add func(A, T) A) Stream[Window[A]] {
	s.pipeline.require(key != nil && add != nil, "Aggregate needs both of its functions")
	lost := lostInJSON(reflect.TypeFor[A](), map[reflect.Type]bool{})
	s.pipeline.require(lost == "", "an aggregate is kept as JSON, which would lose %s", lost)
	a := aggregator[T, A]{s.pipeline.addTable(name, window), window, key, add}
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_AGGREGATE, Name: name, WindowMs: window.Milliseconds()}
	return derive(s, step, func(w *work, in []event[T]) ([]event[Window[A]], error) {
		if err := a.fold(w, in); err != nil {
			return nil, err
		}
		return a.emit(w)
	})
}

// aggregator keeps only JSON from one batch to the next, so a process that has
// just loaded the state cannot differ from one that has run all along.
type aggregator[T, A any] struct {
	table  uint32
	window time.Duration
	key    func(T) string
	add    func(A, T) A
}

func (a aggregator[T, A]) fold(w *work, in []event[T]) (err error) {
	touched := map[pipelinelog.EntryKey]A{}
	for _, e := range in {
		start := watermark.Floor(e.timeMs, a.window)
		if e.missed(a.window) || start < w.sinceMs {
			continue
		}
		k := pipelinelog.EntryKey{Table: a.table, StartMs: start, Key: a.key(e.value)}
		sum, found := touched[k]
		if !found {
			if stored, ok := w.state.get(k); ok {
				if sum, err = decodeAggregate[A](k, stored); err != nil {
					return err
				}
			}
		}
		touched[k] = a.add(sum, e.value)
	}
	for k, sum := range touched {
		encoded, err := json.Marshal(&sum)
		if err != nil {
			return fmt.Errorf("store the aggregate of %s: %w", describeEntry(k), err)
		}
		if size := len(k.Key) + len(encoded); size > maxEntryBytes {
			return failure(ErrStateTooLarge, "the aggregate of %s is %d bytes, over the limit of %d for one", describeEntry(k), size, maxEntryBytes)
		}
		w.state.put(k, encoded)
	}
	return nil
}

func (a aggregator[T, A]) emit(w *work) (out []event[Window[A]], _ error) {
	for _, closed := range w.state.closeWindows(a.table, w.plan.GetWatermarkMs()) {
		sum, err := decodeAggregate[A](closed.EntryKey, closed.value)
		if err != nil {
			return nil, err
		}
		endMs := closed.StartMs + a.window.Milliseconds()
		// The last batch's watermark was short of endMs, so no later step has closed a window that holds this.
		from := &provenance{key: []byte(closed.Key), timeMs: endMs - 1, watermarkMs: watermark.None}
		out = append(out, event[Window[A]]{Window[A]{closed.Key, utc(closed.StartMs), utc(endMs), sum}, from})
	}
	return out, nil
}

func decodeAggregate[A any](k pipelinelog.EntryKey, stored []byte) (sum A, err error) {
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields() // a renamed field would otherwise start again from zero
	if err := decoder.Decode(&sum); err != nil {
		return sum, failure(ErrChanged, "the stored aggregate of %s does not fit type %T: %v; change the type back, or reset the pipeline", describeEntry(k), sum, err)
	}
	return sum, nil
}

func describeEntry(k pipelinelog.EntryKey) string {
	return fmt.Sprintf("key %.100q in the window from %s", k.Key, formatMs(k.StartMs))
}

func utc(ms int64) time.Time { return watermark.Time(ms).UTC() }
