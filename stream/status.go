package stream

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Status is what the cluster knows of a pipeline.
type Status struct {
	Name string
	// Err is why the pipeline's records could not be read. The rest is then empty.
	Err error
	// Processes holds a host name and process id for each: the active one, then its standbys.
	Processes []string

	// Steps, Reads and Writes are those of the code that ran last. Writes includes a LateTopic that the code names.
	Steps         []Step
	Reads, Writes []string
	// LateTopic is where late records go. The one that a pipeline provides exists once there has been one.
	LateTopic string
	// Upstream holds the pipelines whose output reaches this one, and Downstream
	// those that its output reaches, however indirectly.
	Upstream, Downstream []string

	// Checkpoint is the last finished batch. Its Number is 0 if there has been none since a reset.
	Checkpoint BatchID
	Watermark  time.Time
	// Final is the time up to which windows can no longer be revised. It is zero while all can.
	Final time.Time
	// The state of the open windows, and of the closed ones that can be revised.
	StateEntries, StateBytes   int64
	ClosedEntries, ClosedBytes int64
	// Evicted counts the entries that MaxStateBytes has pushed out before ReviseFor was over, since the last reset.
	Evicted int64
	// Late counts the late records since the pipeline was created or reset, and Skipped each [ErrSkip].
	Late, Skipped int64
	// Batches holds the last 20 that finished, oldest first, and then any that is only planned.
	Batches []BatchStatus
}

// Step is one step of a pipeline.
type Step struct {
	// Label is for people, such as "aggregate revenue 10s".
	Label string
	// Input is the index of the step whose values it takes, or -1.
	Input int
}

// BatchStatus describes a batch.
type BatchStatus struct {
	ID        BatchID
	Ranges    []Range
	Records   int64
	Watermark time.Time
	// Finished, and all that follows, is zero in a batch that is only planned.
	Finished time.Time
	Duration time.Duration
	// Outputs counts the values given to topics and sinks.
	Late, Outputs int64
	// Rerun means that an earlier attempt had planned it.
	Rerun bool
}

// Range is the offsets of a partition from From up to, and not including, To.
type Range struct {
	Topic     string
	Partition int32
	From, To  int64
}

// List returns every pipeline that has run in the cluster, sorted by name.
func List(ctx context.Context, c *client.Client) ([]Status, error) {
	topics, err := c.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	type listed struct {
		store      store
		definition *statepb.PipelineDefinition
		status     Status
	}
	var all []*listed
	for _, topic := range topics {
		if _, ok := pipelinelog.PipelineOf(topic.Name); ok {
			all = append(all, &listed{store: storeOf(c, topic)})
		}
	}
	err = inParallel(ctx, all, func(ctx context.Context, l *listed) error {
		l.definition, l.status = l.store.status(ctx)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(l *listed) bool { return l.definition == nil && l.status.Err == nil })
	graph := pipelinelog.Graph{}
	for _, l := range all {
		graph[l.status.Name] = l.definition
	}
	var statuses []Status
	for _, l := range all {
		l.status.Upstream, l.status.Downstream = graph.Upstream(l.status.Name), graph.Downstream(l.status.Name)
		statuses = append(statuses, l.status)
	}
	return statuses, nil
}

func (s store) status(ctx context.Context) (*statepb.PipelineDefinition, Status) {
	control, err := s.readControl(ctx)
	var processes []string
	if err == nil {
		processes, err = s.processes(ctx)
	}
	if err != nil {
		return nil, Status{Name: s.pipeline, Err: err}
	}
	definition, checkpoint := control.Definition, control.Checkpoint
	status := Status{
		Name: s.pipeline, Processes: processes,
		Reads: pipelinelog.Reads(definition), Writes: pipelinelog.Writes(definition), LateTopic: pipelinelog.LateTopic(s.pipeline, definition),
		Checkpoint: BatchID{checkpoint.GetGeneration(), checkpoint.GetNumber()}, Watermark: utc(checkpoint.GetWatermarkMs()),
		StateEntries: checkpoint.GetStateEntries(), StateBytes: checkpoint.GetStateBytes(), Late: checkpoint.GetLateRecords(), Skipped: checkpoint.GetSkipped(),
		Final: utc(checkpoint.GetFinalMs()), ClosedEntries: checkpoint.GetClosedEntries(), ClosedBytes: checkpoint.GetClosedBytes(), Evicted: checkpoint.GetEvictedEntries(),
	}
	for _, step := range definition.GetSteps() {
		status.Steps = append(status.Steps, Step{pipelinelog.Label(step), int(step.GetInput())})
	}
	for _, report := range control.Recent() {
		b := planStatus(report.GetPlan())
		b.Finished, b.Duration = utc(report.GetFinishedMs()), time.Duration(report.GetDurationMs())*time.Millisecond
		b.Late, b.Outputs, b.Rerun = report.GetLateRecords(), report.GetOutputs(), report.GetRerun()
		status.Batches = append(status.Batches, b)
	}
	if plan := control.Unfinished(); plan != nil {
		status.Batches = append(status.Batches, planStatus(plan))
	}
	return definition, status
}

func planStatus(plan *statepb.PipelinePlan) BatchStatus {
	b := BatchStatus{ID: idOf(plan), Records: plan.GetRecords(), Watermark: utc(plan.GetWatermarkMs())}
	for _, input := range plan.GetInputs() {
		for _, r := range input.GetRanges() {
			b.Ranges = append(b.Ranges, Range{input.GetTopic(), r.GetPartition(), r.GetFrom(), r.GetTo()})
		}
	}
	return b
}
