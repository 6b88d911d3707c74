package stream

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// Window is the result for one key in one window, which includes Start and excludes End.
type Window[A any] struct {
	Key   string    `json:"key"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Value A         `json:"value"`
	// Revision is 0 in the first result for the key and the window, and greater in each that
	// follows. A revision is whole: it takes the place of the result before it, and is not added to that.
	Revision int64 `json:"revision,omitempty"`
}

// Aggregate folds the values of each key in each tumbling window of event time,
// beginning with the zero A. Windows align to the Unix epoch. Each is passed on
// when the watermark reaches its end, in order of time and then of key, and
// with its last millisecond as its event time. A value that comes after that, within
// [Config.ReviseFor], amends the window, which is passed on again as a revision.
// The name is as in [Stream.Distinct].
//
// If the values are themselves made from windows, here or in a pipeline upstream,
// each window counts once, as its last revision.
//
// Between batches an A is kept as JSON, of up to 1 MiB. So its fields must be
// exported, and cannot be interfaces.
func Aggregate[T, A any](s Stream[T], name string, window time.Duration, key func(T) string, add func(A, T) A) Stream[Window[A]] {
	s.pipeline.require(key != nil && add != nil, "Aggregate needs both of its functions")
	lost := lostInJSON(reflect.TypeFor[A](), map[reflect.Type]bool{})
	s.pipeline.require(lost == "", "an aggregate is kept as JSON, which would lose %s", lost)
	a := aggregator[T, A]{s, s.pipeline.cfg.Name + "/" + name, window, key, add}
	index := s.pipeline.addTable(name, tableSpec{size: window, settle: a.settle})
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_AGGREGATE, Name: name, WindowMs: window.Milliseconds()}
	return derive(s, step, a.remake, func(w *work, in []event[T]) ([]event[Window[A]], error) {
		t := w.state.tables[index]
		amended, err := a.fold(w, t, in)
		if err != nil {
			return nil, err
		}
		revisions, err := a.revise(t, amended)
		if err != nil {
			return nil, err
		}
		firsts, err := a.close(t, w.plan.GetWatermarkMs())
		return append(revisions, firsts...), err
	})
}

// aggregator keeps only JSON from one batch to the next, so a process that has
// just loaded the state cannot differ from one that has run all along.
type aggregator[T, A any] struct {
	input  Stream[T]
	source string // of its windows' ids
	window time.Duration
	key    func(T) string
	add    func(A, T) A
}

// fold takes a batch's values. For each group of a closed window that they touch, it returns the result that was last given, or nil.
func (a aggregator[T, A]) fold(w *work, t *table, in []event[T]) (amended map[group][]byte, err error) {
	amended = map[group][]byte{}
	changing := func(g group) (err error) {
		if _, noted := amended[g]; !noted && t.hasClosed(g.startMs) {
			amended[g], err = a.total(t, g, t.membersOf(g))
		}
		return err
	}
	sums := map[group]A{}
	for _, e := range in {
		switch how := w.admit(e.provenance, a.window); {
		case how == asMember:
			if err := replaceMember(t, e, a.key, changing); err != nil {
				return nil, err
			}
		case how == forGood && e.tense == current:
			g := group{watermark.Floor(e.timeMs, a.window), a.key(e.value)}
			sum, found := sums[g]
			if !found {
				if err := changing(g); err != nil {
					return nil, err
				}
				stored, _ := t.get(t.entryKey(g))
				if sum, err = decodeAggregate[A](g, stored.Aggregate); err != nil {
					return nil, err
				}
			}
			sums[g] = a.add(sum, e.value)
		}
	}
	for g, sum := range sums {
		encoded, err := encodeAggregate(g, sum)
		if err != nil {
			return nil, err
		}
		t.putAggregate(g, encoded)
	}
	return amended, nil
}

func (t *table) putAggregate(g group, encoded []byte) {
	if e, _ := t.get(t.entryKey(g)); !bytes.Equal(e.Aggregate, encoded) {
		e.Aggregate = encoded
		t.put(t.entryKey(g), e)
	}
}

// total returns a group's entry with these members folded in. It is nil if the group has no values.
func (a aggregator[T, A]) total(t *table, g group, members []member) ([]byte, error) {
	stored, _ := t.get(t.entryKey(g))
	events, err := a.input.recall(members...)
	if err != nil || len(events) == 0 {
		return stored.Aggregate, err
	}
	sum, err := decodeAggregate[A](g, stored.Aggregate)
	if err != nil {
		return nil, err
	}
	for _, e := range events {
		sum = a.add(sum, e.value)
	}
	return encodeAggregate(g, sum)
}

func (a aggregator[T, A]) settle(t *table, g group, members []member) error {
	total, err := a.total(t, g, members)
	if err == nil {
		t.putAggregate(g, total)
	}
	return err
}

// revise gives the groups of closed windows again whose results have changed.
func (a aggregator[T, A]) revise(t *table, amended map[group][]byte) (out []event[Window[A]], _ error) {
	for _, g := range slices.SortedFunc(maps.Keys(amended), group.compare) {
		total, err := a.total(t, g, t.membersOf(g))
		if err != nil {
			return nil, err
		}
		if bytes.Equal(total, amended[g]) {
			continue
		}
		e, _ := t.get(t.entryKey(g))
		if out, err = a.emit(out, g, amended[g], e.Revision, former); err != nil {
			return nil, err
		}
		if len(amended[g]) > 0 || e.Revision > 0 { // or else this is the key's first result
			e.Revision++
			t.put(t.entryKey(g), e)
		}
		if out, err = a.emit(out, g, total, e.Revision, current); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// close gives the windows that a watermark has passed.
func (a aggregator[T, A]) close(t *table, watermarkMs int64) (out []event[Window[A]], _ error) {
	for _, w := range t.advance(watermarkMs) {
		for _, key := range w.keys() {
			g := group{w.startMs, key}
			total, err := a.total(t, g, t.membersOf(g))
			if err != nil {
				return nil, err
			}
			if out, err = a.emit(out, g, total, 0, current); err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}

// emit appends a group's result, if it has one. No later step finds that late: its own window
// ends no earlier than this one, so it is open if this was, and not final if this is not.
func (a aggregator[T, A]) emit(out []event[Window[A]], g group, total []byte, revision int64, tense tense) ([]event[Window[A]], error) {
	if len(total) == 0 {
		return out, nil
	}
	from := &provenance{
		key: []byte(g.key), timeMs: g.startMs + a.window.Milliseconds() - 1, watermarkMs: watermark.None,
		result: &result{id: formatWindowID(a.source, g), revision: revision, aggregate: total},
	}
	value, err := a.remake(from)
	return append(out, event[Window[A]]{value, from, tense}), err
}

func (a aggregator[T, A]) remake(from *provenance) (Window[A], error) {
	if from.record != nil {
		return Window[A]{}, errRewired
	}
	g := group{watermark.Floor(from.timeMs, a.window), string(from.key)}
	sum, err := decodeAggregate[A](g, from.result.aggregate)
	return Window[A]{Key: g.key, Start: utc(g.startMs), End: utc(from.timeMs + 1), Value: sum, Revision: from.result.revision}, err
}

func encodeAggregate[A any](g group, sum A) ([]byte, error) {
	encoded, err := json.Marshal(&sum)
	if err != nil {
		return nil, fmt.Errorf("store the aggregate of %v: %w", g, err)
	}
	if size := len(g.key) + len(encoded); size > maxEntryBytes {
		return nil, failure(ErrStateTooLarge, "the aggregate of %v is %d bytes, over the limit of %d for one", g, size, maxEntryBytes)
	}
	return encoded, nil
}

// decodeAggregate returns the zero A if nothing is stored.
func decodeAggregate[A any](g group, stored []byte) (sum A, err error) {
	if len(stored) == 0 {
		return sum, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields() // a renamed field would otherwise start again from zero
	if err := decoder.Decode(&sum); err != nil {
		return sum, failure(ErrChanged, "the stored aggregate of %v does not fit type %T: %v; change the type back, or reset the pipeline", g, sum, err)
	}
	return sum, nil
}
