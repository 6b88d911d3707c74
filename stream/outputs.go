package stream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// To writes each value to a topic, in the transaction of its batch's checkpoint.
// The topic must exist. A record that encode gives no Key or EventTime takes the
// value's own, and its key picks its partition. It is kept until the batch ends,
// so encode must not reuse memory.
//
// A record that was made from a window has [HeaderWindow]. If the topic is compacted and the
// pipeline revises, that is also its default Key, so that the last revision of every window
// stays. A result that a revision takes back, as when it no longer passes a Filter, gets a tombstone.
// If the result was read from a topic, the state keeps the Key that encode gave it for [Config.ReviseFor].
func (s Stream[T]) To(topic string, encode func(T) (client.Record, error)) {
	s.pipeline.require(encode != nil, "To needs a function")
	to := topicOutput[T]{topic: topic, encode: encode}
	for _, step := range s.pipeline.definition.GetSteps() {
		if step.GetKind() == statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO && step.GetTopics()[0] == topic {
			to.prefix += "+"
		}
	}
	step := &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, Topics: []string{topic}}
	derive(s, step, s.remake, func(w *work, in []event[T]) ([]event[T], error) {
		records, err := to.records(w, in)
		w.records = append(w.records, records...)
		w.outputs += int64(len(records))
		return nil, err
	})
}

// output is a record to write.
type output struct {
	client.Record
	// compactedKey, if set, is its Key in a compacted topic.
	compactedKey []byte
}

type topicOutput[T any] struct {
	topic  string
	encode func(T) (client.Record, error)
	// prefix tells its windows from those of the earlier steps that write the topic.
	prefix string
}

func (to topicOutput[T]) records(w *work, in []event[T]) (records []output, err error) {
	// withdrawn says that the event before has left a tombstone at the end of records.
	withdrawn := false
	for i, e := range in {
		var r client.Record
		if e.tense == unknown {
			r.Key = w.takeKey(to.keyID(e.result))
			if r.Key == nil && !e.withdraws() {
				withdrawn = false
				continue
			}
		} else if r, err = to.encode(e.value); err != nil {
			return nil, fmt.Errorf("encode %v: %w", e.provenance, err)
		}
		relayed := e.tense == current && i > 0 && in[i-1].tense == unknown && in[i-1].provenance == e.provenance
		if relayed && r.Key != nil {
			if err := w.keepKey(to.keyID(e.result), e.provenance, r.Key); err != nil {
				return nil, err
			}
		}
		out := to.complete(e, r)
		if e.tense == current && withdrawn && e.result != nil && in[i-1].memberID() == e.memberID() {
			// The revision itself replaces the earlier record, unless encode has put it elsewhere.
			tombstone := records[len(records)-1]
			sameKey := bytes.Equal(tombstone.Key, out.Key)
			keyUnknown := in[i-1].tense == unknown && tombstone.compactedKey != nil
			if keyUnknown || (sameKey && (in[i-1].tense == unknown || tombstone.EventTime.Equal(out.EventTime))) {
				records = records[:len(records)-1]
			}
		}
		records, withdrawn = append(records, out), e.tense != current
	}
	return records, nil
}

// keyID names a result of this output in the keyTable.
func (to topicOutput[T]) keyID(r *result) string { return to.topic + " " + to.prefix + r.id }

// complete fills in what encode has left out. It returns a tombstone for an event that is not current.
func (to topicOutput[T]) complete(e event[T], encoded client.Record) output {
	out := output{Record: encoded}
	if e.result != nil {
		stamp := result{id: to.prefix + e.result.id, revision: e.result.revision}
		if e.tense != current {
			out.Value, stamp.withdrawn = nil, true
		}
		out.Headers = stamp.stamp(out.Headers)
		if out.Key == nil {
			out.compactedKey = []byte(stamp.id)
		}
	}
	out.Topic = to.topic
	if out.Key == nil {
		out.Key = e.key
	}
	if out.EventTime.IsZero() {
		out.EventTime = time.UnixMilli(e.timeMs)
	}
	return out
}

