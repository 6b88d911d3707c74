package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

func pipelineDescribe(ctx context.Context, e *env, args []string) (report, error) {
	s, all, err := findPipeline(ctx, e, args[0])
	if err != nil {
		return nil, err
	}
	lag, err := pipelineLag(ctx, e, s)
	edge := func(name string) pipelineEdge { return edgeOf(all[name]) }
	r := describedPipeline{
		pipelineSummary: summarizePipeline(s), Processes: append([]string{}, s.Processes...), Lag: lag, LateTopic: s.LateTopic,
		StateEntries: s.StateEntries, StateBytes: s.StateBytes, Skipped: s.Skipped,
		Final: eventTime(s.Final), ClosedEntries: s.ClosedEntries, ClosedBytes: s.ClosedBytes, Evicted: s.Evicted,
		Upstream: listOf(s.Upstream, edge), Downstream: listOf(s.Downstream, edge), Batches: listOf(s.Batches, describeBatch),
	}
	for _, step := range s.Steps {
		r.Steps = append(r.Steps, pipelineStep(step))
	}
	return r, err
}

func describeBatch(b stream.BatchStatus) pipelineBatch {
	return pipelineBatch{
		Generation: b.ID.Generation, Number: b.ID.Number, Records: b.Records, Late: b.Late, Outputs: b.Outputs, Rerun: b.Rerun,
		Watermark: eventTime(b.Watermark), Finished: eventTime(b.Finished), DurationMs: b.Duration.Milliseconds(), Ranges: listOf(b.Ranges, rangeOf),
	}
}

func rangeOf(r stream.Range) offsetRange { return offsetRange(r) }

// pipelineLag returns offsets, or -1 unless the pipeline's group knows of every source.
func pipelineLag(ctx context.Context, e *env, s stream.Status) (lag int64, _ error) {
	group, err := await(ctx, e, e.client.DescribeGroup, s.Name)
	if err != nil && !errors.Is(err, client.ErrUnknownGroup) {
		return 0, err
	}
	known := map[string]bool{}
	for _, p := range group.Partitions {
		if slices.Contains(s.Reads, p.Topic) {
			if p.Lag < 0 {
				return -1, nil
			}
			lag, known[p.Topic] = lag+p.Lag, true
		}
	}
	if len(known) < len(s.Reads) {
		return -1, nil
	}
	return lag, nil
}

type describedPipeline struct {
	pipelineSummary
	Processes     []string        `json:"processes"`
	Lag           int64           `json:"lag"`
	LateTopic     string          `json:"late_topic"`
	Skipped       int64           `json:"skipped"`
	StateEntries  int64           `json:"state_entries"`
	StateBytes    int64           `json:"state_bytes"`
	ClosedEntries int64           `json:"closed_entries"`
	ClosedBytes   int64           `json:"closed_bytes"`
	Evicted       int64           `json:"evicted"`
	Final         eventTime       `json:"final"`
	Steps         []pipelineStep  `json:"steps"`
	Upstream      []pipelineEdge  `json:"upstream"`
	Downstream    []pipelineEdge  `json:"downstream"`
	Batches       []pipelineBatch `json:"batches"`
}

type pipelineStep struct {
	Label string `json:"label"`
	Input int    `json:"input"`
}

type pipelineBatch struct {
	Generation int64         `json:"generation"`
	Number     int64         `json:"number"`
	Records    int64         `json:"records"`
	Late       int64         `json:"late"`
	Outputs    int64         `json:"outputs"`
	Watermark  eventTime     `json:"watermark"`
	Finished   eventTime     `json:"finished"`
	DurationMs int64         `json:"duration_ms"`
	Rerun      bool          `json:"rerun"`
	Ranges     []offsetRange `json:"ranges"`
}

type offsetRange struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
}

func (r describedPipeline) writeText(w io.Writer) {
	fmt.Fprintf(w, "Pipeline:\t%s\nState:\t%s", r.Name, r.State)
	if len(r.Processes) > 0 {
		fmt.Fprintf(w, " in %s", printable(r.Processes[0]))
	}
	if len(r.Processes) > 1 {
		fmt.Fprintf(w, ", with %s standing by", nameList(r.Processes[1:]))
	}
	lag := "-"
	if r.Lag >= 0 {
		lag = plural(r.Lag, "offset")
	}
	fmt.Fprintf(w, "\nCheckpoint:\tbatch %d of generation %d\nWatermark:\t%v\nLag:\t%s\n", r.Batch, r.Generation, r.Watermark, lag)
	fmt.Fprintf(w, "Open windows:\t%s in %s\n", plural(r.StateEntries, "key"), plural(r.StateBytes, "byte"))
	fmt.Fprintf(w, "Closed windows:\t%s in %s, kept for revisions", plural(r.ClosedEntries, "key"), plural(r.ClosedBytes, "byte"))
	if r.Evicted > 0 {
		fmt.Fprintf(w, "; the state's limit has pushed out %s early", plural(r.Evicted, "key"))
	}
	fmt.Fprintf(w, "\nFinal up to:\t%v\nLate:\t%s", r.Final, plural(r.Late, "record"))
	if r.LateTopic != "" {
		fmt.Fprintf(w, ", copied to %s", printable(r.LateTopic))
	} else if r.Late > 0 {
		fmt.Fprint(w, ", dropped")
	}
	fmt.Fprintf(w, "\nSkipped:\t%s", plural(r.Skipped, "value"))

	fmt.Fprintln(w, "\n\nLINEAGE\tREADS\t\tPIPELINE\t\tWRITES")
	for i, edges := range [][]pipelineEdge{r.Upstream, {r.pipelineEdge}, r.Downstream} {
		for _, edge := range edges {
			fmt.Fprintf(w, "%s\t%s\t->\t%s\t->\t%s\n", [...]string{"upstream", "this", "downstream"}[i], nameList(edge.Reads), edge.Name, nameList(edge.Writes))
		}
	}
	fmt.Fprintln(w, "\nSTEPS")
	r.writeSteps(w, -1, 0)

	if len(r.Batches) > 0 {
		fmt.Fprintln(w, "\nBATCH\tRECORDS\tLATE\tOUTPUTS\tWATERMARK\tFINISHED\tTOOK")
	}
	for _, b := range r.Batches {
		fmt.Fprintf(w, "%d/%d\t%d\t", b.Generation, b.Number, b.Records)
		if time.Time(b.Finished).IsZero() {
			fmt.Fprintf(w, "-\t-\t%v\tnot yet\t-\n", b.Watermark)
			continue
		}
		fmt.Fprintf(w, "%d\t%d\t%v\t%v\t%d ms", b.Late, b.Outputs, b.Watermark, b.Finished, b.DurationMs)
		if b.Rerun {
			fmt.Fprint(w, " (rerun)")
		}
		fmt.Fprintln(w)
	}
}

// writeSteps draws the steps that take an input, each above its own takers.
func (r describedPipeline) writeSteps(w io.Writer, input, depth int) {
	for i := input + 1; i < len(r.Steps); i++ {
		if r.Steps[i].Input == input {
			fmt.Fprintf(w, "%s%d %s\n", strings.Repeat("  ", depth), i+1, printable(r.Steps[i].Label))
			r.writeSteps(w, i, depth+1)
		}
	}
}
