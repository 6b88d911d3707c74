package quorum

import (
	"slices"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// PreVoteResponse is a replica's state, from which the one who asked works out how it would vote.
type PreVoteResponse struct {
	Last     segment.Position
	LostTail LostTail
	// Voters are those of the latest membership in its log. An empty log has none.
	Voters []statemachine.Member
	// LedTerm is the last term that it led.
	LedTerm                 uint64
	SeesLeader, MayCampaign bool
}

// PreVote is the outcome of one round of pre-vote (Ongaro's thesis, §9.6).
type PreVote struct {
	Self statemachine.Member
	// Voters are those who were asked.
	Voters []statemachine.Member
	// Preferred orders candidates whose logs are equal.
	Preferred []statemachine.Member
	// Responses includes Self's, and has none for a voter that did not answer.
	Responses map[statemachine.Member]PreVoteResponse
	// Starting are the live nodes that have no replica running yet.
	Starting []statemachine.Member
	// Wiped counts the voters whose nodes now have another disk, or have been abandoned.
	Wiped int
}

// WouldWin reports whether a majority sees no leader and would vote for Self.
func (p PreVote) WouldWin() bool {
	own := p.Responses[p.Self]
	return own.MayCampaign && !own.SeesLeader && HasMajority(p.Voters, func(voter statemachine.Member) bool {
		r, answered := p.Responses[voter]
		return answered && !r.SeesLeader && !own.Last.Less(r.Last) && r.LostTail.CoveredBy(own.Last)
	})
}

// BetterCandidates counts the replicas that should campaign before Self.
func (p PreVote) BetterCandidates() (count int) {
	own, rank := p.Responses[p.Self].Last, slices.Index(p.Preferred, p.Self)
	for voter, r := range p.Responses {
		ahead := own.Less(r.Last) || (own == r.Last && slices.Index(p.Preferred, voter) < rank)
		if ahead && r.MayCampaign && !r.SeesLeader {
			count++
		}
	}
	// A new group waits for its preferred leader to create its replica.
	if own.Index == 1 && slices.Contains(p.Starting, p.Preferred[0]) {
		count++
	}
	return count
}

// KnownVoters adds to the voters that were asked those named by any log that is not behind Self's.
func (p PreVote) KnownVoters() []statemachine.Member {
	voters := p.Voters
	for _, r := range p.Responses {
		if !r.Last.Less(p.Responses[p.Self].Last) {
			voters = Union(voters, r.Voters)
		}
	}
	return voters
}
