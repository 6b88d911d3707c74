package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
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
			return fmt.Errorf("nothing was changed: the holds named %q changed meanwhile; run the command again", r.Name)
		}
	}
	released, err := await(ctx, e, e.client.ReleaseHold, client.HoldRelease{Name: r.Name, Topic: c.topic.value})
	if err != nil {
		return err
	}
	r.Holds, r.DryRun = recordHolds(released), false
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
	// RecordsExpiring counts by age alone, and is null if the cluster could not say.
	RecordsExpiring *int64 `json:"records_expiring"`

	settings *topicSummary // nil if the cluster could not say
}

// forecastRelease does without what it cannot learn, since a release does not need the partitions.
func forecastRelease(ctx context.Context, e *env, name string, others holdRecords) freedTopic {
	ctx, cancel := context.WithTimeout(ctx, holdsPatience)
	defer cancel()
	defer e.waiting()()
	r := freedTopic{Name: name, OtherHolds: others}
	topic, err := e.client.DescribeTopic(ctx, name)
	if err != nil {
		return r
	}
	r.settings = new(summarize(topic))
	var records int64
	if oldestMs := time.Now().UnixMilli() - topic.RetentionMs; len(others) == 0 && topic.RetentionMs >= 0 && oldestMs > 0 {
		offsets, err := e.client.ListOffsets(ctx, client.OffsetQuery{Topic: name, Time: time.UnixMilli(oldestMs)})
		if err != nil {
			return r
		}
		for _, o := range offsets {
			records += max(o.AtTime-o.StartOffset, 0)
		}
	}
	r.RecordsExpiring = &records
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
	fmt.Fprintf(w, "Topic %q can then be trimmed and deleted.", t.Name)
	if t.settings == nil {
		fmt.Fprintln(w, " The cluster did not say what its retention deletes.")
		return
	}
	fmt.Fprintf(w, " Its retention is %s.", t.settings.retention())
	switch {
	case t.RecordsExpiring == nil:
		fmt.Fprint(w, " The cluster did not say how many records are past it.")
	case t.settings.RetentionMs >= 0:
		fmt.Fprintf(w, " By age, that deletes up to %s at once.", plural(*t.RecordsExpiring, "record"))
	}
	if t.settings.RetentionBytes >= 0 {
		fmt.Fprint(w, " What is over the size is deleted at once.")
	}
	if strings.Contains(t.settings.Config["cleanup.policy"], "compact") {
		fmt.Fprint(w, " Compaction resumes.")
	}
	fmt.Fprintln(w)
}
