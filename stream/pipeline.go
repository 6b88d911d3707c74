// Package stream runs checkpointed pipelines over topics, in micro-batches and by event time.
//
// A batch's plan is stored in the cluster before any of your code sees its records.
// Its checkpoint, its state and its output to topics then commit in one transaction.
// After a crash the unfinished batch runs again, on any machine, with the same
// [BatchID] and the same records in the same order. So output to topics appears
// once, and so does that of a sink that remembers batch ids.
//
// That holds if the functions given to the steps are deterministic: they must not
// depend on the clock, on chance or on what an earlier call left behind.
//
// A record that comes after its window was given amends the window, which is given again
// as a revision. So the last result for each window is what a batch job would compute.
//
// One process runs a pipeline at a time. Others with the same name stand by.
package stream

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// Config holds the settings of a pipeline. Only Name is needed.
type Config struct {
	// Name identifies the pipeline in the cluster, and is the name of the consumer
	// group that shows its progress. It is 1 to 200 of A-Z a-z 0-9 . _ -.
	Name string

	// Lateness holds the watermark back, so that windows wait for records that are out of order.
	Lateness time.Duration
	// IdleAfter is how long a partition that has been read to its end goes without an
	// append before it stops holding the watermark back. The default is a minute.
	IdleAfter time.Duration
	// MaxAhead is how far a record's event time may be ahead of its append time. One beyond
	// that counts as late, since its window could stay open for ever. The default is an hour.
	MaxAhead time.Duration
	// ReviseFor is how long a record still amends a window that has closed. It must pass both
	// in event time and on the clock, unless MaxStateBytes ends it early. A record that comes
	// after it is late. The default is 24 hours, or none with LateTopic or DropLate.
	ReviseFor time.Duration
	// LateTopic gets a copy of each late source record, and must exist. By default
	// they go to the topic __late.NAME, which the pipeline creates when it needs it.
	LateTopic string
	// DropLate counts late records, and keeps no copy.
	DropLate bool

	// Interval is the pause before looking for more records, once there are none left. The default is 250 ms.
	Interval time.Duration
	// MaxBatchBytes ends a batch. A record counts as its payload and 256 bytes. The default is 8 MiB.
	MaxBatchBytes int
	// MaxStateBytes limits the state. The oldest closed windows give way first, and if the open ones alone
	// pass it, Run fails with [ErrStateTooLarge]. An entry counts as its key, its JSON and 64 bytes. The default is 64 MiB.
	MaxStateBytes int64
	// StopAtEnd makes Run return once it has processed the sources to their ends
	// as they were when it took over, transactions that were open then included.
	// Windows that are still open stay in the state, and Logger is told of them.
	StopAtEnd bool
	// CloseAtEnd is StopAtEnd, except that the watermark then moves on until every window has
	// been given. The records of a later run find those windows closed, and revise them.
	CloseAtEnd bool

	// SessionTimeout is how long after a process has died or frozen another takes
	// over: from 500 ms to an hour, and 10 seconds by default.
	SessionTimeout time.Duration
	// BatchTimeout is how long one batch may take, sinks included. After it, the batch's
	// context ends and a standby takes over. The default is 5 minutes, and the most 24 hours.
	BatchTimeout time.Duration

	// Logger is told of takeovers, retries and late records. The default is [slog.Default].
	Logger *slog.Logger
}

