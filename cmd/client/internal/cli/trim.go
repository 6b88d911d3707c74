package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
	"github.com/millpond-log/millpond/internal/topicconfig"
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
	r := trimmedTopic{stage: planned, Name: topic.Name}
	for _, t := range targets {
		if t.offset > t.EndOffset {
			return t.outOfRange(topic.Name)
		}
		r.add(t, t.offset)
	}
	if r.Records == 0 {
		r.DryRun = c.guard.dryRun
		return e.print(r)
	}
	if groups := topic.Config[topicconfig.ProtectGroupsKey]; groups != "" {
		e.Notef("warning: a trim also deletes what the protected groups (%s) have not read", printable(groups))
	}
	if approved, err := c.guard.approveFor(ctx, e, topic, r); !approved {
		return err
	}
	if r, err = trim(ctx, e, topic.Name, targets); err != nil {
		return err
	}
	return e.print(r)
}

func trim(ctx context.Context, e *env, topic string, targets []target) (r trimmedTopic, err error) {
	defer e.waiting()()
	r.Name = topic
	for _, t := range targets {
		start := t.StartOffset
		if t.offset > start {
			if start, err = e.client.TrimPartition(ctx, topic, t.Partition, t.offset); err != nil {
				return r, fmt.Errorf("stopped at partition %d, after deleting %s: %w", t.Partition, plural(r.Records, "record"), err)
			}
		}
		r.add(t, start)
	}
	return r, nil
}

type trimmedTopic struct {
	Name       string             `json:"name"`
	Records    int64              `json:"records"`
	Partitions []trimmedPartition `json:"partitions"`
	stage
}

type trimmedPartition struct {
	Partition   int32 `json:"partition"`
	Records     int64 `json:"records"`
	StartOffset int64 `json:"start_offset"`
	EndOffset   int64 `json:"end_offset"`
}

func (r *trimmedTopic) add(t target, start int64) {
	start = max(start, t.StartOffset)
	r.Records += start - t.StartOffset
	r.Partitions = append(r.Partitions, trimmedPartition{t.Partition, start - t.StartOffset, start, t.EndOffset})
}

func (r trimmedTopic) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s %s from topic %q.\n", r.verb("delete", "Deleted"), plural(r.Records, "record"), r.Name)
	fmt.Fprintln(w, "PARTITION\tRECORDS\tNEW START\tEND")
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
