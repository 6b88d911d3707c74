package stream

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// work is one batch on its way through the steps. All that it produces is a function
// of the plan, its records and the last checkpoint. Nothing leaves it before every step has run.
type work struct {
	plan    *statepb.PipelinePlan
	last    *statepb.PipelineCheckpoint
	state   *state
	inputs  []provenance
	results []any // by step: a []event of that step's type

	records     []output
	sinks       []func(context.Context) error
	outputs     int64
	late        int64
	skipped     int64
	untrackedMs int64 // for the next checkpoint
}

// compute runs the steps, which change the state.
func (p *Pipeline) compute(last *statepb.PipelineCheckpoint, s *state, plan *statepb.PipelinePlan, records []client.Record) (*work, error) {
	w := &work{plan: plan, last: last, state: s, inputs: make([]provenance, len(records)), results: make([]any, len(p.steps)), untrackedMs: last.GetUntrackedMs()}
	lateness := time.Duration(plan.GetLatenessMs()) * time.Millisecond
	before := map[string][]int64{}
	for _, source := range last.GetSources() {
		before[source.GetTopic()] = source.GetReached()
	}
	for i := range records {
		r := &records[i]
		// The records are merged by watermark, so every partition with more to come is at
		// least as far as this one. The plan's watermark accounts for the others. So what
		// is late does not depend on where one batch ends and the next begins.
		reached := min(watermark.Less(watermark.Millis(r.Watermark), lateness), plan.GetWatermarkMs())
		w.inputs[i] = provenance{
			record: r, result: resultOf(r), key: r.Key, timeMs: r.EventTime.UnixMilli(), watermarkMs: max(reached, last.GetWatermarkMs()),
			tooEarly:   r.EventTime.UnixMilli() > r.AppendTime.UnixMilli()+plan.GetMaxAheadMs(),
			readBefore: int(r.Partition) < len(before[r.Topic]) && r.Offset < before[r.Topic][r.Partition],
		}
	}
	for _, step := range p.steps {
		if err := step(w); err != nil {
			return nil, err
		}
	}
	for _, in := range w.inputs {
		if !in.late {
			continue
		}
		w.late++
		if !p.cfg.DropLate {
			w.records = append(w.records, output{Record: p.lateCopy(in.record)})
		}
	}
	w.inputs, w.results = nil, nil
	return w, nil
}
