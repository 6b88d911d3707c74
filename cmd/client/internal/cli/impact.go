package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/stream"
)

// This file finds the impact of a change to a topic: how many records, and who depends on them.
// A removal is the way out of some outages, so none of it fails a command. What cannot be learned is said.

// impactTimeout bounds each of those questions.
const impactTimeout = 5 * time.Second

// approveFor is approve for a plan about a topic. An answer can take long, and covers
// neither another topic that has taken the name nor settings that the plan did not see.
func (g *guard) approveFor(ctx context.Context, e *env, topic client.Topic, plan report) (bool, error) {
	if approved, err := g.approve(ctx, e, plan); !approved || g.yes {
		return approved, err
	}
	current, err := await(ctx, e, e.client.DescribeTopic, topic.Name)
	switch {
	case err != nil:
		return false, err
	case current.ID != topic.ID:
		return false, ofKind(errChangedMeanwhile, fmt.Errorf("nothing was changed: topic %q was deleted and created again meanwhile; run the command again", topic.Name))
	case !maps.Equal(current.Config, topic.Config) || !maps.Equal(current.Inherited, topic.Inherited) || summarize(current).shape() != summarize(topic).shape():
		return false, ofKind(errChangedMeanwhile, fmt.Errorf("nothing was changed: topic %q was altered meanwhile; run the command again", topic.Name))
	}
	return true, nil
}

// amount is a number of committed records, or an upper bound on it.
type amount struct {
	records int64
	exact   bool
	// uncounted is how many partitions are left out, for want of a leader.
	uncounted int
}

func (a amount) String() string {
	text := plural(a.records, "record")
	if !a.exact {
		text = "up to " + text
	}
	if a.uncounted > 0 {
		text += fmt.Sprintf(" (not counting %s with no leader)", plural(a.uncounted, "partition"))
	}
	return text
}

// countRecords falls back on the number of offsets, which no count of records exceeds.
func countRecords(ctx context.Context, e *env, topic string, ranges []client.OffsetRange) amount {
	ctx, cancel := context.WithTimeout(ctx, impactTimeout)
	defer cancel()
	defer e.waiting()()
	if count, err := e.client.CountRecords(ctx, topic, ranges); err == nil {
		return amount{records: count.Records, exact: count.Exact}
	}
	var bound amount
	for _, r := range ranges {
		bound.records += max(r.To-r.From, 0)
	}
	return bound
}

// countStored counts all the records of a topic that DescribeTopic returned.
func countStored(ctx context.Context, e *env, topic client.Topic) amount {
	var ranges []client.OffsetRange
	for _, p := range topic.Partitions {
		if p.EndOffset >= 0 {
			ranges = append(ranges, client.OffsetRange{Partition: p.Partition, From: p.StartOffset, To: p.EndOffset})
		}
	}
	stored := countRecords(ctx, e, topic.Name, ranges)
	stored.uncounted = len(topic.Partitions) - len(ranges)
	return stored
}

// isEmpty is false if a partition did not answer.
func isEmpty(topic client.Topic) bool {
	return !slices.ContainsFunc(topic.Partitions, func(p client.Partition) bool { return p.EndOffset < 0 || p.EndOffset > p.StartOffset })
}

// dependents are those who count on a topic's records being there.
type dependents struct {
	ProtectedGroups []string `json:"protected_groups"`
	// Pipelines read the topic, write it, or keep their state in it. It is null if the cluster could not say.
	Pipelines []string `json:"pipelines"`
}

func noDependents() dependents { return dependents{[]string{}, []string{}} }

// dependentsOf also warns of each, so that they are seen with --yes too.
func dependentsOf(ctx context.Context, e *env, topic client.Topic) dependents {
	d := noDependents()
	if d.ProtectedGroups = append(d.ProtectedGroups, summarize(topic).settings().ProtectedGroups()...); len(d.ProtectedGroups) > 0 {
		e.Notef("warning: the protected groups (%s) depend on topic %q, and may not have read all of it", nameList(d.ProtectedGroups), topic.Name)
	}
	if name, ok := pipelinelog.PipelineOf(topic.Name); ok {
		e.Notef("warning: topic %q holds the state of pipeline %q, which cannot go on where it was without it", topic.Name, name)
		d.Pipelines = []string{name}
		return d
	}
	ctx, cancel := context.WithTimeout(ctx, impactTimeout)
	defer cancel()
	pipelines, err := await(ctx, e, stream.List, e.client)
	if err != nil {
		e.Notef("warning: cannot tell whether a pipeline depends on topic %q: %v", topic.Name, err)
		d.Pipelines = nil
	}
	for _, p := range pipelines {
		switch {
		case p.Err != nil:
			e.Notef("warning: cannot tell whether pipeline %q depends on topic %q: %v", p.Name, topic.Name, p.Err)
		case slices.Contains(p.Reads, topic.Name):
			e.Notef("warning: pipeline %q reads topic %q, and cannot compute again from records that are gone", p.Name, topic.Name)
			d.Pipelines = append(d.Pipelines, p.Name)
		case slices.Contains(p.Writes, topic.Name):
			e.Notef("warning: pipeline %q writes topic %q, and does not write again what is removed unless it is reset", p.Name, topic.Name)
			d.Pipelines = append(d.Pipelines, p.Name)
		}
	}
	return d
}
