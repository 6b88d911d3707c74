package stream

import (
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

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
