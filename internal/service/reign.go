package service

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
)

const (
	// tendInterval is how often a coordinator's leader looks for silent members and overdue transactions.
	tendInterval = 200 * time.Millisecond
	// sweepInterval is how often it looks for what has expired, and for changed topics.
	sweepInterval = time.Second
)

// reign is what a coordinator's leader keeps in memory for one term. A new
// leader starts with none of it, and so gives every member a whole session.
type reign struct {
	leader *replication.Leader

	mu       sync.Mutex
	sessions map[memberKey]*session
	// classic has the classic groups that have members, or are about to.
	classic map[string]*classicGroup
	// marking has the decisions whose markers are being written, by serial.
	marking map[uint64]chan struct{}
	// openSince has when this leader first saw each open transaction, on the monotonic clock.
	openSince map[transactionKey]time.Time
}

// reignOf returns the leader's reign, and starts to tend it if it is new.
func (s *Service) reignOf(leader *replication.Leader) *reign {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.reigns[leader]
	if r == nil {
		r = &reign{leader: leader, sessions: map[memberKey]*session{}, classic: map[string]*classicGroup{}, marking: map[uint64]chan struct{}{}}
		s.reigns[leader] = r
		s.spawnLocked(func(ctx context.Context) { s.tend(ctx, r) })
	}
	return r
}

// claimReigns picks up the coordinators that this node has come to lead.
func (s *Service) claimReigns(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.Host.LeadersChanged()
		coordinators := s.Metadata.View().Coordinators()
		for i := range coordinators.GetPartitions() {
			if leader := s.leading(coordinators, i); leader != nil {
				s.reignOf(leader)
			}
		}
		wait.For(ctx, changed, choreInterval)
	}
}

// tend does a coordinator's own work until its term ends.
func (s *Service) tend(ctx context.Context, r *reign) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.reigns, r.leader)
	}()
	s.adoptClassic(r)
	for swept := time.Now(); ctx.Err() == nil && !termOver(r.leader); {
		s.evictSilent(ctx, r)
		s.tendClassic(r)
		s.tendTransactions(ctx, r)
		if time.Since(swept) >= sweepInterval {
			s.sweep(ctx, r.leader, s.Metadata.View())
			swept = time.Now()
		}
		wait.For(ctx, r.leader.Done(), tendInterval)
	}
}

// sweep's failures need no handling: the next sweep finds the same work.
func (s *Service) sweep(ctx context.Context, leader *replication.Leader, view *metadata.View) {
	sweepSubscriptions(ctx, leader, view)
	machine, update := coordinatorOf(leader), new(statepb.UpdateTopics)
	for _, known := range machine.Topics() {
		id := known.GetTopicId()
		if view.Deleted(id) {
			update.Deleted, update.DeletedMs = append(update.Deleted, id), view.TimeMs()
		} else if topic := view.TopicByID(id); topic != nil && known.GetPartitions() > 0 && int(known.GetPartitions()) < len(topic.GetPartitions()) {
			update.Grown = append(update.Grown, &statepb.TopicSize{TopicId: id, Partitions: int32(len(topic.GetPartitions()))})
		}
	}
	if len(update.Deleted)+len(update.Grown) > 0 {
		_, _ = commitCoordinator(ctx, leader, &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_UpdateTopics{UpdateTopics: update}})
	}
	s.expire(ctx, leader)
}
