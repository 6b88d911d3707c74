package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

type groupSeek struct {
	topic     option[string]
	to        option[position.Position]
	partition partitionFlag
	guard     guard
}

func (c *groupSeek) bind(flags *pflag.FlagSet) {
	c.topic.bind(flags, "topic", "", "the `TOPIC` to seek in", nonEmpty)
	c.to.bind(flags, "to", "", "the `POSITION` to read next: earliest, latest, an offset, -N or a time", parsePastPosition)
	c.partition.bind(flags, "seek only in partition `N`")
	c.guard.bind(flags)
}

func (c *groupSeek) run(ctx context.Context, e *env, args []string) error {
	if !c.topic.given || !c.to.given {
		return misuse("give both --topic and --to")
	}
	group := args[0]
	live, err := describeGroup(ctx, e, group)
	if err != nil && !errors.Is(err, client.ErrUnknownGroup) {
		return err
	}
	if err := live.refuseMembers(); err != nil {
		return err
	}
	topic, targets, err := locate(ctx, e, c.topic.value, &c.partition, c.to.value)
	if err != nil {
		return err
	}
	var offsets []client.GroupOffset
	for _, t := range targets {
		if t.offset < t.StartOffset || t.offset > t.EndOffset {
			return t.outOfRange(topic.Name)
		}
		offsets = append(offsets, client.GroupOffset{Topic: topic.Name, TopicID: topic.ID, Partition: t.Partition, Offset: t.offset})
	}
	stop := e.waiting()
	previous, err := e.client.FetchOffsets(ctx, group, topic.Name)
	stop()
	if err != nil {
		return err
	}
	if approved, err := c.guard.approve(ctx, e, describeSeek(planned, group, topic.Name, previous, targets)); !approved {
		return err
	}
	stop = e.waiting()
	previous, err = e.client.SeekGroup(ctx, group, offsets...)
	stop()
	if err != nil {
		return err
	}
	return e.print(describeSeek(stage{}, group, topic.Name, previous, targets))
}

type movedGroup struct {
	Group      string           `json:"group"`
	Topic      string           `json:"topic"`
	Skipped    int64            `json:"skipped"`
	Repeated   int64            `json:"repeated"`
	Partitions []movedPartition `json:"partitions"`
	stage
}

type movedPartition struct {
	Partition int32 `json:"partition"`
	Previous  int64 `json:"previous"`
	Offset    int64 `json:"offset"`
}

func describeSeek(s stage, group, topic string, previous []client.GroupOffset, targets []target) movedGroup {
	committed := map[int32]int64{}
	for _, o := range previous {
		committed[o.Partition] = o.Offset
	}
	r := movedGroup{Group: group, Topic: topic, stage: s}
	for _, t := range targets {
		old, found := committed[t.Partition]
		if !found {
			old = -1
		}
		distance := t.offset - max(old, t.StartOffset)
		r.Skipped += max(distance, 0)
		r.Repeated += max(-distance, 0)
		r.Partitions = append(r.Partitions, movedPartition{t.Partition, old, t.offset})
	}
	return r
}

func (r movedGroup) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s group %q in topic %q, to skip %s and read %s again.\n",
		r.verb("move", "Moved"), r.Group, r.Topic, plural(r.Skipped, "record"), plural(r.Repeated, "record"))
	fmt.Fprintln(w, "PARTITION\tOLD OFFSET\tNEW OFFSET")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%d\t%s\t%d\n", p.Partition, orDash(p.Previous, -1), p.Offset)
	}
}
