package replication

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const readIndexTimeout = 2 * time.Second

var errUnconfirmed = errcode.New(errcode.NotLeader, "a majority did not confirm that this broker still leads")

// readRound is one round of asking the voters for their terms.
type readRound struct {
	done chan struct{}
	err  error
}

// ReadIndex is the read barrier (Ongaro's thesis, §6.4). Once it returns nil, the
// machine holds every command that was acknowledged, by any leader, before the call.
//
// Reading the leader's machine without it fails: a leader that is cut off does not know that a
// successor has acknowledged more. A lease would rest on clocks. Raft's VerifyLeader needs the
// heartbeats that are turned off here, and counts replies to those that were sent before the call.
//
// It returns no index, and waits for none to be applied, because of the first two of these:
//
//   - A Leader is handed out only once an entry of its term is applied, and with it all of earlier terms.
//   - In its own term, a command is applied before it is acknowledged.
//   - A later leader needs the votes of a majority, and each raises its term before it votes. So if a
//     majority is in no later term when asked, no later leader had acknowledged anything before then.
//   - A call shares only a round that has not been sent yet, so every answer is later than the call.
func (l *Leader) ReadIndex(ctx context.Context) error {
	if invariants.Enabled && !l.isReady() {
		invariants.Violated("%s serves a read before it has applied an entry of term %d", l.id, l.term)
	}
	l.mu.Lock()
	if l.ended {
		l.mu.Unlock()
		return errNotLeader
	}
	if l.nextRead == nil {
		l.nextRead = &readRound{done: make(chan struct{})}
	}
	round := l.nextRead
	if !l.reading {
		l.reading = true
		l.tasks.Go(l.sendReadRounds) // run has not returned, so tasks is not empty
	}
	l.mu.Unlock()
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return errUnconfirmed
	}
}

// sendReadRounds keeps one round in flight. Callers that arrive meanwhile share the next.
func (l *Leader) sendReadRounds() {
	for {
		l.mu.Lock()
		round, voters := l.nextRead, l.members.Voters
		l.nextRead, l.reading = nil, round != nil
		l.mu.Unlock()
		if round == nil {
			return
		}
		round.err = l.confirmTerm(voters)
		close(round.done)
	}
}

func (l *Leader) confirmTerm(voters []statemachine.Member) error {
	ctx, cancel := context.WithTimeout(l.ctx, readIndexTimeout)
	defer cancel()
	answers := make(chan bool, len(voters))
	for _, voter := range voters {
		if voter == l.self {
			answers <- true
			continue
		}
		l.tasks.Go(func() {
			reply, err := l.call(ctx, voter, peer.Control, &peerpb.Call{Body: &peerpb.Call_ReadTerm{ReadTerm: &peerpb.ReadTerm{}}})
			answers <- err == nil && reply.GetTerm() <= l.term
		})
	}
	confirmed := 0
	for range voters {
		if <-answers {
			confirmed++
		}
		if confirmed >= quorum.Majority(voters) && l.ctx.Err() == nil {
			return nil
		}
	}
	return errUnconfirmed
}
