package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/topicconfig"
)

type topicAlter struct {
	shape topicShape
	guard guard
}

func (c *topicAlter) bind(flags *pflag.FlagSet) {
	c.shape.bind(flags)
	c.guard.bind(flags)
}

func (c *topicAlter) run(ctx context.Context, e *env, args []string) error {
	if !c.shape.given() {
		return misuse("nothing to change; give -p, -r or -c")
	}
	before, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return err
	}
	change := client.TopicChange{
		Name: before.Name, Partitions: c.shape.partitions.value, ReplicationFactor: c.shape.replicas.value,
		Config: c.shape.config(), DryRun: true,
	}
	trial, err := await(ctx, e, e.client.AlterTopic, change)
	if err != nil {
		return err
	}
	r := alteredTopic{
		topicSummary: summarize(trial.Topic), stage: planned, RecordsExpiring: trial.RecordsExpiring,
		before:  summarize(before),
		shorter: tighter(before.RetentionMs, trial.Topic.RetentionMs) || tighter(before.RetentionBytes, trial.Topic.RetentionBytes),
	}
	was := before.Config[topicconfig.ProtectGroupsKey]
	r.exposed = was != "" && was != trial.Topic.Config[topicconfig.ProtectGroupsKey] && trial.RecordsExpiring > 0
	if r.shorter {
		if holds := holdsOn(ctx, e, before); len(holds) > 0 {
			e.Notef("warning: the topic is under %s; the shorter retention deletes records as soon as it is not", holds)
		}
	}
	if r.shorter || r.exposed || c.guard.dryRun {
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
	return e.print(r)
}

// tighter compares limits, of which a negative one is none.
func tighter(before, after int64) bool { return after >= 0 && (before < 0 || after < before) }

type alteredTopic struct {
	topicSummary
	stage
	RecordsExpiring int64 `json:"records_expiring"`

	before  topicSummary
	shorter bool
	// exposed means that records go which a protected group may have been keeping.
	exposed bool
}

func (r alteredTopic) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s topic %q, leaving it with %s.\n", r.verb("alter", "Altered"), r.Name, r.shape())
	if r.PartitionCount != r.before.PartitionCount {
		fmt.Fprintln(w, "With more partitions, a key's new records can go to another partition than its old ones.")
	}
	r.writePromises(w)
	if r.shorter {
		fmt.Fprintf(w, "The retention was %s. The new one deletes %s now, and others as they pass it.\n",
			r.before.retention(), plural(r.RecordsExpiring, "record"))
	} else if r.exposed {
		fmt.Fprintf(w, "With this change to %s, retention deletes %s now.\n", topicconfig.ProtectGroupsKey, plural(r.RecordsExpiring, "record"))
	}
}

// approveFor is approve for a plan about a topic. An answer can take long, and
// does not cover another topic that has taken the name meanwhile.
func (g *guard) approveFor(ctx context.Context, e *env, topic client.Topic, plan report) (bool, error) {
	if approved, err := g.approve(ctx, e, plan); !approved || g.yes {
		return approved, err
	}
	current, err := await(ctx, e, e.client.DescribeTopic, topic.Name)
	if err == nil && current.ID != topic.ID {
		err = fmt.Errorf("nothing was changed: topic %q was deleted and created again meanwhile; run the command again", topic.Name)
	}
	return err == nil, err
}

type topicDelete struct{ guard }

func (c *topicDelete) run(ctx context.Context, e *env, args []string) error {
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err != nil {
		return err
	}
	if err := checkNotHeld(ctx, e, topic); err != nil {
		return err
	}
	r := deletedTopic{stage: planned, Name: topic.Name, PartitionCount: len(topic.Partitions)}
	for _, p := range topic.Partitions {
		if p.EndOffset < 0 {
			r.Uncounted++
		}
		r.Records += p.EndOffset - p.StartOffset
	}
	if approved, err := c.approveFor(ctx, e, topic, r); !approved {
		return err
	}
	stop := e.waiting()
	err = e.client.DeleteTopic(ctx, topic.Name)
	stop()
	if err != nil {
		return err
	}
	r.DryRun = false
	return e.print(r)
}

type deletedTopic struct {
	Name           string `json:"name"`
	PartitionCount int    `json:"partition_count"`
	Records        int64  `json:"records"`
	Uncounted      int    `json:"uncounted_partitions"`
	stage
}

func (r deletedTopic) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s topic %q: %s in %s.\n", r.verb("delete", "Deleted"), r.Name, plural(r.Records, "record"), plural(r.PartitionCount, "partition"))
	if r.Uncounted > 0 {
		fmt.Fprintf(w, "That count leaves out %s with no leader.\n", plural(r.Uncounted, "partition"))
	}
}
