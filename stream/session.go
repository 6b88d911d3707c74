package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// session is a process's turn at a pipeline.
type session struct {
	*Pipeline
	candidate  *candidate
	writer     *writer
	checkpoint *statepb.PipelineCheckpoint
	state      *state
	feed       *feed
	counts     *runCounts

	planned    bool // a plan of this generation may be stored
	progressed bool // it did its job for a while, so a failure is not one of a series
}

func (s *session) serve(ctx context.Context) error {
	unfinished, err := s.resume(ctx)
	if err != nil {
		return err
	}
	s.counts.begin(s.checkpoint)
	defer s.warn()
	s.checkLateTopic(ctx)
	if err := s.feed.survey(ctx); err != nil {
		return err
	}
	var goal map[*cursor]int64
	if s.cfg.StopAtEnd {
		if goal, err = s.feed.ends(ctx); err != nil {
			return err
		}
	}
	if unfinished != nil {
		if err := s.rerun(ctx, unfinished); err != nil {
			return fmt.Errorf("batch %v: %w", idOf(unfinished), err)
		}
	}
	for {
		if err := s.candidate.showProgress(ctx); err != nil {
			return err
		}
		more, err := s.advance(ctx)
		if err != nil {
			return err
		}
		s.progressed = true
		if time.Since(s.counts.loggedAt) >= warnEvery {
			s.warn()
		}
		if s.cfg.StopAtEnd && reached(goal) {
			return s.finish(ctx)
		}
		if !more {
			if err := s.candidate.rest(ctx, s.cfg.Interval); err != nil {
				return err
			}
		}
	}
}

// finish ends a run that has read all that it was to read.
func (s *session) finish(ctx context.Context) error {
	// The results of one step's windows can open windows of the next, so this may take a batch for each step.
	for s.cfg.CloseAtEnd && s.state.open.entries > 0 {
		plan := s.feed.plan(&s.cfg, s.checkpoint, nil)
		plan.WatermarkMs = max(plan.GetWatermarkMs(), s.state.lastOpenEnd())
		if err := s.carryOut(ctx, plan, nil, time.Now()); err != nil {
			return err
		}
	}
	return s.conclude()
}

func reached(goal map[*cursor]int64) bool {
	for c, end := range goal {
		if c.next < end {
			return false
		}
	}
	return true
}

// advance plans and runs one batch, if there is anything to do, and reports whether another is waiting.
func (s *session) advance(ctx context.Context) (more bool, err error) {
	began := time.Now()
	if err := s.feed.survey(ctx); err != nil {
		return false, err
	}
	crowded := s.state.open.bytes > s.cfg.MaxStateBytes/2
	records, more, err := s.feed.take(ctx, s.cfg.MaxBatchBytes, s.cfg.IdleAfter, crowded)
	if err != nil {
		return false, err
	}
	plan := s.feed.plan(&s.cfg, s.checkpoint, records)
	if len(plan.GetInputs()) == 0 && !s.state.anyCloses(plan.GetWatermarkMs()) {
		return false, nil
	}
	return more, s.carryOut(ctx, plan, records, began)
}

// carryOut stores a plan, and runs its batch.
func (s *session) carryOut(ctx context.Context, plan *statepb.PipelinePlan, records []client.Record, began time.Time) error {
	if err := s.feed.confirm(ctx); err != nil {
		return err
	}
	s.planned = true
	err := s.writer.commit(ctx, change{Update: pipelinelog.Update{Plan: plan}})
	if err == nil {
		err = s.process(ctx, &statepb.PipelineBatch{Plan: plan}, records, began)
	}
	if err != nil {
		return fmt.Errorf("batch %v: %w", idOf(plan), err)
	}
	return nil
}

func (s *session) rerun(ctx context.Context, plan *statepb.PipelinePlan) error {
	began := time.Now()
	s.cfg.Logger.Info("running an unfinished batch again", "batch", idOf(plan).String())
	if err := s.candidate.showProgress(ctx); err != nil {
		return err
	}
	records, err := s.feed.replay(ctx, plan)
	if err != nil {
		return err
	}
	return s.process(ctx, &statepb.PipelineBatch{Plan: plan, Rerun: true}, records, began)
}

