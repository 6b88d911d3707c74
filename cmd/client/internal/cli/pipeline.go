package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
	"github.com/millpond-log/millpond/stream"
)

const seePipelines = "See the pipelines with 'client pipeline list'. One exists once it has run."

func pipelineList(ctx context.Context, e *env, _ []string) (report, error) {
	all, err := await(ctx, e, stream.List, e.client)
	for _, s := range all {
		if s.Err != nil {
			e.Notef("warning: cannot read pipeline %q: %v", s.Name, s.Err)
		}
	}
	return pipelineSummaries(listOf(all, summarizePipeline)), err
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
	return cmp.Or(strings.Join(listOf(names, printable), ","), "-")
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
	if time.Time(e).IsZero() {
		return "-"
	}
	return string(recordtext.AppendTime(nil, time.Time(e)))
}

func (e eventTime) MarshalJSON() ([]byte, error) {
	if time.Time(e).IsZero() {
		return []byte("null"), nil
	}
	return strconv.AppendQuote(nil, e.String()), nil
}
