package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// admission is how a step with windows takes a value.
type admission uint8

const (
	leftOut admission = iota
	forGood
	// asMember is for a window's result, which a revision may replace.
	asMember
)

// admit is the one place that finds a value late, which it notes in the provenance.
func (w *work) admit(p *provenance, window time.Duration) admission {
	revises, finalMs := w.plan.GetRevises(), p.watermarkMs
	if revises {
		finalMs = w.last.GetFinalMs()
	}
	switch {
	case p.tooEarly || watermark.Late(p.timeMs, finalMs, window):
	case p.timeMs < w.last.GetSinceMs():
		// The pipeline was reset to a later time. That leaves this window as an earlier generation gave it.
		if p.readBefore {
			return leftOut
		}
	case p.result == nil:
		return forGood
	case p.record == nil && revises:
		return asMember
	case p.record == nil:
		return forGood
	case revises && p.timeMs < finalMs:
		// The window is whole, but an earlier result from upstream may be settled in it.
	case revises && p.timeMs >= w.last.GetUntrackedMs():
		return asMember
	case !p.result.replaces():
		w.untrackedMs = max(w.untrackedMs, p.timeMs+1)
		return forGood
	}
	p.late = true
	return leftOut
}

func (p *Pipeline) lateTopic() string { return pipelinelog.LateTopic(p.cfg.Name, p.definition) }

func (p *Pipeline) lateCopy(r *client.Record) client.Record {
	return client.Record{
		Topic: p.lateTopic(), Key: r.Key, Value: r.Value, EventTime: r.EventTime,
		Headers: slices.Concat(r.Headers, []client.Header{
			{Key: client.HeaderOriginTopic, Value: []byte(r.Topic)},
			{Key: client.HeaderOriginPartition, Value: strconv.AppendInt(nil, int64(r.Partition), 10)},
			{Key: client.HeaderOriginOffset, Value: strconv.AppendInt(nil, r.Offset, 10)},
			{Key: client.HeaderOriginGroup, Value: []byte(p.cfg.Name)},
		}),
	}
}

// provideLateTopic creates the pipeline's own late topic unless it exists. Most pipelines never need it.
func (s *session) provideLateTopic(ctx context.Context) error {
	_, err := ensureTopic(ctx, s.writer.client, client.TopicSpec{Name: s.lateTopic(), Partitions: 1, Config: map[string]string{
		"max.message.bytes": strconv.Itoa(topicconfig.MaxMessageBytesLimit), // whatever a source may hold
		// These are the only copies, so no default of the cluster may remove them.
		"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1",
	}})
	if errors.Is(err, client.ErrDenied) {
		return fmt.Errorf("it has late records to keep: grant its user admin on topic %q, or set LateTopic or DropLate: %w", s.lateTopic(), err)
	}
	return err
}

// checkLateTopic warns of a missing ACL at the start, since the first late record may be months away.
func (s *session) checkLateTopic(ctx context.Context) {
	if !s.definition.GetProvidesLateTopic() {
		return
	}
	if _, err := s.writer.client.DescribeTopic(ctx, s.lateTopic()); errors.Is(err, client.ErrDenied) {
		s.cfg.Logger.Warn("it will stop at its first late record, unless its user is granted admin on its late topic", "topic", s.lateTopic())
	}
}
