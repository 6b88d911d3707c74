package stream

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// Distinct passes the first value of each key in each tumbling window of event
// time, at once. Windows align to the Unix epoch, so two values on either side of a
// boundary both pass. A closed window remembers its keys for [Config.ReviseFor].
// After that a value for it is late, and does not pass.
// The name, unique in the pipeline, keeps changed code from taking another step's state.
//
// Of the results of windows, the first is the earliest in event time. Its revisions pass
// too, and it is withdrawn if a revision or a late result makes another one the first.
func (s Stream[T]) Distinct(name string, window time.Duration, key func(T) string) Stream[T] {
	s.pipeline.require(key != nil, "Distinct needs a function")
	index := s.pipeline.addTable(name, tableSpec{size: window, settle: func(t *table, g group, _ []member) error {
		t.put(t.entryKey(g), pipelinelog.Entry{})
		return nil
	}})
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_DISTINCT, Name: name, WindowMs: window.Milliseconds()}
	return derive(s, step, s.remake, func(w *work, in []event[T]) (out []event[T], _ error) {
		t := w.state.tables[index]
		passed := map[group]member{} // before this batch
		changing := func(g group) error {
			if _, noted := passed[g]; !noted {
				passed[g] = t.firstMember(g)
			}
			return nil
		}
		for _, e := range in {
			switch how := w.admit(e.provenance, window); {
			case how == asMember:
				if err := replaceMember(t, e, key, changing); err != nil {
					return nil, err
				}
			case how == forGood && e.tense == current:
				g := group{watermark.Floor(e.timeMs, window), key(e.value)}
				if _, seen := t.get(t.entryKey(g)); !seen {
					if first := t.firstMember(g); first.PipelineMember != nil {
						_ = changing(g) // this value takes its place
					}
					t.put(t.entryKey(g), pipelinelog.Entry{})
					out = append(out, e)
				}
			}
		}
		t.advance(w.plan.GetWatermarkMs())
		changes, err := s.changesOfFirst(t, passed)
		return append(out, changes...), err
	})
}

// firstMember returns the member that a Distinct passes for a group. It
// is the zero member if there is none, or if a value has passed for good.
func (t *table) firstMember(g group) (first member) {
	w := t.windowAt(g.startMs)
	if _, seen := t.get(t.entryKey(g)); seen || w == nil {
		return first
	}
	for id := range w.groups[g.key] {
		if first.PipelineMember == nil || id.compare(first.memberID) < 0 {
			first = member{id, w.members[id]}
		}
	}
	return first
}

// changesOfFirst returns the events that bring later steps from the members that had passed to those that pass.
func (s Stream[T]) changesOfFirst(t *table, passed map[group]member) (out []event[T], _ error) {
	for g, was := range passed {
		is := t.firstMember(g)
		if is == was {
			continue
		}
		for tense, m := range map[tense]member{former: was, current: is} {
			if m.PipelineMember == nil {
				continue
			}
			events, err := s.recall(m)
			if err != nil {
				return nil, err
			}
			for _, e := range events {
				out = append(out, event[T]{e.value, e.provenance, tense})
			}
		}
	}
	slices.SortFunc(out, func(a, b event[T]) int {
		return cmp.Or(a.memberID().compare(b.memberID()), cmp.Compare(b.tense, a.tense)) // the former first
	})
	return out, nil
}
