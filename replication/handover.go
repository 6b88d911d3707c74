package replication

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	transferTimeout = 2 * time.Second
	// A leader that failed to leave its full disk gives other changes this long before it tries again.
	makeWayPause = time.Second
)

// handOver gives leadership to the most preferred voter that will take it, and to one with a full disk last.
func (l *Leader) handOver(ctx context.Context) {
	l.handOverTo(ctx, slices.Concat(l.roomySuccessors(), l.successors()))
}

// makeWay leaves a full disk. A successor whose disk is full too would only hand back.
func (l *Leader) makeWay() {
	l.handOverTo(l.ctx, l.roomySuccessors())
	l.makeWayAt = time.Now().Add(makeWayPause)
}

// successors lists the voters by preference, some of them twice.
func (l *Leader) successors() []statemachine.Member {
	return slices.Concat(l.group.placement.Load().Voters, l.membership().voters)
}

func (l *Leader) roomySuccessors() []statemachine.Member {
	return slices.DeleteFunc(l.successors(), l.group.host.isFull)
}

func (l *Leader) handOverTo(ctx context.Context, candidates []statemachine.Member) {
	members, h := l.membership(), l.health(time.Now())
	tried := []statemachine.Member{l.group.host.self}
	for _, voter := range candidates {
		if slices.Contains(tried, voter) || !members.votes(voter) || !h.has(voter) {
			continue
		}
		if tried = append(tried, voter); l.transfer(ctx, voter) == nil {
			return
		}
	}
}

// transfer refuses new proposals, lets the accepted ones finish, so that none
// has an unknown outcome, and then has the successor campaign.
func (l *Leader) transfer(parent context.Context, to statemachine.Member) error {
	ctx, cancel := context.WithTimeout(parent, transferTimeout)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	successor := l.follower(to)
	if successor == nil {
		return errTermOver
	}
	// Asking first spares writers the pause when the successor would refuse.
	if !l.group.mayCampaign(ctx, to) || !l.setDraining(true) {
		return errors.New("the successor cannot lead now")
	}
	err := l.progress.Until(ctx, func() bool {
		return l.idle() && successor.holds(l.in.log.Last().Index)
	})
	if err == nil {
		_, err = l.group.call(ctx, to, peer.Control, &peerpb.Call{Body: &peerpb.Call_Campaign{Campaign: &peerpb.Campaign{Term: l.term}}})
	}
	if err == nil {
		wait.For(ctx, l.ctx.Done(), transferTimeout)
	}
	if l.ctx.Err() != nil {
		l.awaitSuccessor(parent)
		return nil
	}
	l.setDraining(false)
	return errors.Join(errors.New("the successor did not take over"), err)
}

// awaitSuccessor keeps a node that is stopping there for the successor, which may need its vote and its copy.
func (l *Leader) awaitSuccessor(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	host := l.group.host
	_ = host.board.merged.Until(ctx, func() bool { // if it fails, the others elect
		claim, _ := host.LeaderOf(l.group.spec.ID)
		return claim.Term > l.term && len(claim.InSync) > 0
	})
}

// setDraining reports whether it changed anything.
func (l *Leader) setDraining(draining bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := l.draining != draining
	l.draining = draining
	return changed
}
