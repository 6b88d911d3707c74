package replication

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/replication/peer"
)

const confirmTimeout = 2 * time.Second

var errUnconfirmed = errcode.New(errcode.NotLeader, "a majority did not confirm that this broker still leads")

// confirmation is one round of asking the voters for their terms.
type confirmation struct {
	done chan struct{}
	err  error
}

// ReadIndex returns once a majority of the voters has shown, since the call began,
// that no later term has a leader. The machine then holds every command that was
// acknowledged before the call. It relies on no clock.
func (l *Leader) ReadIndex(ctx context.Context) error {
	l.mu.Lock()
	if l.ended {
		l.mu.Unlock()
		return errNotLeader
	}
	if l.round == nil {
		l.round = &confirmation{done: make(chan struct{})}
	}
	round := l.round
	if !l.confirms {
		l.confirms = true
		l.in.tasks.Go(l.sendConfirmations) // run has not returned, so the group is not empty
	}
	l.mu.Unlock()
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return errUnconfirmed
	}
}

// sendConfirmations keeps one round in flight. Callers that arrive meanwhile share the next.
func (l *Leader) sendConfirmations() {
	for {
		l.mu.Lock()
		round, members := l.round, l.members
		l.round, l.confirms = nil, round != nil
		l.mu.Unlock()
		if round == nil {
			return
		}
		round.err = l.askTerms(members)
		close(round.done)
	}
}

func (l *Leader) askTerms(members membership) error {
	ctx, cancel := context.WithTimeout(l.ctx, confirmTimeout)
	defer cancel()
	answers := make(chan bool, len(members.voters))
	for _, voter := range members.voters {
		if voter == l.group.host.self {
			answers <- true
			continue
		}
		l.in.tasks.Go(func() {
			reply, err := l.group.call(ctx, voter, peer.Control, &peerpb.Call{Body: &peerpb.Call_ReadTerm{ReadTerm: &peerpb.ReadTerm{}}})
			answers <- err == nil && reply.GetTerm() <= l.term
		})
	}
	agreed := 0
	for range members.voters {
		if <-answers {
			agreed++
		}
		if agreed >= members.quorum() && l.ctx.Err() == nil {
			return nil
		}
	}
	return errUnconfirmed
}
