package console

import (
	"context"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

// Pipelines is the list of pipelines, or one pipeline with those upstream and downstream of it.
type Pipelines struct {
	Pipelines []pipelineRow `json:"pipelines"`
	Omitted   int           `json:"omitted"`
	// Detail is absent if the query names no pipeline that the caller can read.
	Detail *pipelineDetail `json:"detail"`
}

type pipelineRow struct {
	Name string `json:"name"`
	// Hidden means that the caller lacks read on the pipeline's topic, and gets only its name.
	Hidden      bool     `json:"hidden"`
	Problem     string   `json:"problem"`
	Processes   []string `json:"processes"`
	Reads       []string `json:"reads"`
	Writes      []string `json:"writes"`
	Generation  exact    `json:"generation"`
	Batch       exact    `json:"batch"`
	WatermarkMs *exact   `json:"watermarkMs"`
	Late        exact    `json:"late"`
	Lag         *exact   `json:"lag"`
}

type pipelineDetail struct {
	Steps []step `json:"steps"`
	// LateTopic is empty if late records are dropped. One that the pipeline provides exists only once it is needed.
	LateTopic       string `json:"lateTopic"`
	LateTopicExists bool   `json:"lateTopicExists"`
	Skipped         exact  `json:"skipped"`
	// The state includes the closed windows that can be revised, which are those that end after FinalMs.
	StateEntries exact           `json:"stateEntries"`
	StateBytes   exact           `json:"stateBytes"`
	FinalMs      *exact          `json:"finalMs"`
	Evicted      exact           `json:"evicted"`
	Batches      []pipelineBatch `json:"batches"`
	LagPlot      []line          `json:"lagPlot"`
}

type step struct {
	Label string `json:"label"`
	Input int32  `json:"input"`
}

type pipelineBatch struct {
	Generation  exact  `json:"generation"`
	Number      exact  `json:"number"`
	Records     exact  `json:"records"`
	WatermarkMs *exact `json:"watermarkMs"`
	// FinishedMs is absent in a batch that is only planned.
	FinishedMs *exact `json:"finishedMs"`
	DurationMs exact  `json:"durationMs"`
	Late       exact  `json:"late"`
	Outputs    exact  `json:"outputs"`
	Rerun      bool   `json:"rerun"`
}

// Pipelines shows of each what its topic would show the caller.
func (c *Console) Pipelines(ctx context.Context, r Request) (*Pipelines, error) {
	samples, groups := c.pipelines.get(ctx), c.groups.get(ctx)
	if samples.byName == nil {
		return nil, errNoSample
	}
	list, chosen := &Pipelines{Pipelines: samples.rows(r.Caller, groups), Omitted: samples.omitted}, r.Query.Get("name")
	if chosen == "" {
		return list, nil
	}
	readable := pipelinelog.Graph{}
	for _, row := range list.Pipelines {
		if !row.Hidden {
			readable[row.Name] = samples.byName[row.Name].definition
		}
	}
	related := slices.Concat(readable.Upstream(chosen), readable.Downstream(chosen), []string{chosen})
	list.Pipelines = slices.DeleteFunc(list.Pipelines, func(row pipelineRow) bool { return !slices.Contains(related, row.Name) })
	if _, ok := readable[chosen]; ok {
		list.Detail = samples.byName[chosen].detail(chosen, groups.byName[chosen])
		list.Detail.LateTopicExists = r.service.Metadata.View().Topic(list.Detail.LateTopic) != nil
	}
	return list, nil
}

func (p *pipelineSamples) rows(caller *access.Caller, groups *groupSamples) (rows []pipelineRow) {
	for _, name := range slices.Sorted(maps.Keys(p.byName)) {
		row := pipelineRow{Name: name, Hidden: true}
		if caller.Allows(access.Read, access.Topic(pipelinelog.Topic(name))) {
			row = p.byName[name].row(name, groups.byName[name])
		}
		rows = append(rows, row)
	}
	return rows
}

func (s pipelineSample) row(name string, group groupSample) pipelineRow {
	row := pipelineRow{
		Name: name, Problem: s.problem, Processes: s.processes, Reads: pipelinelog.Reads(s.definition), Writes: pipelinelog.Writes(s.definition),
		Generation: exact(s.checkpoint.GetGeneration()), Batch: exact(s.checkpoint.GetNumber()), Late: exact(s.checkpoint.GetLateRecords()),
	}
	if s.checkpoint != nil {
		row.WatermarkMs = storedTime(s.checkpoint.GetWatermarkMs())
	}
	if partitions := group.described.GetPartitions(); len(partitions) > 0 {
		row.Lag = lagOf(partitions)
	}
	return row
}

func (s pipelineSample) detail(name string, group groupSample) *pipelineDetail {
	c := s.checkpoint
	d := &pipelineDetail{
		LateTopic: pipelinelog.LateTopic(name, s.definition), Skipped: exact(c.GetSkipped()), LagPlot: []line{{"lag", group.lag}},
		StateEntries: exact(c.GetStateEntries() + c.GetClosedEntries()), StateBytes: exact(c.GetStateBytes() + c.GetClosedBytes()),
		Evicted: exact(c.GetEvictedEntries()),
	}
	if c != nil {
		d.FinalMs = storedTime(c.GetFinalMs())
	}
	for _, defined := range s.definition.GetSteps() {
		d.Steps = append(d.Steps, step{pipelinelog.Label(defined), defined.GetInput()})
	}
	for _, report := range s.batches {
		b := planned(report.GetPlan())
		b.FinishedMs, b.DurationMs = storedTime(report.GetFinishedMs()), exact(report.GetDurationMs())
		b.Late, b.Outputs, b.Rerun = exact(report.GetLateRecords()), exact(report.GetOutputs()), report.GetRerun()
		d.Batches = append(d.Batches, b)
	}
	if s.unfinished != nil {
		d.Batches = append(d.Batches, planned(s.unfinished))
	}
	return d
}

func planned(plan *statepb.PipelinePlan) pipelineBatch {
	return pipelineBatch{
		Generation: exact(plan.GetGeneration()), Number: exact(plan.GetNumber()), Records: exact(plan.GetRecords()),
		WatermarkMs: storedTime(plan.GetWatermarkMs()),
	}
}
