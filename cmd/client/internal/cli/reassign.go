package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

// assignments is a repeatable flag with the brokers of one new partition.
type assignments [][]int32

func (a *assignments) bind(flags *pflag.FlagSet) {
	flags.Var(a, "assign", "the brokers `ID,...` of a new partition, the preferred leader first; repeat it for each")
}

func (a *assignments) Set(text string) error {
	replicas, err := parseBrokerIDs(text)
	*a = append(*a, replicas)
	return err
}

func (a *assignments) String() string { return "" }
func (a *assignments) Type() string   { return "ids" }

func parseBrokerIDs(text string) (ids []int32, _ error) {
	for field := range strings.SplitSeq(text, ",") {
		id, err := positiveCount(field)
		if err != nil {
			return nil, fmt.Errorf("%q is not a broker id; write them as 1,2,3", field)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

type topicReassign struct {
	cancel bool
	guard  guard
	wait   moveWait
}

func (c *topicReassign) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&c.cancel, "cancel", false, "send the partitions back; give only their numbers, or none for all")
	c.guard.bind(flags)
	c.wait.bind(flags)
}

// run begins nothing unless all of it can begin. It asks first only if a partition is to have fewer replicas.
func (c *topicReassign) run(ctx context.Context, e *env, args []string) error {
	partitions, err := c.parse(args[1:])
	if err != nil {
		return err
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return err
	}
	if len(partitions) == 0 {
		partitions = listOf(topic.Partitions, func(p client.Partition) client.Reassignment {
			return client.Reassignment{Partition: p.Partition, Cancel: true}
		})
	}
	request := client.Reassign{Topic: topic.Name, Partitions: partitions, DryRun: true}
	r, err := reassign(ctx, e, request)
	if err != nil {
		return err
	}
	c.guard.yes = c.guard.yes || r.shrinking() == 0
	if approved, err := c.guard.approve(ctx, e, r); !approved {
		return err
	}
	request.DryRun = false
	if _, err := reassign(ctx, e, request); err != nil {
		return advisedError{err, "Other partitions may have begun to move. " + followMoves}
	}
	r.DryRun, r.Finished = false, !c.wait.skip
	if err := c.await(ctx, e, r); err != nil {
		return err
	}
	return e.print(r)
}

func (c *topicReassign) parse(args []string) (partitions []client.Reassignment, _ error) {
	if len(args) == 0 && !c.cancel {
		return nil, misuse("name a partition and its brokers, as in 0=1,2,3, or give --cancel")
	}
	for _, arg := range args {
		number, brokers, assigned := strings.Cut(arg, "=")
		partition, err := partitionNumber(number)
		switch {
		case c.cancel && (err != nil || assigned):
			return nil, misuse("%q is not a partition's number, which is all that --cancel takes", arg)
		case err != nil || (!assigned && !c.cancel):
			return nil, misuse("%q is not a partition and its brokers; write it as 0=1,2,3", arg)
		}
		r := client.Reassignment{Partition: partition, Cancel: c.cancel}
		if assigned {
			if r.Replicas, err = parseBrokerIDs(brokers); err != nil {
				return nil, misuse("partition %d: %v", partition, err)
			}
		}
		partitions = append(partitions, r)
	}
	return partitions, nil
}

var errReassignedAgain = errors.New("the move was cancelled or replaced before it had finished")

// await fails if the moves end anywhere else than they were sent.
func (c *topicReassign) await(ctx context.Context, e *env, r reassigned) error {
	if c.wait.skip {
		return nil
	}
	if err := c.wait.until(ctx, e, func(m client.Moves) bool { return topicSettled(m, r.Topic) }); err != nil {
		return err
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, r.Topic)
	if err != nil {
		return stoppedWaiting(err)
	}
	for _, p := range r.Partitions {
		if int(p.Partition) >= len(topic.Partitions) || !slices.Equal(topic.Partitions[p.Partition].Replicas, p.After) {
			return fmt.Errorf("partition %d: %w", p.Partition, errReassignedAgain)
		}
	}
	return nil
}

// topicSettled reports whether no partition of a topic is moving. A list that is cut short may have left the topic out.
func topicSettled(m client.Moves, topic string) bool {
	return m.Total == len(m.Partitions) && !slices.ContainsFunc(m.Partitions, func(p client.Move) bool { return p.Topic == topic })
}

// reassign returns the first refusal as its error.
func reassign(ctx context.Context, e *env, request client.Reassign) (reassigned, error) {
	r := reassigned{Topic: request.Topic, Partitions: []reassignedPartition{}, stage: stage{request.DryRun}}
	results, err := await(ctx, e, e.client.ReassignPartitions, request)
	for _, result := range results {
		if result.Err != nil {
			return r, fmt.Errorf("partition %d: %w", result.Partition, result.Err)
		}
		if !slices.Equal(result.Before, result.After) {
			r.Partitions = append(r.Partitions, reassignedPartition{result.Partition, result.Before, result.After})
		}
	}
	return r, err
}

type reassigned struct {
	Topic string `json:"topic"`
	// Partitions has those that change.
	Partitions []reassignedPartition `json:"partitions"`
	Finished   bool                  `json:"finished"`
	stage
}

type reassignedPartition struct {
	Partition int32   `json:"partition"`
	Before    []int32 `json:"before"`
	After     []int32 `json:"after"`
}

func (r reassigned) shrinking() (count int) {
	for _, p := range r.Partitions {
		if len(p.After) < len(p.Before) {
			count++
		}
	}
	return count
}

func (r reassigned) writeText(w io.Writer) {
	moving := fmt.Sprintf("%s of topic %q", plural(len(r.Partitions), "partition"), r.Topic)
	switch {
	case len(r.Partitions) == 0:
		fmt.Fprintf(w, "No partition of topic %q needs to change.\n", r.Topic)
		return
	case r.DryRun || r.Finished:
		fmt.Fprintf(w, "%s %s.\n", r.verb("reassign", "Reassigned"), moving)
	default:
		fmt.Fprintf(w, "Reassigning %s. %s\n", moving, followMoves)
	}
	if count := r.shrinking(); count > 0 {
		fmt.Fprintf(w, "That leaves %s with fewer copies.\n", plural(count, "partition"))
	}
	fmt.Fprintln(w, "\nPARTITION\tFROM\tTO")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%d\t%s\t%s\n", p.Partition, joinIDs(p.Before), joinIDs(p.After))
	}
}
