package served

import (
	"context"
	"math"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// Retention removes records, by a trim, by age or size, or by compaction, and keeps those that are held or protected.
type Retention struct {
	*env
	backups  *Backups
	trim     forward.Method[*api.TrimPartitionRequest, *api.TrimPartitionResponse]
	expiring forward.Method[*statepb.RetentionQuery, *statepb.RetentionResult]
	cancel   forward.Method[*statepb.Settle, *api.TrimPartitionResponse]
	hold     forward.Method[*statepb.Holds, *statepb.PartitionResult]
}

func newRetention(e *env, backups *Backups) *Retention {
	return &Retention{
		env: e, backups: backups,
		trim:     forward.Serve(e.terms, forward.Repeatable, (*Partition).trim),
		expiring: forward.Serve(e.terms, forward.Reads, (*Partition).expiring),
		cancel:   forward.Serve(e.terms, forward.Repeatable, (*Partition).cancelRemovals),
		hold:     forward.Serve(e.terms, forward.Repeatable, (*Partition).setHolds),
	}
}

func (s *Retention) applyRetention(ctx context.Context, view *metadata.View) {
	type expiry struct {
		topic     *metadata.Topic
		number    int32
		partition *Partition
		before    int64
	}
	s.removals.mu.Lock()
	s.removals.canceled = map[string]bool{}
	s.removals.mu.Unlock()

	var due []expiry
	for _, topic := range view.Topics() {
		if !topic.Settings.HasRetention() && !topic.Settings.DiscardsRemote() {
			continue
		}
		for number, p := range s.leading(topic) {
			if nowMs := p.leader.Now().UnixMilli(); topic.Expires(nowMs) {
				if result, err := p.expiringWithin(ctx, retentionOf(topic, nowMs), true); err == nil && result.GetRecords() > 0 {
					due = append(due, expiry{topic, number, p, result.GetBeforeOffset()})
				}
			}
		}
	}
	if len(due) == 0 {
		return
	}
	// A node that has missed a longer retention, or a protection, must not act on the settings before it.
	current, err := s.Metadata.Sync(ctx)
	if err != nil {
		return
	}
	unread := new(unread)
	forward.Each(due, func(_ int, e expiry) {
		if topic := current.TopicByID(e.topic.GetId()); topic == nil || topic.Settings != e.topic.Settings || !topic.Expires(e.partition.leader.Now().UnixMilli()) {
			return
		}
		if held, err := unread.from(ctx, s.env, e.topic, e.number); err == nil {
			e.partition.remove(ctx, e.topic, min(e.before, held))
		}
	})
}

func retentionOf(topic *metadata.Topic, nowMs int64) *statepb.RetentionQuery {
	query := &statepb.RetentionQuery{MaxAgeMs: topic.Settings.RetentionMs, MaxBytes: topic.Settings.RetentionBytes}
	// Restored records do not age in the backup. Otherwise a restore to last month would be emptied at once.
	if r := topic.GetRestoration(); r != nil && query.GetMaxAgeMs() >= 0 && nowMs-r.GetActiveMs() < query.GetMaxAgeMs() {
		query.MaxAgeMs += min(r.GetActiveMs()-r.GetAsOfMs(), math.MaxInt64-query.GetMaxAgeMs())
	}
	query.CompactFirstMs, query.DiscardsRemote = compactFirstMs(topic), topic.Settings.DiscardsRemote()
	return query
}

// compactFirstMs returns the time up to which a topic's records must be compacted before its size limit
// applies, or 0. A backup has every record that it ever saw, so they come back uncompacted.
func compactFirstMs(topic *metadata.Topic) int64 {
	if !topic.Settings.Compact || topic.Settings.RetentionBytes < 0 {
		return 0
	}
	return topic.GetRestoration().GetActiveMs()
}

// remove trims a partition, unless the round's removals from its topic have been canceled.
func (p *Partition) remove(ctx context.Context, topic *metadata.Topic, before int64) {
	offsets := p.leader.Applied().Offsets()
	if before <= offsets.LogStart {
		return
	}
	p.ends.note(p.leader.Now().UnixMilli(), offsets.HighWatermark)
	planned := func() bool { return !p.removals.canceled[topic.GetId()] }
	ctx, cancel := unlessStalled(ctx)
	defer cancel()
	_, _ = p.commitTrim(ctx, p.ifPlanned(planned), before, &p.leader.TopicCounters().Expired) // the next round tries again
}

func (p *Partition) expiring(ctx context.Context, query *statepb.RetentionQuery) (*statepb.RetentionResult, error) {
	return p.expiringWithin(ctx, query, false)
}

// expiringWithin settles for less with noWait, so that the object store does not hold up the retention of other topics.
func (p *Partition) expiringWithin(ctx context.Context, query *statepb.RetentionQuery, noWait bool) (*statepb.RetentionResult, error) {
	state := p.leader.Applied()
	start := state.Offsets().LogStart
	policy := partition.Policy{MaxAgeMs: query.GetMaxAgeMs(), MaxBytes: query.GetMaxBytes(), CompactFirstMs: query.GetCompactFirstMs(), NoWait: noWait}
	before, err := state.Expired(ctx, p.leader.History(), policy, p.leader.Now().UnixMilli())
	if query.GetDiscardsRemote() {
		before = max(before, state.Tiers().LocalStart)
	}
	return &statepb.RetentionResult{BeforeOffset: before, Records: before - start}, p.leader.AfterRead(err)
}

// Expiring returns what a topic's retention would remove from its first count partitions, if nothing held it.
func (s *Retention) Expiring(ctx context.Context, topic *metadata.Topic, count int, nowMs int64) ([]*api.ExpiringOffsets, error) {
	query, unread := retentionOf(topic, nowMs), new(unread)
	expiring := make([]*api.ExpiringOffsets, count)
	err := forward.FanOut(count, func(i int) error {
		result, err := s.expiring(ctx, topic.GroupID(int32(i)), query)
		if err != nil || result.GetRecords() == 0 {
			return err
		}
		held, err := unread.from(ctx, s.env, topic, int32(i))
		expiring[i] = &api.ExpiringOffsets{
			Partition: int32(i), StartOffset: result.GetBeforeOffset() - result.GetRecords(), BeforeOffset: min(result.GetBeforeOffset(), held),
		}
		return err
	})
	return slices.DeleteFunc(expiring, func(e *api.ExpiringOffsets) bool { return e.GetBeforeOffset() <= e.GetStartOffset() }), err
}
