package stream

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// ResetConfig says which pipeline to reset, and how far back.
type ResetConfig struct {
	Name string
	// To, unless it is zero, begins each partition at its first record with this event time
	// or a later one. It is first rounded down to a boundary of all the pipeline's windows,
	// so that each is whole. By default the pipeline goes back to where it first began.
	To time.Time
	// AcceptDataLoss goes on from what is left of a source that does not reach back that far,
	// and lets To pass over records that are unread and windows that are open.
	AcceptDataLoss bool
	// DryRun checks the reset and reports its effect, but does not make it.
	DryRun bool
}

// ResetResult is the effect of a reset.
type ResetResult struct {
	// Generation is that of the batches to come, or 0 after a dry run.
	Generation int64
	// StateEntries is how many entries of open windows are dropped.
	StateEntries int64
	// Moves has each source partition's next offset before the reset as From, and after it as To.
	Moves []Range
	// Warnings says where the sources may not give what they gave before.
	Warnings []string
}

// Reset drops a pipeline's state and moves it back, under a new generation, so that
// its next run computes its output again. That run may have other sources and steps.
// Output that was already written stays where it is. A pipeline downstream takes the new result of a
// window in place of the old, but other records as further ones. To replace them, create the topic again.
//
// It fails with [ErrRunning] while the pipeline has a process, with [ErrSourceGone]
// if a source no longer holds all the records that the run would need, and with
// [ErrResetAhead] if the pipeline has not come as far as To.
func Reset(ctx context.Context, c *client.Client, cfg ResetConfig) (ResetResult, error) {
	result, err := reset(ctx, c, cfg)
	if err != nil {
		return ResetResult{}, fmt.Errorf("reset pipeline %q: %w", cfg.Name, err)
	}
	return result, nil
}

var errNeverRan = failure(ErrUnknownPipeline, "no pipeline of that name has run")

func reset(ctx context.Context, c *client.Client, cfg ResetConfig) (none ResetResult, _ error) {
	if !validName.MatchString(cfg.Name) {
		return none, errNeverRan
	}
	topic, err := c.DescribeTopic(ctx, pipelinelog.Topic(cfg.Name))
	if errors.Is(err, client.ErrUnknownTopic) {
		return none, errNeverRan
	} else if err != nil {
		return none, err
	}
	s := storeOf(c, topic)
	if processes, err := s.processes(ctx); err != nil {
		return none, err
	} else if len(processes) > 0 {
		return none, failure(ErrRunning, "it is running in %q; stop it first. A process that was killed counts until its SessionTimeout has passed", strings.Join(processes, ", "))
	}
	if cfg.DryRun {
		r, err := s.planReset(ctx, cfg)
		return r.result, err
	}

	// A process that starts from here on either fences this, or finds it done.
	w, err := s.takeOver(ctx, 0)
	if err != nil {
		return none, err
	}
	defer w.producer.Close()
	r, err := s.planReset(ctx, cfg)
	if err != nil {
		return none, err
	}
	tombstones, err := s.tombstones(ctx)
	if err != nil {
		return none, err
	}
	if err := w.commit(ctx, change{Update: pipelinelog.Update{Checkpoint: r.next}, state: tombstones}); err != nil {
		return none, err
	}
	r.result.Generation = r.next.GetGeneration()
	if err := w.seekGroup(ctx, r.next); err != nil {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("the group shows the old offsets until the pipeline starts: %v", err))
	}
	return r.result, nil
}

// tombstones deletes the state without decoding it, since it may be the reason for the reset.
func (s store) tombstones(ctx context.Context) (records []pipelinelog.Record, _ error) {
	live := map[string]bool{}
	err := s.read(ctx, pipelinelog.StatePartition, func(key, value []byte) error {
		live[string(key)] = true
		if value == nil {
			delete(live, string(key))
		}
		return nil
	})
	for key := range live {
		records = append(records, pipelinelog.Record{Partition: pipelinelog.StatePartition, Key: []byte(key)})
	}
	return records, err
}

// rewind is a reset being worked out.
type rewind struct {
	store
	cfg        ResetConfig
	last, next *statepb.PipelineCheckpoint
	result     ResetResult
	// gone is what the sources have lost, and ahead what the reset would pass over.
	gone, ahead []string
}

func (s store) planReset(ctx context.Context, cfg ResetConfig) (*rewind, error) {
	r := &rewind{store: s, cfg: cfg}
	control, err := s.readControl(ctx)
	if err != nil {
		return r, err
	}
	r.last = control.Checkpoint
	if r.last == nil {
		return r, errNeverRan
	}
	if !cfg.To.IsZero() {
		r.align(control.Definition)
	}
	r.result.StateEntries = r.last.GetStateEntries()
	r.next = s.firstCheckpoint(nextGeneration(r.last.GetGeneration()), watermark.Millis(r.cfg.To))
	r.next.Batches, r.next.Floating, r.next.LossGeneration = r.last.GetBatches(), cfg.AcceptDataLoss, r.last.GetLossGeneration()
	r.next.ResetGeneration = r.next.GetGeneration()
	if cfg.AcceptDataLoss {
		r.next.LossGeneration = r.next.GetGeneration()
	}
	for _, source := range r.last.GetSources() {
		if err := r.move(ctx, source); err != nil {
			return r, err
		}
	}
	r.gone, r.ahead = abridge(r.gone), abridge(r.ahead)
	if len(r.gone) > 0 && !cfg.AcceptDataLoss {
		return r, failure(ErrSourceGone, "its sources no longer reach back far enough: %s", strings.Join(r.gone, "; "))
	}
	if len(r.ahead) > 0 && !cfg.AcceptDataLoss {
		return r, failure(ErrResetAhead, "it has not come that far: %s", strings.Join(r.ahead, "; "))
	}
	r.result.Warnings = slices.Concat(r.result.Warnings, r.gone, r.ahead)
	return r, nil
}

func abridge(losses []string) []string {
	const shown = 5
	if len(losses) > shown {
		return append(losses[:shown], fmt.Sprintf("and %d more partitions fall short", len(losses)-shown))
	}
	return losses
}

// align moves To back to where no window is cut, and notes if windows before that are still open.
func (r *rewind) align(d *statepb.PipelineDefinition) {
	askedMs := r.cfg.To.UnixMilli()
	toMs := boundary(askedMs, d)
	r.cfg.To = time.UnixMilli(toMs)
	if toMs != askedMs {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("it begins at %s, the last boundary of all its windows", formatMs(toMs)))
	}
	windowed := slices.ContainsFunc(d.GetSteps(), func(s *statepb.PipelineStep) bool { return s.GetWindowMs() > 0 })
	if windowed && toMs > max(r.last.GetWatermarkMs(), r.last.GetSinceMs()) {
		r.ahead = append(r.ahead, fmt.Sprintf("windows before %s have not closed, and never would", formatMs(toMs)))
	}
}

// boundary returns the last time, at or before ms, at which every window of the definitions begins.
func boundary(ms int64, definitions ...*statepb.PipelineDefinition) int64 {
	period := big.NewInt(1) // their least common multiple, which need not fit 64 bits
	for _, d := range definitions {
		for _, step := range d.GetSteps() {
			if size := big.NewInt(step.GetWindowMs()); size.Sign() > 0 {
				period.Mul(period, size.Div(size, new(big.Int).GCD(nil, nil, period, size)))
			}
		}
	}
	at := big.NewInt(ms)
	at.Sub(at, new(big.Int).Mod(at, period))
	if !at.IsInt64() {
		return watermark.None
	}
	return at.Int64()
}
