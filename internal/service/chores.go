package service

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/wake"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

const (
	choreInterval = time.Second
	choreTimeout  = 10 * time.Second
)

// doChores does the work that falls to leaders without a client asking. Each
// chore is worked out afresh from the state, so a failure only delays it.
func (s *Service) doChores(ctx context.Context) {
	for wake.Sleep(ctx, choreInterval) {
		ctx, cancel := context.WithTimeout(ctx, choreTimeout)
		view := s.Metadata.View()
		s.applyRetention(ctx, view)
		if claim, _ := s.Host.Claim(metadata.GroupID); claim.Leader == s.Self {
			s.finishMoves(ctx, view)
			s.removeDrained(ctx, s.Metadata.View())
		}
		cancel()
	}
}

func (s *Service) leading(topic *metadata.Topic, partition int) *replication.Leader {
	if g := s.Host.Group(topic.GroupID(int32(partition))); g != nil {
		return g.Leading()
	}
	return nil
}

func (s *Service) applyRetention(ctx context.Context, view *metadata.View) {
	type expiry struct {
		topic  *metadata.Topic
		leader *replication.Leader
		before int64
	}
	var due []expiry
	for _, topic := range view.Topics() {
		if topic.Settings.RetentionMs < 0 && topic.Settings.RetentionBytes < 0 {
			continue
		}
		query := &statepb.RetentionQuery{MaxAgeMs: topic.Settings.RetentionMs, MaxBytes: topic.Settings.RetentionBytes}
		for i := range topic.GetPartitions() {
			if leader := s.leading(topic, i); leader != nil {
				if result, err := expiringHere(ctx, leader, query); err == nil && result.GetRecords() > 0 {
					due = append(due, expiry{topic, leader, result.GetBeforeOffset()})
				}
			}
		}
	}
	if len(due) == 0 {
		return
	}
	// A node that has missed a longer retention must not act on the shorter one.
	current, err := s.Sync(ctx)
	if err != nil {
		return
	}
	_ = inParallel(len(due), func(i int) error {
		e := due[i]
		if topic := current.TopicByID(e.topic.GetId()); topic != nil && topic.Settings == e.topic.Settings {
			_, _ = trimHere(ctx, e.leader, &api.TrimPartitionRequest{BeforeOffset: e.before})
		}
		return nil
	})
}
