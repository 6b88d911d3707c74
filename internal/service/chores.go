package service

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/replication"
	"github.com/millpond-log/millpond/internal/wake"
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
		s.gates.prune()
		s.ends.prune()
		s.losses.prune()
		s.Host.Tally().Topics.Prune(view.Deleted)
		s.sightings.prune(view)
		s.refreshHolds(ctx, view)
		s.applyRetention(ctx, view)
		if leader := s.leadingGroup(metadata.GroupID); leader != nil {
			s.abandonSilentRestore(ctx, view, leader.Now())
			s.finishMoves(ctx, view)
			s.removeDrained(ctx, s.Metadata.View())
		}
		cancel()
	}
}

func (s *Service) leading(topic *metadata.Topic, partition int) *replication.Leader {
	return s.leadingGroup(topic.GroupID(int32(partition)))
}

func (s *Service) leadingGroup(id string) *replication.Leader {
	if g := s.Host.Group(id); g != nil {
		return g.Leading()
	}
	return nil
}

// perTerm keeps a value for each term of leadership that has needed one. Its zero value is ready to use.
type perTerm[V any] struct {
	mu       sync.Mutex
	byLeader map[*replication.Leader]*V
}

func (t *perTerm[V]) of(leader *replication.Leader) *V {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byLeader == nil {
		t.byLeader = map[*replication.Leader]*V{}
	}
	if t.byLeader[leader] == nil {
		t.byLeader[leader] = new(V)
	}
	return t.byLeader[leader]
}

// prune forgets the terms that are over.
func (t *perTerm[V]) prune() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byLeader, func(leader *replication.Leader, _ *V) bool { return afterRead(leader, nil) != nil })
}
