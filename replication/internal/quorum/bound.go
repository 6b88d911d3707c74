package quorum

import (
	"slices"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Bound is what its peers show a replica that has a lost tail and no leader.
type Bound struct {
	// If Found, the replica cannot have helped to commit anything past Limit, which is below its lost tail.
	Limit segment.Position
	Found bool
	// Fence are the members that must enter FenceTerm before a limit can be found.
	Fence     []statemachine.Member
	FenceTerm uint64
}

// BoundLostTail asks a replica's peers how much it can have lost. It follows the longest log to the
// members that this names, since the replica's own membership may be long out of date. All of those may be
// gone, so it also asks the callers, who have asked for its vote. An empty log starts from the placed voters.
func BoundLostTail(own PreVoteResponse, placed, callers []statemachine.Member, ask func([]statemachine.Member) PreVote) Bound {
	asked := Union(own.members(), callers)
	if len(own.Voters) == 0 {
		asked = Union(asked, placed)
	}
	for {
		p := ask(asked)
		more := Union(asked, p.longest().members())
		if len(more) == len(asked) {
			return p.bound()
		}
		asked = more
	}
}

func (r PreVoteResponse) members() []statemachine.Member {
	return Union(Union(r.Voters, r.Learners), r.PreviousVoters)
}

// longest prefers, of equal logs, one that knows its membership to be committed.
func (p PreVote) longest() (longest PreVoteResponse) {
	for _, r := range p.Responses {
		if longest.Last.Less(r.Last) || (longest.Last == r.Last && len(r.PreviousVoters) == 0) {
			longest = r
		}
	}
	return longest
}

func (p PreVote) bound() Bound {
	own := p.Responses[p.Self]
	if own.LostTail.CoveredBy(own.Last) {
		return Bound{}
	}
	// A leader syncs what it commits, so an intact leader of the lost tail's term has it all.
	lost := own.LostTail.Through
	for _, r := range p.Responses {
		if r.LedTerm == lost.Term && r.Last.Term >= lost.Term && r.LostTail.CoveredBy(r.Last) && r.Last.Less(lost) {
			return Bound{Limit: r.Last, Found: true}
		}
	}
	longest := p.longest()
	if !longest.Last.Less(lost) || !p.nothingCommittedPast(longest) {
		return Bound{}
	}
	// A leader that has not answered may still hold an acknowledgement of a lost entry, and could
	// complete a majority with it later. It cannot once the others have left its term.
	var fence []statemachine.Member
	for _, member := range Without(longest.members(), p.Self) {
		if r := p.Responses[member]; len(r.Voters) > 0 && r.Term <= lost.Term {
			fence = append(fence, member)
		}
	}
	led := false
	for _, r := range p.Responses {
		led = led || r.SeesLeader
	}
	switch {
	case len(fence) == 0:
		return Bound{Limit: longest.Last, Found: true}
	case led: // whose next append bounds the tail
		return Bound{}
	}
	return Bound{Fence: fence, FenceTerm: lost.Term + 1}
}

// nothingCommittedPast reports whether an entry past the longest log, had it been committed, would be in a response.
//
// The first such entry was committed by that log's voters; or by those and a learner, if it promoted one; or,
// if the log's last change was never committed, by the voters before it. No earlier membership can have.
func (p PreVote) nothingCommittedPast(longest PreVoteResponse) bool {
	anybody := func(PreVoteResponse) bool { return true }
	if t := p.tally(longest.Voters, anybody); len(longest.Voters) == 0 || t.silent > 0 || t.damaged >= t.majority {
		return false
	}
	for _, learner := range longest.Learners {
		if t := p.tally(append(slices.Clone(longest.Voters), learner), anybody); t.silent > 0 && t.couldHideACommit() {
			return false
		}
	}
	// A log that still holds the change was no part of a majority that went on without it.
	lacksChange := func(r PreVoteResponse) bool {
		return r.Last.Less(longest.ChangedAt) || (r.Last.Term != longest.ChangedAt.Term && r.Last.Term != longest.Last.Term)
	}
	return !p.tally(longest.PreviousVoters, lacksChange).couldHideACommit()
}

// tally counts the voters of one membership that may have held more than they show.
type tally struct {
	voters, majority int
	// The damaged are known to have lost synced entries. The torn may have lost only unsynced ones.
	silent, damaged, torn int
}

// tally passes over the responses that are not in question.
func (p PreVote) tally(voters []statemachine.Member, inQuestion func(PreVoteResponse) bool) tally {
	t := tally{voters: len(voters), majority: Majority(voters)}
	for _, voter := range voters {
		r, answered := p.Responses[voter]
		switch hasLostTail := !r.LostTail.CoveredBy(r.Last); {
		case !answered && !slices.Contains(p.Wiped, voter):
			t.silent++
		case !inQuestion(r):
		case len(r.Voters) == 0 || (hasLostTail && r.LostTail.Synced):
			t.damaged++
		case hasLostTail:
			t.torn++
		}
	}
	return t
}

// couldHideACommit assumes that no more than a minority is damaged, unless more are known to be.
func (t tally) couldHideACommit() bool {
	return t.silent+max(t.damaged, min(t.damaged+t.torn, t.voters-t.majority)) >= t.majority
}
