package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

type topicTrim struct {
	before    option[position.Position]
	partition partitionFlag
	guard     guard
}

func (c *topicTrim) bind(flags *pflag.FlagSet) {
	c.before.bind(flags, "before", "", "delete the records before this `OFFSET|TIME`, or all with latest", parsePastPosition)
	c.partition.bind(flags, "trim only partition `N`")
	c.guard.bind(flags)
}

func (c *topicTrim) run(ctx context.Context, e *env, args []string) error {
	if !c.before.given {
		return misuse("--before is missing; give an offset or a time")
	}
	if c.before.value.Kind == position.Last {
		return misuse("--before %s has no unit; give an offset, or a time such as %[1]sd or %[1]sh", c.before.text)
	}
	topic, targets, err := locate(ctx, e, args[0], &c.partition, c.before.value)
	if err != nil {
		return err
	}
	if err := checkNotHeld(ctx, e, topic); err != nil {
		return err
	}
	for i, t := range targets {
		if t.offset > t.EndOffset {
			return t.outOfRange(topic.Name)
		}
		if t.offset > t.StableOffset {
			e.Notef("warning: in partition %d the trim stops at offset %d, where an open transaction begins", t.Partition, t.StableOffset)
		}
		targets[i].offset = max(min(t.offset, t.StableOffset), t.StartOffset)
	}
	r := planTrim(ctx, e, topic.Name, targets)
	if !slices.ContainsFunc(targets, func(t target) bool { return t.offset > t.StartOffset }) {
		r.DryRun = c.guard.dryRun
		return e.print(r)
	}
	r.dependents = dependentsOf(ctx, e, topic)
	if approved, err := c.guard.approveFor(ctx, e, topic, r); !approved {
		return err
	}
	if err := r.carryOut(ctx, e, targets); err != nil {
		return err
	}
	return e.print(r)
}

// planTrim counts the records while they are still there.
func planTrim(ctx context.Context, e *env, topic string, targets []target) trimmedTopic {
	ctx, cancel := context.WithTimeout(ctx, impactTimeout)
	defer cancel()
	r := trimmedTopic{stage: planned, Name: topic, RecordsExact: true, dependents: noDependents()}
	for _, t := range targets {
		count := countRecords(ctx, e, topic, []client.OffsetRange{{Partition: t.Partition, From: t.StartOffset, To: t.offset}})
		r.Records, r.RecordsExact = r.Records+count.records, r.RecordsExact && count.exact
		r.Partitions = append(r.Partitions, trimmedPartition{t.Partition, count.records, t.offset, t.EndOffset})
	}
	return r
}

func (r *trimmedTopic) carryOut(ctx context.Context, e *env, targets []target) error {
	defer e.waiting()()
	deleted := amount{exact: r.RecordsExact}
	for i, t := range targets {
		if t.offset == t.StartOffset {
			continue
		}
		start, err := e.client.TrimPartition(ctx, r.Name, t.Partition, t.offset)
		if err != nil {
			return fmt.Errorf("stopped at partition %d, after deleting %v: %w", t.Partition, deleted, err)
		}
		r.Partitions[i].StartOffset = start
		deleted.records += r.Partitions[i].Records
	}
	r.DryRun = false
	return nil
}

type trimmedTopic struct {
	Name         string             `json:"name"`
	Records      int64              `json:"records"`
	RecordsExact bool               `json:"records_exact"`
	Partitions   []trimmedPartition `json:"partitions"`
	dependents
	stage
}

type trimmedPartition struct {
	Partition   int32 `json:"partition"`
	Records     int64 `json:"records"`
	StartOffset int64 `json:"start_offset"`
	EndOffset   int64 `json:"end_offset"`
}

func (r trimmedTopic) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s %v from topic %q.\n", r.verb("delete", "Deleted"), amount{records: r.Records, exact: r.RecordsExact}, r.Name)
	column := "RECORDS"
	if !r.RecordsExact {
		column = "RECORDS, AT MOST"
	}
	fmt.Fprintf(w, "PARTITION\t%s\tNEW START\tEND\n", column)
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%d\t%d\t%d\t%d\n", p.Partition, p.Records, p.StartOffset, p.EndOffset)
	}
}

// target is the offset that a position stands for in one partition.
type target struct {
	client.PartitionOffsets
	offset int64
}

func (t target) outOfRange(topic string) error {
	return &client.OutOfRangeError{Topic: topic, Partition: t.Partition, Offset: t.offset, StartOffset: t.StartOffset, EndOffset: t.EndOffset}
}

// locate turns a position into offsets, so that what is approved is what is done.
func locate(ctx context.Context, e *env, name string, only *partitionFlag, at position.Position) (client.Topic, []target, error) {
	defer e.waiting()()
	topic, err := e.client.DescribeTopic(ctx, name)
	if err != nil {
		return topic, nil, err
	}
	if err := only.check(topic, at); err != nil {
		return topic, nil, err
	}
	query := client.OffsetQuery{Topic: name, Partitions: only.list(), Time: at.Time}
	if at.Kind == position.Last {
		query.Last = at.N
	}
	offsets, err := e.client.ListOffsets(ctx, query)
	var targets []target
	for _, o := range offsets {
		t := target{PartitionOffsets: o, offset: o.StartOffset}
		switch {
		case at.Kind == position.Latest:
			t.offset = o.EndOffset
		case at.Kind == position.Offset:
			t.offset = at.N
		case at.Kind == position.Last:
			t.offset = o.AtLast
		case !at.Time.IsZero():
			t.offset = o.AtTime
		}
		targets = append(targets, t)
	}
	return topic, targets, err
}
