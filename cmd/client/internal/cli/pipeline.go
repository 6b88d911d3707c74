package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/stream"
)

const seePipelines = "See the pipelines with 'client pipeline list'. One exists once it has run."

type pipelineList struct{ noFlags }

func (pipelineList) run(ctx context.Context, e *env, _ []string) error {
	all, err := await(ctx, e, stream.List, e.client)
	if err != nil {
		return err
	}
	list := pipelineSummaries{}
	for _, s := range all {
		if s.Err != nil {
			e.Notef("warning: cannot read pipeline %q: %v", s.Name, s.Err)
		}
		list = append(list, summarizePipeline(s))
	}
	return e.print(list)
}

// findPipeline returns one pipeline, and all of them by name.
func findPipeline(ctx context.Context, e *env, name string) (stream.Status, map[string]stream.Status, error) {
	list, err := await(ctx, e, stream.List, e.client)
	all := map[string]stream.Status{}
	for _, s := range list {
		all[s.Name] = s
	}
	s, found := all[name]
	switch {
	case err != nil:
	case !found:
		err = advisedError{ofKind(stream.ErrUnknownPipeline, fmt.Errorf("there is no pipeline %q", name)), seePipelines}
	case s.Err != nil:
		err = fmt.Errorf("cannot read pipeline %q: %w", name, s.Err)
	}
	return s, all, err
}

// pipelineEdge is a pipeline's place in the graph of topics.
type pipelineEdge struct {
	Name   string   `json:"name"`
	Reads  []string `json:"reads"`
	Writes []string `json:"writes"`
}

func edgeOf(s stream.Status) pipelineEdge {
	return pipelineEdge{s.Name, append([]string{}, s.Reads...), append([]string{}, s.Writes...)}
}

func nameList(names []string) string {
	shown := slices.Clone(names)
	for i, name := range shown {
		shown[i] = printable(name)
	}
	return cmp.Or(strings.Join(shown, ","), "-")
}

type pipelineSummary struct {
	pipelineEdge
	State      string    `json:"state"`
	Generation int64     `json:"generation"`
	Batch      int64     `json:"batch"`
	Watermark  eventTime `json:"watermark"`
	Late       int64     `json:"late"`
}

func summarizePipeline(s stream.Status) pipelineSummary {
	r := pipelineSummary{edgeOf(s), "stopped", s.Checkpoint.Generation, s.Checkpoint.Number, eventTime(s.Watermark), s.Late}
	if s.Err != nil {
		r.State = "unreadable"
	} else if len(s.Processes) > 0 {
		r.State = "running"
	}
	return r
}

type pipelineSummaries []pipelineSummary

func (r pipelineSummaries) writeText(w io.Writer) {
	if len(r) > 0 {
		fmt.Fprintln(w, "PIPELINE\tSTATE\tBATCH\tWATERMARK\tLATE\tREADS\tWRITES")
	}
	for _, p := range r {
		fmt.Fprintf(w, "%s\t%s\t%d\t%v\t%d\t%s\t%s\n", p.Name, p.State, p.Batch, p.Watermark, p.Late, nameList(p.Reads), nameList(p.Writes))
	}
}

// eventTime may be absent, or in a year that RFC 3339 cannot hold.
type eventTime time.Time

func (e eventTime) String() string {
	switch t := time.Time(e).UTC(); {
	case t.IsZero():
		return "-"
	case t.Year() < 0 || t.Year() > 9999:
		return fmt.Sprint("@", t.UnixMilli())
	default:
		return t.Format("2006-01-02T15:04:05.000Z")
	}
}

func (e eventTime) MarshalJSON() ([]byte, error) {
	if time.Time(e).IsZero() {
		return []byte("null"), nil
	}
	return strconv.AppendQuote(nil, e.String()), nil
}
