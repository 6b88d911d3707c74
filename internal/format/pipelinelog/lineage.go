package pipelinelog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Reads returns a pipeline's sources, sorted.
func Reads(d *statepb.PipelineDefinition) []string {
	return topicsOf(d, statepb.PipelineStepKind_PIPELINE_STEP_KIND_FROM)
}

// Writes returns the topics that a pipeline writes, a late topic that its code names included, sorted.
func Writes(d *statepb.PipelineDefinition) []string {
	if late := d.GetLateTopic(); late != "" {
		return topicsOf(d, statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, late)
	}
	return topicsOf(d, statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO)
}

// LateTopic returns where a pipeline keeps its late records, or "" if it drops them.
func LateTopic(pipeline string, d *statepb.PipelineDefinition) string {
	if d.GetProvidesLateTopic() {
		return DefaultLateTopic(pipeline)
	}
	return d.GetLateTopic()
}

func topicsOf(d *statepb.PipelineDefinition, kind statepb.PipelineStepKind, topics ...string) []string {
	for _, step := range d.GetSteps() {
		if step.GetKind() == kind {
			topics = append(topics, step.GetTopics()...)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Label describes a step for people, such as "aggregate revenue 10s".
func Label(step *statepb.PipelineStep) string {
	label := strings.ToLower(strings.TrimPrefix(step.GetKind().String(), "PIPELINE_STEP_KIND_"))
	switch {
	case len(step.GetTopics()) > 0:
		return label + " " + strings.Join(step.GetTopics(), ", ")
	case step.GetWindowMs() > 0:
		return fmt.Sprint(label, " ", step.GetName(), " ", time.Duration(step.GetWindowMs())*time.Millisecond)
	case step.GetKind() == statepb.PipelineStepKind_PIPELINE_STEP_KIND_SAMPLE:
		return fmt.Sprint(label, " ", step.GetFraction())
	}
	return label
}

// Shape is the part of a definition that its checkpoint and state depend on:
// the sources, and the steps that keep state.
func Shape(d *statepb.PipelineDefinition) string {
	parts := []string{"from " + strings.Join(Reads(d), ", ")}
	for _, step := range d.GetSteps() {
		if step.GetWindowMs() > 0 {
			parts = append(parts, Label(step))
		}
	}
	return strings.Join(parts, "; ")
}

// Graph holds the definition of every pipeline, by name.
type Graph map[string]*statepb.PipelineDefinition

// Upstream returns the pipelines whose output reaches this one, however indirectly, sorted.
func (g Graph) Upstream(pipeline string) []string { return g.reach(pipeline, Reads, Writes) }

// Downstream returns the pipelines that this one's output reaches, however indirectly, sorted.
func (g Graph) Downstream(pipeline string) []string { return g.reach(pipeline, Writes, Reads) }

func (g Graph) reach(start string, ours, theirs func(*statepb.PipelineDefinition) []string) []string {
	found := map[string]bool{start: true}
	for queue := []string{start}; len(queue) > 0; queue = queue[1:] {
		topics := ours(g[queue[0]])
		for name, d := range g {
			if !found[name] && slices.ContainsFunc(theirs(d), func(topic string) bool { return slices.Contains(topics, topic) }) {
				found[name], queue = true, append(queue, name)
			}
		}
	}
	delete(found, start)
	return slices.Sorted(maps.Keys(found))
}
