package service

import (
	"context"
	"math"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// retentionRound is the node's one round of retention, and its one compaction, that are under way.
type retentionRound struct {
	// mu is held from the look at the fields until the removal has its place in the log.
	mu sync.RWMutex
	// overruled has the ids of the topics whose protection has changed since the round began.
	overruled map[string]bool
	// finishing is the id of the topic whose compaction is at its last checks. A change of its protection clears it.
	finishing string

	// unsettled has each kafkaSeek of a protected group that has yet to stop such removals. It needs no lock.
	unsettled sync.Map
}

func (s *Service) applyRetention(ctx context.Context, view *metadata.View) {
	type expiry struct {
		topic     *metadata.Topic
		partition int32
		leader    *replication.Leader
		before    int64
	}
	s.round.mu.Lock()
	s.round.overruled = map[string]bool{}
	s.round.mu.Unlock()

	var due []expiry
	for _, topic := range view.Topics() {
		if !topic.Settings.HasRetention() {
			continue
		}
		for i := range topic.GetPartitions() {
			leader := s.leading(topic, i)
			if leader == nil {
				continue
			}
			if nowMs := leader.Now().UnixMilli(); hasRetention(topic, nowMs) {
				if result, err := expiringHere(ctx, leader, retentionOf(topic, nowMs)); err == nil && result.GetRecords() > 0 {
					due = append(due, expiry{topic, int32(i), leader, result.GetBeforeOffset()})
				}
			}
		}
	}
	if len(due) == 0 {
		return
	}
	// A node that has missed a longer retention, or a protection, must not act on the settings before it.
	current, err := s.Sync(ctx)
	if err != nil {
		return
	}
	unread := s.newUnread(ctx)
	_ = inParallel(len(due), func(i int) error {
		e := due[i]
		if topic := current.TopicByID(e.topic.GetId()); topic == nil || topic.Settings != e.topic.Settings || !hasRetention(topic, e.leader.Now().UnixMilli()) {
			return nil
		}
		if held, err := unread.from(e.topic, e.partition); err == nil {
			s.remove(ctx, e.topic, e.leader, min(e.before, held))
		}
		return nil
	})
}

// mayRemove is false while retention and compaction are paused, or the topic is held.
func mayRemove(topic *metadata.Topic, nowMs int64) bool {
	return !topic.Settings.Paused && topic.CheckNotHeld(nowMs) == nil
}

func hasRetention(topic *metadata.Topic, nowMs int64) bool {
	return topic.Settings.HasRetention() && mayRemove(topic, nowMs)
}

func retentionOf(topic *metadata.Topic, nowMs int64) *statepb.RetentionQuery {
	query := &statepb.RetentionQuery{MaxAgeMs: topic.Settings.RetentionMs, MaxBytes: topic.Settings.RetentionBytes}
	// Restored records do not age in the backup. Otherwise a restore to last month would be emptied at once.
	if r := topic.GetRestoration(); r != nil && query.GetMaxAgeMs() >= 0 && nowMs-r.GetActiveMs() < query.GetMaxAgeMs() {
		query.MaxAgeMs += min(r.GetActiveMs()-r.GetAsOfMs(), math.MaxInt64-query.GetMaxAgeMs())
	}
	query.CompactFirstMs = compactFirstMs(topic)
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

// remove trims a partition, unless the round has been overruled.
func (s *Service) remove(ctx context.Context, topic *metadata.Topic, leader *replication.Leader, before int64) {
	offsets := partitionOf(leader).Offsets()
	if before <= offsets.Start {
		return
	}
	s.ends.of(leader).note(leader.Now().UnixMilli(), offsets.End)
	done := make(chan struct{})
	s.round.mu.RLock()
	if s.round.overruled[topic.GetId()] {
		close(done)
	} else {
		proposeTrim(leader, before, &leader.TopicCounters().Expired, func(int64, error) { close(done) })
	}
	s.round.mu.RUnlock()
	wait.For(ctx, done, choreTimeout)
}

// settleHere returns once every removal that was planned before it has been applied or dropped.
func (s *Service) settleHere(ctx context.Context, leader *replication.Leader, settle *statepb.Settle) (*api.TrimPartitionResponse, error) {
	s.round.mu.Lock()
	if s.round.overruled != nil {
		s.round.overruled[settle.GetTopicId()] = true
	}
	if s.round.finishing == settle.GetTopicId() {
		s.round.finishing = ""
	}
	s.round.mu.Unlock()
	if _, err := s.Metadata.WaitFor(ctx, settle.GetMetadataIndex()); err != nil {
		return nil, err
	}
	// This trim removes nothing, and follows the others in the log.
	return s.trimHere(ctx, leader, &api.TrimPartitionRequest{})
}

// unread tells what protected groups have not read. It asks for each group's offsets once, and after it was made.
type unread struct {
	ask func(group string) (groupOffsets, error)

	mu      sync.Mutex
	byGroup map[string]func() (groupOffsets, error)
}

func (s *Service) newUnread(ctx context.Context) *unread {
	return &unread{
		ask:     func(group string) (groupOffsets, error) { return s.askOffsets(ctx, group) },
		byGroup: map[string]func() (groupOffsets, error){},
	}
}

// from returns the first offset that retention must keep. A group with no offset keeps everything.
func (u *unread) from(topic *metadata.Topic, partition int32) (int64, error) {
	held := int64(math.MaxInt64)
	for _, group := range topic.Protected {
		u.mu.Lock()
		if u.byGroup[group] == nil {
			u.byGroup[group] = sync.OnceValues(func() (groupOffsets, error) { return u.ask(group) })
		}
		ask := u.byGroup[group]
		u.mu.Unlock()
		offsets, err := ask()
		if err != nil {
			return 0, err
		}
		held = min(held, offsets[partitionID{topic.GetId(), partition}])
	}
	return held, nil
}

func expiringHere(ctx context.Context, leader *replication.Leader, query *statepb.RetentionQuery) (*statepb.RetentionResult, error) {
	p := partitionOf(leader)
	start := p.Offsets().Start
	policy := partition.Policy{MaxAgeMs: query.GetMaxAgeMs(), MaxBytes: query.GetMaxBytes(), CompactFirstMs: query.GetCompactFirstMs()}
	before, err := p.Expired(ctx, leader.History(), policy, leader.Now().UnixMilli())
	return &statepb.RetentionResult{BeforeOffset: before, Records: before - start}, afterRead(leader, err)
}

// checkPausable refuses a pause that a running broker would ignore, and so delete what the pause is to keep.
// A founder that has never started has level 1 too, and must not stand in the way of a restore.
func (s *Service) checkPausable(config map[string]string) error {
	if config[topicconfig.PausedKey] != "true" {
		return nil
	}
	for _, broker := range s.Metadata.View().Brokers() {
		if broker.GetFeatureLevel() < metadata.LevelPause && s.Host.Alive(metadata.Member(broker)) {
			return errcode.New(errcode.Unavailable, "broker %d would not keep to %s: upgrade it first", broker.GetId(), topicconfig.PausedKey)
		}
	}
	return nil
}
