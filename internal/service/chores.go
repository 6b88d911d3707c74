package service

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	choreInterval = time.Second
	choreTimeout  = 10 * time.Second
)

// doChores does the work that falls to leaders without a client asking. Each
// chore is worked out afresh from the state, so a failure only delays it.
func (s *Service) doChores(ctx context.Context) {
	for wait.Sleep(ctx, choreInterval) {
		ctx, cancel := context.WithTimeout(ctx, choreTimeout)
		view := s.Metadata.View()
		s.gates.prune()
		s.ends.prune()
		s.losses.prune()
		s.Host.Counters().Topics.Prune(view.Deleted)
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
