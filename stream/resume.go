package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// resume loads the checkpoint and the state, and returns the plan that was left unfinished, if any.
func (s *session) resume(ctx context.Context) (*statepb.PipelinePlan, error) {
	w := s.writer
	control, err := w.readControl(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.adapt(ctx, control); err != nil {
		return nil, err
	}
	s.checkpoint, s.planned, s.feed = control.Checkpoint, control.Begun(), newFeed(w.client, control.Checkpoint)
	if err := s.feed.confirm(ctx); err != nil {
		return nil, err
	}
	if s.state, err = w.readState(ctx, s.checkpoint, s.tables, s.candidate.showProgress); errors.Is(err, client.ErrDamaged) {
		// A successor's checkpoint between the two reads looks like damage. A commit tells which it is.
		return nil, cmp.Or(w.commit(ctx, change{Update: pipelinelog.Update{Definition: control.Definition}}), err)
	} else if err != nil {
		return nil, err
	}
	// This commit also proves that nobody took over during the reads, so the state
	// belongs to the checkpoint. No sink is called before that is certain.
	if err := w.commit(ctx, change{Update: pipelinelog.Update{Definition: s.definition, Checkpoint: s.checkpoint}}); err != nil {
		return nil, err
	}
	s.cfg.Logger.Info("running", "after", BatchID{s.checkpoint.GetGeneration(), s.checkpoint.GetNumber()}.String(), "state_bytes", s.state.bytes())
	return control.Unfinished(), w.seekGroup(ctx, s.checkpoint)
}

// adapt turns what is stored into the checkpoint for this code to go on from, in this cluster.
func (s *session) adapt(ctx context.Context, control *pipelinelog.Control) error {
	w := s.writer
	if control.Checkpoint == nil {
		if err := w.checkGroupIsFree(ctx); err != nil {
			return err
		}
		control.Checkpoint = w.firstCheckpoint(nextGeneration(0), watermark.None)
		control.Checkpoint.Floating = true
	}
	checkpoint := control.Checkpoint
	if checkpoint.GetTopicId() != w.topicID {
		// The original may have gone on after the backup, and used the next batch ids for other records.
		checkpoint.TopicId, checkpoint.Generation = w.topicID, nextGeneration(checkpoint.GetGeneration())
		checkpoint.GenerationSinceMs = max(checkpoint.GetWatermarkMs(), checkpoint.GetSinceMs())
		s.cfg.Logger.Warn("the pipeline was restored from a backup, and takes a new generation", "generation", checkpoint.GetGeneration())
		for _, source := range checkpoint.GetSources() {
			source.TopicId = ""
		}
	}
	if was, is := pipelinelog.Shape(control.Definition), pipelinelog.Shape(s.definition); control.Begun() && was != is {
		return failure(ErrChanged, "its checkpoint is of a pipeline %q, and this code is one %q; change the code back, give it another name, or reset the pipeline", was, is)
	}
	if !control.Begun() {
		if err := s.prepare(ctx, control); err != nil {
			return err
		}
	}

	var sources []*statepb.PipelineSource
	for _, topic := range pipelinelog.Reads(s.definition) {
		source := &statepb.PipelineSource{Topic: topic}
		if i := slices.IndexFunc(checkpoint.GetSources(), func(s *statepb.PipelineSource) bool { return s.GetTopic() == topic }); i >= 0 {
			source = checkpoint.GetSources()[i]
		}
		if source.GetTopicId() == "" {
			described, err := w.client.DescribeTopic(ctx, topic)
			if err != nil {
				return err
			}
			source.TopicId = described.ID
		}
		if !control.Begun() && (checkpoint.GetFloating() || len(source.GetNext()) == 0) {
			if err := pinStart(ctx, w.client, source, watermark.Time(checkpoint.GetSinceMs())); err != nil {
				return err
			}
		}
		sources = append(sources, source)
	}
	checkpoint.Sources = sources
	return nil
}

// firstCheckpoint is that of a generation which begins with no state.
func (s store) firstCheckpoint(generation, sinceMs int64) *statepb.PipelineCheckpoint {
	return &statepb.PipelineCheckpoint{
		TopicId: s.topicID, Generation: generation, SinceMs: sinceMs, GenerationSinceMs: sinceMs,
		WatermarkMs: watermark.None, FinalMs: watermark.None, UntrackedMs: watermark.None,
	}
}

// prepare is for a pipeline that has no plan yet, whose code may be other than that which was reset.
func (s *session) prepare(ctx context.Context, control *pipelinelog.Control) error {
	checkpoint := control.Checkpoint
	if sinceMs := checkpoint.GetSinceMs(); boundary(sinceMs, s.definition) != sinceMs {
		return failure(ErrChanged, "it was reset to %s, which is inside a window of this code; reset it to %s, or to where it first began",
			formatMs(sinceMs), formatMs(boundary(sinceMs, s.definition, control.Definition)))
	}
	checkpoint.OutputIds = nil
	for _, name := range pipelinelog.Writes(s.definition) {
		topic, err := s.writer.client.DescribeTopic(ctx, name)
		if err != nil {
			return err
		}
		checkpoint.OutputIds = append(checkpoint.OutputIds, topic.ID)
	}
	return nil
}

// pinStart begins a source at an event time, if it is new, and moves it up to what is still held.
func pinStart(ctx context.Context, c *client.Client, source *statepb.PipelineSource, since time.Time) error {
	offsets, err := c.ListOffsets(ctx, client.OffsetQuery{Topic: source.GetTopic(), Time: since, Clock: client.EventClock})
	for i, o := range offsets {
		if i == len(source.GetNext()) {
			source.Next, source.Origin = append(source.Next, firstSince(o, since)), append(source.Origin, o.StartOffset)
		}
		source.Next[i] = max(source.Next[i], o.StartOffset)
		if since.IsZero() {
			source.Origin[i] = source.Next[i]
		}
	}
	return err
}

// firstSince returns where to begin for an event time, or for zero. It does not pass
// an open transaction, of whose records the search by time may know nothing.
func firstSince(o client.PartitionOffsets, since time.Time) int64 {
	if since.IsZero() {
		return o.StartOffset
	}
	return max(min(o.AtTime, o.StableOffset), o.StartOffset)
}

// checkGroupIsFree keeps a new pipeline from overwriting the progress of consumers that have its name.
func (s store) checkGroupIsFree(ctx context.Context) error {
	group, err := s.client.DescribeGroup(ctx, s.pipeline)
	if errors.Is(err, client.ErrUnknownGroup) {
		return nil
	}
	if len(group.Members) > 0 || slices.ContainsFunc(group.Partitions, func(p client.GroupPartition) bool { return p.Committed > max(p.StartOffset, 0) }) {
		return invalid("a new pipeline keeps its progress in the group of its name, but group %q has members or progress already; "+
			"choose another name, or delete the group", s.pipeline)
	}
	return err
}
