// Package quorum holds replication's decisions as pure functions: the next change of membership,
// who should campaign, and how much a replica with a lost tail can have lost. Nothing here reads a
// clock, a disk or the network, so a test can enumerate the inputs.
package quorum

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Membership is a Raft configuration.
type Membership struct {
	Voters, Learners []statemachine.Member
	// Epoch is that of the placement which this membership is a step towards.
	Epoch uint64
}

// Majority returns how many of the voters are a quorum.
func Majority(voters []statemachine.Member) int { return len(voters)/2 + 1 }

// HasMajority reports whether a quorum of the voters passes a test.
func HasMajority(voters []statemachine.Member, test func(statemachine.Member) bool) bool {
	count := 0
	for _, voter := range voters {
		if test(voter) {
			count++
		}
	}
	return count >= Majority(voters)
}

// Union returns a, and then the members of b that a lacks.
func Union(a, b []statemachine.Member) []statemachine.Member {
	return slices.Concat(a, Without(b, a...))
}

// Without returns a copy of members that lacks the excluded.
func Without(members []statemachine.Member, excluded ...statemachine.Member) []statemachine.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m statemachine.Member) bool { return slices.Contains(excluded, m) })
}

func (m Membership) IsVoter(member statemachine.Member) bool {
	return slices.Contains(m.Voters, member)
}

func (m Membership) All() []statemachine.Member { return slices.Concat(m.Voters, m.Learners) }

// Is reports whether the voters and the learners are these, in any order.
func (m Membership) Is(voters, learners []statemachine.Member) bool {
	same := func(a, b []statemachine.Member) bool {
		return len(a) == len(b) && !slices.ContainsFunc(a, func(m statemachine.Member) bool { return !slices.Contains(b, m) })
	}
	return same(m.Voters, voters) && same(m.Learners, learners)
}

func (m Membership) ToProto() *statepb.Membership {
	return &statepb.Membership{Voters: MembersToProto(m.Voters), Learners: MembersToProto(m.Learners), Epoch: m.Epoch}
}

func MembershipFromProto(m *statepb.Membership) Membership {
	return Membership{MembersFromProto(m.GetVoters()), MembersFromProto(m.GetLearners()), m.GetEpoch()}
}

// DecodeMembership reads the head of a membership entry.
func DecodeMembership(head []byte) (Membership, error) {
	var m statepb.Membership
	if err := proto.Unmarshal(head, &m); err != nil {
		return Membership{}, fmt.Errorf("membership is %w: %w", statemachine.ErrUnreadable, err)
	}
	return MembershipFromProto(&m), nil
}

func MembersToProto(members []statemachine.Member) []*statepb.Member {
	out := make([]*statepb.Member, len(members))
	for i, m := range members {
		out[i] = &statepb.Member{Node: m.Node, Disk: m.Disk}
	}
	return out
}

func MembersFromProto(members []*statepb.Member) []statemachine.Member {
	out := make([]statemachine.Member, len(members))
	for i, m := range members {
		out[i] = statemachine.MemberFrom(m)
	}
	return out
}

// Change is a single-server change of membership (Ongaro's thesis, §4.1). The zero Change is none.
type Change struct {
	Kind   ChangeKind
	Member statemachine.Member
}

type ChangeKind int

const (
	NoChange ChangeKind = iota
	AddLearner
	Promote
	Demote
	Remove
)

// NextChange returns one step towards the placement. A newcomer votes only once it has caught up
// (§4.2.1), a voter goes only once its replacement votes, and every step leaves a majority in sync.
func (m Membership) NextChange(want *statemachine.Placement, inSync []statemachine.Member, leader statemachine.Member) Change {
	isInSync := func(member statemachine.Member) bool { return slices.Contains(inSync, member) }
	wanted := slices.Concat(want.Voters, want.Learners)
	for _, learner := range m.Learners {
		if !slices.Contains(wanted, learner) {
			return Change{Remove, learner}
		}
		if slices.Contains(want.Voters, learner) && isInSync(learner) && HasMajority(append(slices.Clone(m.Voters), learner), isInSync) {
			return Change{Promote, learner}
		}
	}
	if missing := Without(wanted, m.All()...); len(missing) > 0 {
		return Change{AddLearner, missing[0]}
	}
	// A voter that is out of sync goes first, the leader last.
	best, bestRank := Change{}, 0
	for _, voter := range Without(m.Voters, want.Voters...) {
		if rest := Without(m.Voters, voter); len(rest) < len(want.Voters) || !HasMajority(rest, isInSync) {
			continue
		}
		rank := 2
		if voter == leader {
			rank = 1
		} else if !isInSync(voter) {
			rank = 3
		}
		if rank > bestRank {
			best, bestRank = Change{Remove, voter}, rank
			if slices.Contains(want.Learners, voter) {
				best.Kind = Demote
			}
		}
	}
	return best
}
