package raftnode

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Resume returns a Node that leads config.Vote.CurrentTerm, in place of one that was stopped while it led
// that term. Nothing is written or sent, and the driver hears of no change of leadership.
//
// The caller vouches that this process won the term and has not left it. The log must end at
// config.Applied, an entry of that term. The other members then cannot tell the new Node from an old one that
// was slow. It must never follow a restart: a leader sends entries before it has synced them, and one
// that has lost some would write others with the same index and term.
//
// Raft can only be made a leader by an election. So it is started one term and one entry
// back, and repeats the election and the entry against a driver that has both (behaviour 14).
func Resume(ctx context.Context, config Config, driver Driver) (*Node, error) {
	if last := config.Log.Last(); last != config.Applied || last.Term != config.Vote.CurrentTerm {
		return nil, fmt.Errorf("cannot resume term %d with a log that ends at %v and is applied to %v", config.Vote.CurrentTerm, last, config.Applied)
	}
	r := &resumption{Driver: driver, Log: config.Log, last: config.Applied, caughtUp: make(chan struct{})}
	config.Log = r
	config.Vote.CurrentTerm--
	config.Applied.Index--
	n, err := Start(ctx, config, r)
	if err != nil {
		return nil, err
	}
	if err := n.Campaign(); err != nil {
		n.Stop()
		return nil, err
	}
	<-r.caughtUp
	return n, nil
}

// resumption stands between Raft and its Driver and Log, and keeps from them what Raft only repeats.
type resumption struct {
	Driver
	Log
	last segment.Position
	// resumed is set, and caughtUp closed, once Raft leads and has written last again.
	resumed   atomic.Bool
	caughtUp  chan struct{}
	responded sync.Map // the followers of which Raft has had a response
}

func (r *resumption) Last() segment.Position {
	if r.resumed.Load() {
		return r.Log.Last()
	}
	return segment.Position{Term: r.last.Term, Index: r.last.Index - 1}
}

func (r *resumption) SetVote(vote Vote) {
	if r.resumed.Load() {
		r.Driver.SetVote(vote)
	}
}

func (r *resumption) BecameLeader(term uint64) {
	if r.resumed.Load() {
		r.Driver.BecameLeader(term)
	}
}

func (r *resumption) BecameNonLeader() {
	if r.resumed.Load() {
		r.Driver.BecameNonLeader()
	}
}

// RequestVote goes by the term, since Raft may ask the last voter after it has won.
func (r *resumption) RequestVote(to statemachine.Member, term uint64, last segment.Position) (VoteResponse, error) {
	if term == r.last.Term {
		return VoteResponse{Term: term, Granted: true}, nil
	}
	return r.Driver.RequestVote(to, term, last)
}

// Append drops Raft's no-op, which has the index and term of the last entry.
func (r *resumption) Append(entries []segment.Entry, proposed quorum.Membership) error {
	if r.resumed.Swap(true) {
		return r.Driver.Append(entries, proposed)
	}
	close(r.caughtUp)
	return nil
}

// Replicate starts each follower after the last entry. Raft starts at it, and stays there until it has a response.
func (r *resumption) Replicate(to statemachine.Member, term, next uint64) (response AppendResponse, err error) {
	if _, responded := r.responded.Load(to); responded || term != r.last.Term {
		return r.Driver.Replicate(to, term, next)
	}
	response, err = r.Driver.Replicate(to, term, max(next, r.last.Index+1))
	if err == nil {
		r.responded.Store(to, true)
	}
	return response, err
}

// IsFollower reports whether the node neither leads nor campaigns. Only a call to Campaign ends that.
func (n *Node) IsFollower() bool { return n.raft.State() == raft.Follower }