const defaultMaxAhead = time.Hour

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,200}$`)

func (cfg *Config) complete() error {
	cfg.IdleAfter = cmp.Or(cfg.IdleAfter, watermark.DefaultIdleAfter)
	cfg.MaxAhead = cmp.Or(cfg.MaxAhead, defaultMaxAhead)
	if cfg.LateTopic == "" && !cfg.DropLate {
		cfg.ReviseFor = cmp.Or(cfg.ReviseFor, 24*time.Hour)
	}
	cfg.StopAtEnd = cfg.StopAtEnd || cfg.CloseAtEnd
	cfg.Interval = cmp.Or(cfg.Interval, 250*time.Millisecond)
	cfg.MaxBatchBytes = cmp.Or(cfg.MaxBatchBytes, 8<<20)
	cfg.MaxStateBytes = cmp.Or(cfg.MaxStateBytes, 64<<20)
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 10*time.Second)
	cfg.BatchTimeout = cmp.Or(cfg.BatchTimeout, 5*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("pipeline", cfg.Name)
	switch {
	case !validName.MatchString(cfg.Name):
		return invalid("a pipeline's name is 1 to 200 of A-Z a-z 0-9 . _ -")
	case min(cfg.Lateness, cfg.ReviseFor, cfg.MaxAhead, cfg.IdleAfter, cfg.Interval, cfg.SessionTimeout, cfg.BatchTimeout) < 0 || cfg.MaxBatchBytes < 0 || cfg.MaxStateBytes < 0:
		return invalid("no duration or size in its Config can be negative")
	case cfg.DropLate && cfg.LateTopic != "":
		return invalid("DropLate keeps no late record, so it cannot go with LateTopic")
	case cfg.BatchTimeout > 24*time.Hour:
		return invalid("BatchTimeout is at most 24 hours, not %v", cfg.BatchTimeout)
	}
	return nil
}

// Pipeline is a graph of steps. Build it with [From] and the steps of [Stream],
// in one goroutine, and then call [Pipeline.Run], which reports any mistake in it.
type Pipeline struct {
	cfg        Config
	definition *statepb.PipelineDefinition
	// steps matches the definition's. Each runs once for a batch, after its input.
	steps []func(*work) error
	// tables has one for each step that keeps state.
	tables  []tableSpec
	samples int
	mistake error
}

// New returns a pipeline with no steps.
func New(cfg Config) *Pipeline {
	p := &Pipeline{cfg: cfg, definition: &statepb.PipelineDefinition{LateTopic: cfg.LateTopic}}
	p.mistake = p.cfg.complete()
	return p
}

func (p *Pipeline) require(ok bool, format string, args ...any) {
	if !ok && p.mistake == nil {
		p.mistake = invalid(format, args...)
	}
}

// addTable makes room for the state of a step.
func (p *Pipeline) addTable(name string, spec tableSpec) int {
	p.require(validName.MatchString(name), "a step's name is 1 to 200 of A-Z a-z 0-9 . _ -, not %.200q", name)
	taken := slices.ContainsFunc(p.definition.GetSteps(), func(s *statepb.PipelineStep) bool { return s.GetName() == name })
	p.require(!taken, "two steps have the name %q", name)
	p.require(spec.size > 0 && spec.size%time.Millisecond == 0, "a window is a positive whole number of milliseconds, not %v", spec.size)
	p.definition.ProvidesLateTopic = p.cfg.LateTopic == "" && !p.cfg.DropLate
	p.tables = append(p.tables, spec)
	return len(p.tables) - 1
}

func (p *Pipeline) check() error {
	reads, writes := pipelinelog.Reads(p.definition), pipelinelog.Writes(p.definition)
	hasSink := slices.ContainsFunc(p.definition.GetSteps(), func(s *statepb.PipelineStep) bool {
		return s.GetKind() == statepb.PipelineStepKind_PIPELINE_STEP_KIND_SINK
	})
	switch {
	case p.mistake != nil:
		return p.mistake
	case len(reads) == 0:
		return invalid("it reads nothing: begin with From")
	case len(writes) == 0 && !hasSink:
		return invalid("it has no output: end with To or Sink")
	}
	for _, topic := range slices.Concat(reads, writes) {
		if _, internal := pipelinelog.PipelineOf(topic); internal {
			return invalid("topic %q holds a pipeline's own records, and cannot be a source or an output", topic)
		}
		if slices.Contains(reads, topic) && (slices.Contains(writes, topic) || topic == p.lateTopic()) {
			return invalid("it both reads and writes topic %q, so records would come round for ever", topic)
		}
	}
	return nil
}

// Errors match these with [errors.Is], or those of package client.
var (
	// ErrStateTooLarge means that a batch would take the state past MaxStateBytes.
	// None of the batch took effect, and it runs again under a higher limit.
	ErrStateTooLarge = errors.New("state too large")
	// ErrLateRecords means that a run with StopAtEnd did all of its work, but kept records in the
	// topic __late.NAME that its windows lack. A pipeline with LateTopic or DropLate never returns it.
	ErrLateRecords = errors.New("late records")
	// ErrSourceGone means that a source no longer holds records that are needed.
	ErrSourceGone = errors.New("source records gone")
	// ErrChanged means that the code does not fit the stored checkpoint or state.
	ErrChanged = errors.New("pipeline changed")
	// ErrUnknownPipeline means that no pipeline of that name has run.
	ErrUnknownPipeline = errors.New("unknown pipeline")
	// ErrResetAhead means that a reset would pass over work that the pipeline has not done.
	ErrResetAhead = errors.New("reset ahead of the pipeline")
	// ErrRunning means that a pipeline cannot be reset, because it has a process.
	ErrRunning = errors.New("pipeline running")
)

// failure returns an error that matches kind, without its text.
func failure(kind error, format string, args ...any) error {
	return fmt.Errorf("%s%.0w", fmt.Sprintf(format, args...), kind)
}

func invalid(format string, args ...any) error { return failure(client.ErrInvalid, format, args...) }
