package raftnode

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// ledTerm is the state of a node that led term 2, and applied its entries up to 3.
func ledTerm(r *rig) Config {
	return Config{
		Self: self, Log: r, Vote: Vote{CurrentTerm: 2, Term: 2, For: "1/a"},
		Applied: at(2, 3), Members: quorum.Membership{Voters: []statemachine.Member{self, other}},
	}
}

func runResumed(t *testing.T, test func(*rig)) {
	run(t, at(1, 1), []segment.Entry{command(2, 2), command(2, 3)}, Config{}, func(r *rig) {
		r.node.Stop()
		r.locked(func() { r.votes, r.silent = nil, true })
		node, err := Resume(r.ctx, ledTerm(r), r)
		if err != nil {
			r.Fatal(err)
		}
		r.Cleanup(node.Stop)
		r.node = node
		test(r)
	})
}

func Test14AResumedLeaderWritesNothingAndGoesOnFromItsLastEntry(t *testing.T) {
	runResumed(t, func(r *rig) {
		expect(r, "the events", &r.events, nil)
		expect(r, "the hard states", &r.votes, nil)
		r.node.Propose()
		synctest.Wait()
		expect(r, "the commit index before any answer", new(r.node.CommitIndex()), 0)
		expect(r, "the end of the log", new(r.Last()), at(2, 4))
		r.acknowledge(4, 4)
		expect(r, "the commit index", &r.commit, 4)
	})
}

func Test14AResumedLeaderTakesAChangeOfMembership(t *testing.T) {
	runResumed(t, func(r *rig) {
		go r.node.ProposeChange(quorum.Change{Kind: quorum.Demote, Member: other}, 0)
		r.acknowledge(4, 3)
		expect(r, "the learners", new(r.node.Members().Learners), []statemachine.Member{other})
	})
}

func TestAResumedLeaderBacktracksForAFollowerThatLostEntries(t *testing.T) {
	runResumed(t, func(r *rig) {
		r.answer(4, AppendResponse{Term: 2, Index: 1})
		r.acknowledge(2, 3)
		r.acknowledge(4, 3)
	})
}

func TestAResumedLeaderKeepsItsVoteAndYieldsToALaterTerm(t *testing.T) {
	runResumed(t, func(r *rig) {
		granted := func(term uint64, last segment.Position) bool {
			response, err := r.node.Vote(other, term, last)
			if err != nil {
				r.Fatal(err)
			}
			return response.Granted
		}
		expect(r, "a second vote in its term", new(granted(2, at(2, 3))), false)
		expect(r, "a vote for a shorter log", new(granted(3, at(2, 2))), false)
		expect(r, "the end of its leadership", new(slices.Contains(r.events, "does not lead")), true)
		expect(r, "a vote for its own log", new(granted(3, at(2, 3))), true)
		expect(r, "the hard state", &r.votes[len(r.votes)-1], Vote{CurrentTerm: 3, Term: 3, For: "2/b"})
	})
}

func TestOnlyTheTermOfTheLastEntryIsResumed(t *testing.T) {
	run(t, at(1, 1), []segment.Entry{command(2, 2), command(2, 3)}, Config{}, func(r *rig) {
		later, unapplied := ledTerm(r), ledTerm(r)
		later.Vote.CurrentTerm, unapplied.Applied = 3, at(2, 2)
		for _, config := range []Config{later, unapplied} {
			if node, err := Resume(r.ctx, config, r); err == nil {
				node.Stop()
				r.Errorf("resumed from %+v", config)
			}
		}
	})
}
