package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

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
	plan, err := describeSeek(ctx, e, group, topic.Name, previous, targets)
	if err != nil {
		return err
	}
	if approved, err := c.guard.approve(ctx, e, plan); !approved {
		return err
	}
	stop = e.waiting()
	replaced, err := e.client.SeekGroup(ctx, group, offsets...)
	stop()
	if err != nil {
		return err
	}
	// A reader that is no member may have committed while the question was open.
	if !slices.Equal(plan.Partitions, movesOf(replaced, targets)) {
		if plan, err = describeSeek(ctx, e, group, topic.Name, replaced, targets); err != nil {
			return fmt.Errorf("group %q was moved, but the records in between could not be counted: %w", group, err)
		}
	}
	plan.stage = stage{}
	return e.print(plan)
}

type movedGroup struct {
	Group      string           `json:"group"`
	Topic      string           `json:"topic"`
	Skipped    int64            `json:"skipped"`
	Repeated   int64            `json:"repeated"`
	Exact      bool             `json:"exact"`
	Partitions []movedPartition `json:"partitions"`
	stage
}

type movedPartition struct {
	Partition int32 `json:"partition"`
	Previous  int64 `json:"previous"`
	Offset    int64 `json:"offset"`
}

func movesOf(previous []client.GroupOffset, targets []target) (moves []movedPartition) {
	committed := map[int32]int64{}
	for _, o := range previous {
		committed[o.Partition] = o.Offset
	}
	for _, t := range targets {
		old, found := committed[t.Partition]
		if !found {
			old = -1
		}
		moves = append(moves, movedPartition{t.Partition, old, t.offset})
	}
	return moves
}

func describeSeek(ctx context.Context, e *env, group, topic string, previous []client.GroupOffset, targets []target) (movedGroup, error) {
	defer e.waiting()()
	r := movedGroup{Group: group, Topic: topic, Partitions: movesOf(previous, targets), stage: planned}
	var forwards, backwards []client.OffsetRange
	for _, p := range r.Partitions {
		forwards = append(forwards, client.OffsetRange{Partition: p.Partition, From: max(p.Previous, 0), To: p.Offset})
		backwards = append(backwards, client.OffsetRange{Partition: p.Partition, From: p.Offset, To: p.Previous})
	}
	skipped, err := e.client.CountRecords(ctx, topic, forwards)
	if err != nil {
		return r, err
	}
	repeated, err := e.client.CountRecords(ctx, topic, backwards)
	r.Skipped, r.Repeated, r.Exact = skipped.Records, repeated.Records, skipped.Exact && repeated.Exact
	return r, err
}

func (r movedGroup) writeText(w io.Writer) {
	count := func(n int64) amount { return amount{records: n, exact: r.Exact || n == 0} }
	fmt.Fprintf(w, "%s group %q in topic %q, to skip %s and read %s again.\n", r.verb("move", "Moved"), r.Group, r.Topic, count(r.Skipped), count(r.Repeated))
	fmt.Fprintln(w, "PARTITION\tOLD OFFSET\tNEW OFFSET")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%d\t%s\t%d\n", p.Partition, orDash(p.Previous, -1), p.Offset)
	}
}