// process runs a batch whose plan is stored, and checkpoints it. The transaction
// opens only after the sinks, so a slow one neither times it out nor holds up readers.
func (s *session) process(ctx context.Context, report *statepb.PipelineBatch, records []client.Record, began time.Time) error {
	plan := report.GetPlan()
	w, err := s.compute(s.checkpoint, s.state, plan, records)
	if err != nil {
		return err
	}
	next, err := s.successor(w)
	if err != nil {
		return err
	}
	changes, err := s.state.takeChanges()
	if err != nil {
		return err
	}
	if w.late > 0 && s.definition.GetProvidesLateTopic() {
		if err := s.provideLateTopic(ctx); err != nil {
			return err
		}
	}
	for _, sink := range w.sinks {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := sink(ctx); err != nil {
			return err
		}
	}

	outputs, err := w.keyed(ctx, s.writer.client)
	if err != nil {
		return err
	}
	report.LateRecords, report.Outputs = w.late, w.outputs
	report.FinishedMs, report.DurationMs = time.Now().UnixMilli(), time.Since(began).Milliseconds()
	err = s.commitPatiently(ctx, change{
		Update: pipelinelog.Update{Checkpoint: next, Batch: report}, state: changes, outputs: outputs, offsets: groupOffsets(next),
	})
	if err == nil {
		s.checkpoint, s.progressed = next, true
	}
	return err
}

// successor returns the checkpoint of a batch whose steps have run, and brings the state into line with it.
func (s *session) successor(w *work) (*statepb.PipelineCheckpoint, error) {
	next, now := proto.CloneOf(s.checkpoint), time.Now()
	next.Number, next.WatermarkMs, next.Sources, next.Floating = w.plan.GetNumber(), w.plan.GetWatermarkMs(), s.feed.positions(), false
	next.UntrackedMs = w.untrackedMs
	next.LateRecords += w.late
	next.Skipped += w.skipped
	next.Batches++
	if w.late > 0 && !s.cfg.DropLate {
		next.SetAsideMs = now.UnixMilli()
	}
	err := s.finalize(s.state, next, w.plan.GetRevises(), s.feed.watermarkMs(&s.cfg), now)
	next.StateEntries, next.StateBytes = s.state.open.entries, s.state.open.bytes
	next.ClosedEntries, next.ClosedBytes = s.state.closed.entries, s.state.closed.bytes
	return next, err
}

// commitPatiently waits as long as an output topic holds writes back for a group
// that it protects. The pipeline's own lag then passes the pressure upstream.
func (s *session) commitPatiently(ctx context.Context, c change) error {
	for {
		err := s.writer.commit(ctx, c)
		if !errors.Is(err, client.ErrGroupBehind) || !errors.Is(err, client.ErrAborted) || errors.Is(err, client.ErrFenced) {
			return err
		}
		s.cfg.Logger.Warn("waiting to write its output", "error", err)
		if err := s.candidate.showProgress(ctx); err != nil {
			return err
		}
	}
}

// warnEvery keeps a steady trickle of late records from filling the log.
const warnEvery = time.Minute

// runCounts is what a Run has left out of its results, over all of its turns.
type runCounts struct {
	// first is the first checkpoint that the Run saw of its generation, and logged the last that it has logged.
	first, logged *statepb.PipelineCheckpoint
	loggedAt      time.Time
}

// begin is for the start of a turn. The counts come from checkpoints, so that they
// include a batch whose commit was of unknown outcome.
func (t *runCounts) begin(c *statepb.PipelineCheckpoint) {
	if t.first.GetGeneration() != c.GetGeneration() {
		t.first, t.logged = c, c
	}
}

// warn logs the late records and the evictions since it last did.
func (s *session) warn() {
	c, was, log := s.checkpoint, s.counts.logged, s.cfg.Logger
	late, evicted := c.GetLateRecords()-was.GetLateRecords(), c.GetEvictedEntries()-was.GetEvictedEntries()
	if late == 0 && evicted == 0 {
		return
	}
	if evicted > 0 {
		log.Warn("the state reached MaxStateBytes, so the oldest closed windows went before ReviseFor was over; records for them will be late",
			"entries", evicted, "final_before", formatMs(c.GetFinalMs()))
	}
	if late > 0 && s.cfg.DropLate {
		log.Info("dropped late records", "records", late)
	} else if late > 0 {
		log.Warn("late records are missing from its windows, and were kept in its late topic", "records", late, "topic", s.lateTopic())
	}
	s.counts.logged, s.counts.loggedAt = c, time.Now()
}

// conclude says what a run that has reached its end has left out.
func (s *session) conclude() error {
	c, first := s.checkpoint, s.counts.first
	if skipped := c.GetSkipped() - first.GetSkipped(); skipped > 0 {
		s.cfg.Logger.Warn("its steps skipped values", "values", skipped)
	}
	if s.state.open.entries > 0 {
		s.cfg.Logger.Warn("it stops with windows open, whose results a later run will give; CloseAtEnd gives them at once",
			"entries", s.state.open.entries, "until", formatMs(s.state.lastOpenEnd()))
	}
	if late := c.GetLateRecords() - first.GetLateRecords(); late > 0 && s.definition.GetProvidesLateTopic() {
		return failure(ErrLateRecords, "it reached the end, but its windows lack late records, %d in all, which are kept in topic %q", late, s.lateTopic())
	}
	return nil
}
