package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

type topicAlter struct {
	shape       topicShape
	assignments assignments
	guard       guard
	wait        moveWait
}

func (c *topicAlter) bind(flags *pflag.FlagSet) {
	c.shape.bind(flags)
	c.assignments.bind(flags)
	c.guard.bind(flags)
	c.wait.bind(flags)
}

func (c *topicAlter) run(ctx context.Context, e *env, args []string) error {
	if c.assignments != nil && !c.shape.partitions.given {
		return misuse("--assign places the partitions that -p adds; move others with 'client topic reassign'")
	}
	if !c.shape.given() {
		return misuse("nothing to change; give -p, -r or -c")
	}
	before, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return err
	}
	change := client.TopicChange{
		Name: before.Name, Partitions: c.shape.partitions.value, ReplicationFactor: c.shape.replicas.value,
		Assignments: c.assignments, Config: c.shape.config(), DryRun: true,
	}
	trial, err := await(ctx, e, e.client.AlterTopic, change)
	if err != nil {
		return err
	}
	r := planAlter(ctx, e, before, change, trial)
	if len(r.Losses) > 0 || c.guard.dryRun {
		if approved, err := c.guard.approveFor(ctx, e, before, r); !approved {
			return err
		}
	}
	change.DryRun = false
	result, err := await(ctx, e, e.client.AlterTopic, change)
	if err != nil {
		return err
	}
	r.topicSummary, r.DryRun = summarize(result.Topic), false
	if err := e.print(r); err != nil || !c.shape.replicas.given {
		return err
	}
	return c.wait.until(ctx, e, func(m client.Moves) bool { return topicSettled(m, before.Name) })
}

func planAlter(ctx context.Context, e *env, before client.Topic, change client.TopicChange, trial client.AlterResult) alteredTopic {
	r := alteredTopic{topicSummary: summarize(trial.Topic), stage: planned, Losses: losses{}, dependents: noDependents()}
	f := forecast{before: summarize(before), after: r.topicSummary, empty: isEmpty(before), configures: len(change.Config) > 0}
	r.grown = r.PartitionCount > f.before.PartitionCount
	f.expiring = countRecords(ctx, e, before.Name, trial.Expiring)
	if len(trial.Expiring) == 0 && trial.RecordsExpiring > 0 { // a broker of 0.1.0 names no offsets
		f.expiring = amount{records: trial.RecordsExpiring}
	}
	if kinds := f.kinds(); len(kinds) > 0 {
		f.stored, f.holds = countStored(ctx, e, before), holdsOn(ctx, e, before)
		if len(f.holds) > 0 {
			e.Notef("warning: the topic is under %s, which only puts off what the new settings remove", f.holds)
		}
		r.Losses, r.dependents = f.describe(kinds), dependentsOf(ctx, e, before)
	}
	r.RecordsExact = true
	if trial.RecordsExpiring > 0 { // and so it is not held
		r.RecordsExpiring, r.RecordsExact = f.expiring.records, f.expiring.exact
	}
	return r
}

type alteredTopic struct {
	topicSummary
	stage
	RecordsExpiring int64  `json:"records_expiring"`
	RecordsExact    bool   `json:"records_exact"`
	Losses          losses `json:"losses"`
	dependents

	grown bool
}

func (r alteredTopic) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s topic %q, leaving it with %s.\n", r.verb("alter", "Altered"), r.Name, r.shape())
	if r.grown {
		fmt.Fprintln(w, "With more partitions, a key's new records can go to another partition than its old ones.")
	}
	r.writePromises(w)
	r.Losses.writeText(w)
}

type topicDelete struct {
	guard    guard
	ifExists bool
}

func (c *topicDelete) bind(flags *pflag.FlagSet) {
	c.guard.bind(flags)
	flags.BoolVar(&c.ifExists, "if-exists", false, "succeed if there is no such topic")
}

func (c *topicDelete) run(ctx context.Context, e *env, args []string) error {
	err := c.delete(ctx, e, args[0])
	if c.ifExists && errors.Is(err, client.ErrUnknownTopic) {
		return e.print(deletedTopic{Name: args[0], RecordsExact: true, dependents: noDependents(), stage: stage{c.guard.dryRun}})
	}
	return err
}

func (c *topicDelete) delete(ctx context.Context, e *env, name string) error {
	topic, err := await(ctx, e, e.client.DescribeTopic, name)
	if err != nil {
		return err
	}
	if err := checkNotHeld(ctx, e, topic); err != nil {
		return err
	}
	stored := countStored(ctx, e, topic)
	r := deletedTopic{
		stage: planned, Name: topic.Name, Existed: true, PartitionCount: len(topic.Partitions),
		Records: stored.records, RecordsExact: stored.exact, Uncounted: stored.uncounted, dependents: dependentsOf(ctx, e, topic),
	}
	if approved, err := c.guard.approveFor(ctx, e, topic, r); !approved {
		return err
	}
	if err := awaitDone(e, func() error { return e.client.DeleteTopic(ctx, topic.Name) }); err != nil {
		return err
	}
	r.DryRun = false
	return e.print(r)
}

type deletedTopic struct {
	Name           string `json:"name"`
	Existed        bool   `json:"existed"`
	PartitionCount int    `json:"partition_count"`
	Records        int64  `json:"records"`
	RecordsExact   bool   `json:"records_exact"`
	Uncounted      int    `json:"uncounted_partitions"`
	dependents
	stage
}

func (r deletedTopic) writeText(w io.Writer) {
	if !r.Existed {
		fmt.Fprintf(w, "There is no topic %q, so nothing to delete.\n", r.Name)
		return
	}
	fmt.Fprintf(w, "%s topic %q: %v in %s.\n", r.verb("delete", "Deleted"), r.Name, amount{records: r.Records, exact: r.RecordsExact}, plural(r.PartitionCount, "partition"))
	if r.Uncounted > 0 {
		fmt.Fprintf(w, "That count leaves out %s with no leader.\n", plural(r.Uncounted, "partition"))
	}
}
