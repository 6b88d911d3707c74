package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
)

type holdRelease struct {
	topic option[string]
	guard guard
}

func (c *holdRelease) bind(flags *pflag.FlagSet) {
	c.topic.bind(flags, "topic", "", "release it only on this `TOPIC`, and not on every topic that has it", nonEmpty)
	c.guard.bind(flags)
}

func (c *holdRelease) run(ctx context.Context, e *env, args []string) error {
	r := releasedHold{Name: args[0], stage: planned}
	chosen := func(h holdRecord) bool { return h.Name == r.Name && (!c.topic.given || h.Topic == c.topic.value) }
	all, err := listHolds(ctx, e)
	if err != nil {
		return err
	}
	if r.Holds = all.inForce(chosen); len(r.Holds) == 0 {
		where := ""
		if c.topic.given {
			where = fmt.Sprintf(" on topic %q", c.topic.value)
		}
		return fmt.Errorf("%w: no hold %q is in force%s", client.ErrUnknownHold, r.Name, where)
	}
	for _, h := range r.Holds {
		if !slices.ContainsFunc(r.Topics, func(t freedTopic) bool { return t.Name == h.Topic }) {
			others := all.inForce(func(other holdRecord) bool { return other.TopicID == h.TopicID && !chosen(other) })
			r.Topics = append(r.Topics, forecastRelease(ctx, e, h.Topic, others))
		}
	}
	if approved, err := c.guard.approve(ctx, e, r); !approved {
		return err
	}
	if !c.guard.yes {
		// An answer can take long, and does not cover a hold that has taken the name meanwhile.
		if all, err = listHolds(ctx, e); err != nil {
			return err
		}
		if !slices.EqualFunc(all.inForce(chosen), r.Holds, func(a, b holdRecord) bool { return a.TopicID == b.TopicID && a.Placed.Equal(b.Placed) }) {
			return ofKind(errChangedMeanwhile, fmt.Errorf("nothing was changed: the holds named %q changed meanwhile; run the command again", r.Name))
		}
	}
	released, err := await(ctx, e, e.client.ReleaseHold, client.HoldRelease{Name: r.Name, Topic: c.topic.value})
	if err != nil {
		return err
	}
	r.Holds, r.DryRun = listOf(released, recordHold), false
	return e.print(r)
}

type releasedHold struct {
	Name   string       `json:"name"`
	Holds  holdRecords  `json:"holds"`
	Topics []freedTopic `json:"topics"`
	stage
}

// freedTopic is what follows from a release.
type freedTopic struct {
	Name       string      `json:"name"`
	OtherHolds holdRecords `json:"other_holds"`
	// RecordsExpiring is null if the cluster could not say.
	RecordsExpiring *int64 `json:"records_expiring"`
	RecordsExact    bool   `json:"records_exact"`
	Losses          losses `json:"losses"`
	dependents
}

// forecastRelease does without what it cannot learn, since a release does not need the partitions.
func forecastRelease(ctx context.Context, e *env, name string, others holdRecords) freedTopic {
	r := freedTopic{Name: name, OtherHolds: others, Losses: losses{}, dependents: noDependents()}
	if len(others) > 0 {
		r.RecordsExpiring, r.RecordsExact = new(int64), true
		return r
	}
	brief, cancel := context.WithTimeout(ctx, impactTimeout)
	defer cancel()
	topic, err := await(brief, e, e.client.DescribeTopic, name)
	if err != nil {
		return r
	}
	trial, err := await(brief, e, e.client.AlterTopic, client.TopicChange{Name: name, DryRun: true})
	if err != nil {
		return r
	}
	f := forecast{before: summarize(topic), after: summarize(topic), expiring: countRecords(ctx, e, name, trial.Expiring)}
	// The end of the last hold is like the end of a pause.
	held := f.after.settings()
	held.Paused = true
	if kinds := topicconfig.Losses(held, f.after.settings()); len(kinds) > 0 {
		f.stored = countStored(ctx, e, topic)
		r.Losses, r.dependents = f.describe(kinds), dependentsOf(ctx, e, topic)
	}
	r.RecordsExpiring, r.RecordsExact = &f.expiring.records, f.expiring.exact
	return r
}

func (r releasedHold) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s hold %q on %s.\n", r.verb("release", "Released"), r.Name, plural(len(r.Topics), "topic"))
	for _, t := range r.Topics {
		t.writeText(w)
	}
}

func (t freedTopic) writeText(w io.Writer) {
	if len(t.OtherHolds) > 0 {
		fmt.Fprintf(w, "Topic %q stays under %s.\n", t.Name, t.OtherHolds)
		return
	}
	fmt.Fprintf(w, "Topic %q can then be trimmed and deleted.\n", t.Name)
	if t.RecordsExpiring == nil {
		fmt.Fprintln(w, "The cluster did not say what its retention and compaction delete.")
	}
	t.Losses.writeText(w)
}
