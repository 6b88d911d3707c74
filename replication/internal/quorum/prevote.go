package quorum

import (
	"slices"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// PreVoteResponse is a replica's state, from which the one who asked works out how it would vote.
type PreVoteResponse struct {
	// Term is on its disk.
	Term     uint64
	Last     segment.Position
	LostTail LostTail
	// Voters and Learners are those of the latest membership in its log. An empty log has none.
	Voters, Learners []statemachine.Member
	// Unless that membership is known to be committed, ChangedAt is its
	// entry, and PreviousVoters are those of the one before.
	ChangedAt      segment.Position
	PreviousVoters []statemachine.Member
	// LedTerm is the last term that it led.
	LedTerm    uint64
	SeesLeader bool
	// MayCampaign says that it is a voter, can lead, and is not stopping.
	MayCampaign bool
	// Impaired are the voters that it cannot reach, or whose disks are slow
	// or full. It names itself too if it has lately failed or given way.
	Impaired []statemachine.Member
}

// CanLead reports whether the replica's log allows it to campaign.
func (r PreVoteResponse) CanLead() bool { return len(r.Voters) > 0 && r.LostTail.CoveredBy(r.Last) }

// WouldVoteFor is Raft's election restriction (the Raft paper, §5.4.1), extended to a lost tail.
func (r PreVoteResponse) WouldVoteFor(last segment.Position) bool {
	return !last.Less(r.Last) && r.LostTail.CoveredBy(last)
}

// PreVote is the outcome of one round of pre-vote (Ongaro's thesis, §9.6).
type PreVote struct {
	Self statemachine.Member
	// Preferred orders candidates whose logs are equal.
	Preferred []statemachine.Member
	// Responses includes Self's, and has none for a member that did not answer.
	Responses map[statemachine.Member]PreVoteResponse
	// Starting are the live nodes that have no replica running yet.
	Starting []statemachine.Member
	// Wiped are the members whose nodes now have another disk, or have been abandoned.
	Wiped []statemachine.Member
}

// WouldWin reports whether a majority sees no leader and would vote for Self.
//
// Self need not be a voter (§4.2.2). One whose demotion reached only itself still counts for the others,
// refuses them its vote, and so must lead until they have its log. The same goes for a learner whose log
// bounds a voter's lost tail. It is needed only while it is ahead of every voter, and its own vote does not count.
func (p PreVote) WouldWin() bool {
	own := p.Responses[p.Self]
	if !own.CanLead() || own.SeesLeader {
		return false
	}
	if !slices.Contains(own.Voters, p.Self) && !p.aheadOfVoters() {
		return false
	}
	return HasMajority(own.Voters, func(voter statemachine.Member) bool {
		r, answered := p.Responses[voter]
		return answered && !r.SeesLeader && r.WouldVoteFor(own.Last)
	})
}

func (p PreVote) aheadOfVoters() bool {
	own := p.Responses[p.Self]
	return !slices.ContainsFunc(own.Voters, func(voter statemachine.Member) bool { return !p.Responses[voter].Last.Less(own.Last) })
}

// BetterCandidates counts the turns that Self leaves to others before it campaigns. One that is not
// impaired goes first, then the longer log, then the preferred. Nobody is kept from campaigning for good.
func (p PreVote) BetterCandidates() (count int) {
	own, rank := p.Responses[p.Self], slices.Index(p.Preferred, p.Self)
	for member, r := range p.Responses {
		ahead := own.Last.Less(r.Last) || (own.Last == r.Last && slices.Index(p.Preferred, member) < rank)
		if p.impaired(member) != p.impaired(p.Self) {
			ahead = p.impaired(p.Self)
		}
		if (ahead || !slices.Contains(own.Voters, p.Self)) && r.MayCampaign && !r.SeesLeader {
			count++
		}
	}
	// A new group waits for its preferred leader to create its replica.
	if own.Last.Index == 1 && slices.Contains(p.Starting, p.Preferred[0]) {
		count++
	}
	return count
}

func (p PreVote) impaired(member statemachine.Member) bool {
	return slices.Contains(p.Responses[member].Impaired, member)
}

// OthersCanServe reports whether the group would do without Self, its leader: some voter reaches a majority
// of sound ones that leaves Self out. Where all disks are slow or full there is none, so leadership stays put.
func (p PreVote) OthersCanServe() bool {
	voters := p.Responses[p.Self].Voters
	for member, r := range p.Responses {
		sound := func(voter statemachine.Member) bool {
			state, answered := p.Responses[voter]
			stopped := slices.Contains(p.Starting, voter) || (answered && !state.MayCampaign)
			return voter != p.Self && !stopped && !p.impaired(voter) && !slices.Contains(r.Impaired, voter)
		}
		if sound(member) && HasMajority(voters, sound) {
			return true
		}
	}
	return false
}
