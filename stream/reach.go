package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// move works out where a reset begins in one source, and notes what it needs that is gone.
func (r *rewind) move(ctx context.Context, old *statepb.PipelineSource) error {
	topic, err := r.client.DescribeTopic(ctx, old.GetTopic())
	if errors.Is(err, client.ErrUnknownTopic) {
		r.gone = append(r.gone, fmt.Sprintf("topic %q was deleted", old.GetTopic()))
		return nil
	} else if err != nil {
		return err
	}
	if restored := r.last.GetTopicId() != r.topicID; topic.ID != old.GetTopicId() && !restored {
		if recomputed, err := r.recomputed(ctx, topic); err != nil {
			return err
		} else if !recomputed {
			r.gone = append(r.gone, fmt.Sprintf("topic %q was deleted and created again, and no reset upstream brings back all that it held", topic.Name))
		}
		old = nil
	}
	if isCompacted(topic) {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("topic %q is compacted, so it may hold only the latest record of each key", topic.Name))
	} else if topic.ConfigHidden {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("topic %q may be compacted: to tell needs the describe-configs permission", topic.Name))
	}
	offsets, err := r.client.ListOffsets(ctx, client.OffsetQuery{Topic: topic.Name, Time: r.cfg.To, Clock: client.EventClock})
	if err != nil {
		return err
	}
	source := &statepb.PipelineSource{Topic: topic.Name, TopicId: topic.ID}
	for i, o := range offsets {
		var origin, from int64
		if i < len(old.GetNext()) {
			origin, from = old.GetOrigin()[i], old.GetNext()[i]
		}
		if o.StartOffset > origin {
			if err := r.checkReach(ctx, topic.Name, o, origin); err != nil {
				return err
			}
		}
		to := firstSince(o, r.cfg.To)
		if r.cfg.To.IsZero() {
			origin = to
		} else if old != nil && to > from {
			r.ahead = append(r.ahead, fmt.Sprintf("offsets %d to %d of topic %q partition %d are unread, and would stay so", from, to-1, topic.Name, o.Partition))
		}
		if !r.cfg.To.IsZero() {
			source.Reached = append(source.Reached, from)
			if i < len(old.GetReached()) {
				source.Reached[i] = max(from, old.GetReached()[i])
			}
		}
		source.Next, source.Origin = append(source.Next, to), append(source.Origin, origin)
		r.result.Moves = append(r.result.Moves, Range{topic.Name, o.Partition, from, to})
	}
	r.next.Sources = append(r.next.Sources, source)
	return nil
}

// recomputed reports whether a topic that was created again gets back all that this reset
// needs: its writer was reset since this pipeline was, as far back, without loss, and into the new topic.
func (r *rewind) recomputed(ctx context.Context, topic client.Topic) (bool, error) {
	pipelines, err := List(ctx, r.client)
	if err != nil {
		return false, err
	}
	writers := slices.DeleteFunc(pipelines, func(p Status) bool { return !slices.Contains(p.Writes, topic.Name) })
	for _, p := range writers {
		control, err := store{client: r.client, topic: pipelinelog.Topic(p.Name)}.readControl(ctx)
		if err != nil {
			return false, err
		}
		theirs, ours := control.Checkpoint, r.last.GetGeneration()
		if theirs.GetResetGeneration() <= ours || theirs.GetLossGeneration() > ours || theirs.GetSinceMs() > r.next.GetSinceMs() ||
			(control.Begun() && !slices.Contains(theirs.GetOutputIds(), topic.ID)) {
			return false, nil
		}
	}
	return len(writers) > 0, nil
}

// checkReach looks at a partition that has lost the offsets from origin to its start.
func (r *rewind) checkReach(ctx context.Context, topic string, o client.PartitionOffsets, origin int64) error {
	loss := fmt.Sprintf("topic %q partition %d has lost offsets %d to %d", topic, o.Partition, origin, o.StartOffset-1)
	if r.cfg.To.IsZero() {
		r.gone = append(r.gone, loss)
		return nil
	}
	bound, err := r.latestLost(ctx, topic, o)
	if err != nil {
		return err
	}
	if !bound.Before(r.cfg.To) {
		r.gone = append(r.gone, fmt.Sprintf("%s, and is known to be whole only from event time %s", loss, formatMs(watermark.Millis(bound.Add(time.Millisecond)))))
	}
	return nil
}

// latestLost returns an event time that no record before a partition's start is after.
//
// The watermark at the oldest record would be that, but for transactions that the loss cut through.
// Their records count only at their markers, which may lie in any gap between the offsets that
// are left. So the bound is the watermark after the last gap. It need not pass the oldest
// append time by more than MaxAhead, since no lost record from beyond that was in a window.
func (r *rewind) latestLost(ctx context.Context, topic string, o client.PartitionOffsets) (bound time.Time, _ error) {
	var ceiling time.Time
	next := int64(-1)
	for record, err := range r.client.Read(ctx, client.ReadConfig{Topic: topic, Partitions: []int32{o.Partition}, StopAtStable: true}) {
		if err != nil {
			return bound, err
		}
		if next < 0 {
			ceiling = record.AppendTime.Add(defaultMaxAhead)
		}
		if record.Offset > next {
			bound = record.Watermark
		}
		if ceiling.Before(r.cfg.To) || ceiling.Before(bound) {
			return ceiling, nil
		}
		next = record.Offset + 1
	}
	if next < o.StableOffset {
		return o.Watermark, nil
	}
	return bound, nil
}
