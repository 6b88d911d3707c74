package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

type pipelineReset struct {
	to         option[time.Time]
	acceptLoss bool
	guard      guard
}

func (c *pipelineReset) bind(flags *pflag.FlagSet) {
	c.to.bind(flags, "to", "", "`earliest|TIME`: where the pipeline first began, or an event time", func(text string) (time.Time, error) {
		if strings.EqualFold(strings.TrimSpace(text), "earliest") {
			return time.Time{}, nil
		}
		t, err := parseTime(text)
		if err != nil {
			return t, fmt.Errorf("%w; or write earliest", err)
		}
		return t, nil
	})
	flags.BoolVar(&c.acceptLoss, "accept-data-loss", false, "go on from what is left of a source that does not reach back that far, or pass over work that is not done")
	c.guard.bind(flags)
}

func (c *pipelineReset) run(ctx context.Context, e *env, args []string) error {
	if !c.to.given {
		return misuse("--to is missing; give earliest or a time")
	}
	s, _, err := findPipeline(ctx, e, args[0])
	if err != nil {
		return err
	}
	cfg := stream.ResetConfig{Name: s.Name, To: c.to.value, AcceptDataLoss: c.acceptLoss, DryRun: true}
	r, err := resetPipeline(ctx, e, s, cfg)
	if err != nil {
		return err
	}
	if approved, err := c.guard.approve(ctx, e, r); !approved {
		return err
	}
	cfg.DryRun = false
	if r, err = resetPipeline(ctx, e, s, cfg); err != nil {
		return err
	}
	return e.print(r)
}

func resetPipeline(ctx context.Context, e *env, s stream.Status, cfg stream.ResetConfig) (rewoundPipeline, error) {
	defer e.waiting()()
	r := rewoundPipeline{
		Name: s.Name, stage: stage{cfg.DryRun}, Outputs: []pipelineOutput{}, Downstream: append([]string{}, s.Downstream...),
	}
	// First, so that nothing can fail once the reset is made.
	for _, name := range s.Writes {
		topic, err := e.client.DescribeTopic(ctx, name)
		if err != nil && !errors.Is(err, client.ErrUnknownTopic) {
			return r, err
		}
		output := pipelineOutput{Topic: name, Exists: err == nil, Exact: true}
		if output.Exists {
			held := countStored(ctx, e, topic)
			output.Records, output.Exact, output.held = held.records, held.exact, held
		}
		r.Outputs = append(r.Outputs, output)
	}
	result, err := stream.Reset(ctx, e.client, cfg)
	switch {
	case errors.Is(err, stream.ErrSourceGone):
		return r, advisedError{err, "Nothing was changed. Choose a later time with --to, or compute from what is left with --accept-data-loss."}
	case errors.Is(err, stream.ErrResetAhead):
		return r, advisedError{err, "Nothing was changed. Choose an earlier time with --to, or pass over that work with --accept-data-loss."}
	case errors.Is(err, client.ErrFenced):
		return r, advisedError{err, "The pipeline was started, or reset, meanwhile. Look with 'client pipeline describe NAME'."}
	case err != nil:
		return r, err
	}
	r.Generation, r.StateEntries, r.Warnings = result.Generation, result.StateEntries, append([]string{}, result.Warnings...)
	r.Partitions = listOf(result.Moves, rangeOf)
	r.count(ctx, e, s.Reads)
	return r, nil
}

// count works out how many records the moves pass over, in each direction.
func (r *rewoundPipeline) count(ctx context.Context, e *env, sources []string) {
	r.Exact = true
	for _, topic := range sources {
		var backwards, forwards []client.OffsetRange
		for _, p := range r.Partitions {
			if p.Topic == topic {
				backwards = append(backwards, client.OffsetRange{Partition: p.Partition, From: p.To, To: p.From})
				forwards = append(forwards, client.OffsetRange{Partition: p.Partition, From: p.From, To: p.To})
			}
		}
		repeated, skipped := countRecords(ctx, e, topic, backwards), countRecords(ctx, e, topic, forwards)
		r.Repeated, r.Skipped, r.Exact = r.Repeated+repeated.records, r.Skipped+skipped.records, r.Exact && repeated.exact && skipped.exact
	}
}

type rewoundPipeline struct {
	Name         string           `json:"name"`
	Generation   int64            `json:"generation"`
	Repeated     int64            `json:"repeated"`
	Skipped      int64            `json:"skipped"`
	Exact        bool             `json:"records_exact"`
	StateEntries int64            `json:"state_entries"`
	Partitions   []offsetRange    `json:"partitions"`
	Outputs      []pipelineOutput `json:"outputs"`
	Downstream   []string         `json:"downstream"`
	Warnings     []string         `json:"warnings"`
	stage
}

type pipelineOutput struct {
	Topic   string `json:"topic"`
	Exists  bool   `json:"exists"`
	Records int64  `json:"records"`
	Exact   bool   `json:"records_exact"`
	held    amount
}

func (r rewoundPipeline) writeText(w io.Writer) {
	records := func(n int64) amount { return amount{records: n, exact: r.Exact || n == 0} }
	fmt.Fprintf(w, "%s pipeline %q, to read %s again and skip %s, without the %s in its open windows.\n",
		r.verb("reset", "Reset"), r.Name, records(r.Repeated), records(r.Skipped), plural(r.StateEntries, "key"))
	fmt.Fprintln(w, "TOPIC\tPARTITION\tOLD OFFSET\tNEW OFFSET")
	for _, p := range r.Partitions {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", p.Topic, p.Partition, p.From, p.To)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(w, "Warning: %s.\n", warning)
	}
	for _, o := range r.Outputs {
		if !o.Exists {
			fmt.Fprintf(w, "Topic %q does not exist. Create it before you start the pipeline.\n", o.Topic)
		} else if o.Records > 0 {
			fmt.Fprintf(w, "Topic %q keeps %s, which the new ones will follow. Downstream, a window's new result replaces its old one, and any other record counts again. To avoid that, delete the topic and create it again before you start the pipeline.\n",
				o.Topic, o.held)
		}
	}
	if len(r.Downstream) > 0 {
		fmt.Fprintf(w, "These pipelines depend on its output, and are not reset with it: %s.\n", strings.Join(r.Downstream, ", "))
	}
	if !r.DryRun {
		fmt.Fprintf(w, "Its sinks will get the output again, under generation %d.\n", r.Generation)
	}
}
