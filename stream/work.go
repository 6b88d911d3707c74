package stream

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/watermark"
)

// work is one batch on its way through the steps. All that it produces is a function
// of the plan, its records and the last checkpoint. Nothing leaves it before every step has run.
type work struct {
	plan    *statepb.PipelinePlan
	sinceMs int64
	state   *state
	inputs  []provenance
	results []any // by step: a []event of that step's type

	records []client.Record
	sinks   []func(context.Context) error
	outputs int64
	late    int64
	skipped int64
}

// compute runs the steps, which change the state.
func (p *Pipeline) compute(last *statepb.PipelineCheckpoint, s *state, plan *statepb.PipelinePlan, records []client.Record) (*work, error) {
	w := &work{plan: plan, sinceMs: last.GetSinceMs(), state: s, inputs: make([]provenance, len(records)), results: make([]any, len(p.steps))}
	lateness := time.Duration(plan.GetLatenessMs()) * time.Millisecond
	for i := range records {
		r := &records[i]
		// The records are merged by watermark, so every partition with more to come is at
		// least as far as this one. The plan's watermark accounts for the others. So what
		// is late does not depend on where one batch ends and the next begins.
		reached := min(watermark.Less(watermark.Millis(r.Watermark), lateness), plan.GetWatermarkMs())
		w.inputs[i] = provenance{record: r, key: r.Key, timeMs: r.EventTime.UnixMilli(), watermarkMs: max(reached, last.GetWatermarkMs())}
		w.inputs[i].tooEarly = r.EventTime.UnixMilli() > r.AppendTime.UnixMilli()+plan.GetMaxAheadMs()
	}
	for _, step := range p.steps {
		if err := step(w); err != nil {
			return nil, err
		}
	}
	if s.bytes > p.cfg.MaxStateBytes {
		return nil, failure(ErrStateTooLarge, "the state would be %d bytes in %d entries, over MaxStateBytes, which is %d; nothing is lost: start it again with a higher limit",
			s.bytes, s.entries, p.cfg.MaxStateBytes)
	}
	for _, in := range w.inputs {
		if in.late {
			if w.late++; p.cfg.LateTopic != "" {
				w.records = append(w.records, p.lateCopy(in.record))
			}
		}
	}
	w.inputs, w.results = nil, nil
	return w, nil
}

func (p *Pipeline) lateCopy(r *client.Record) client.Record {
	return client.Record{
		Topic: p.cfg.LateTopic, Key: r.Key, Value: r.Value, EventTime: r.EventTime,
		Headers: slices.Concat(r.Headers, []client.Header{
			{Key: client.HeaderOriginTopic, Value: []byte(r.Topic)},
			{Key: client.HeaderOriginPartition, Value: strconv.AppendInt(nil, int64(r.Partition), 10)},
			{Key: client.HeaderOriginOffset, Value: strconv.AppendInt(nil, r.Offset, 10)},
			{Key: client.HeaderOriginGroup, Value: []byte(p.cfg.Name)},
		}),
	}
}