// keyed returns a batch's records with the keys that their topics need. Under the window's own key,
// compaction would keep a revision of an old window in place of the newest one. A topic
// can become compacted at any time, so each batch asks.
func (w *work) keyed(ctx context.Context, c *client.Client) ([]client.Record, error) {
	records, compacted := make([]client.Record, len(w.records)), map[string]bool{}
	for i, r := range w.records {
		records[i] = r.Record
		if r.compactedKey == nil || !w.plan.GetRevises() {
			continue
		}
		if _, known := compacted[r.Topic]; !known {
			topic, err := c.DescribeTopic(ctx, r.Topic)
			if err != nil {
				return nil, err
			}
			if topic.ConfigHidden {
				return nil, errConfigHidden(topic)
			}
			compacted[r.Topic] = isCompacted(topic)
		}
		if compacted[r.Topic] {
			records[i].Key = r.compactedKey
		}
	}
	return records, nil
}

func errConfigHidden(topic client.Topic) error {
	return fmt.Errorf("%w: the pipeline must know whether topic %q is compacted, which needs the describe-configs permission", client.ErrDenied, topic.Name)
}

func isCompacted(topic client.Topic) bool {
	return strings.Contains(cmp.Or(topic.Config["cleanup.policy"], topic.Inherited["cleanup.policy"]), "compact")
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
	// Since is where the generation began, and is zero if that was at the beginning. It gives every
	// window that ends after Since afresh, so what an earlier generation gave for those can go.
	Since time.Time
	// Values that were made from a window take the place of any earlier ones from that window.
	Values []T
	// Withdrawn holds the windows whose last value no longer stands, and has none in its place:
	// a revision did not pass a Filter, for instance. None of them has a value in Values.
	Withdrawn []WindowID
}

// fill leaves out the values that a later event of the batch takes back.
func (b *Batch[T]) fill(events []event[T]) {
	last := map[string]int{}
	for i, e := range events {
		if e.result != nil && (e.tense == current || e.withdraws()) {
			last[e.result.id] = i
		}
	}
	for i, e := range events {
		switch {
		case e.tense == current && (e.result == nil || events[last[e.result.id]].tense == current):
			b.Values = append(b.Values, e.value)
		case e.withdraws() && last[e.result.id] == i:
			id, _ := parseWindowID(e.result.id)
			b.Withdrawn = append(b.Withdrawn, id)
		}
	}
}

// Sink hands each batch's values to write, unless it has none and withdraws none. The batch is
// checkpointed only after write returns nil; an error ends Run.
//
// write may get a batch again after a crash, and a process that was frozen may call
// it with an old batch after its successor has gone on. For exactly-once, store the
// batch's ID atomically with its effect, and ignore a batch whose ID is not after
// the stored one. Each sink needs a stored id of its own.
func (s Stream[T]) Sink(write func(ctx context.Context, batch Batch[T]) error) {
	s.pipeline.require(write != nil, "Sink needs a function")
	number := len(s.pipeline.steps) + 1
	derive(s, &statepb.PipelineStep{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_SINK}, s.remake, func(w *work, in []event[T]) ([]event[T], error) {
		batch := Batch[T]{ID: idOf(w.plan), Watermark: utc(w.plan.GetWatermarkMs()), Since: utc(w.last.GetGenerationSinceMs())}
		batch.fill(in)
		given := len(batch.Values) + len(batch.Withdrawn)
		if given == 0 {
			return nil, nil
		}
		w.outputs += int64(given)
		w.sinks = append(w.sinks, func(ctx context.Context) error {
			if err := write(ctx, batch); err != nil {
				return stepError{fmt.Errorf("step %d (sink): %w", number, err)}
			}
			return nil
		})
		return nil, nil
	})
}
