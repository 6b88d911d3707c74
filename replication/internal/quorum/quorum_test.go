package quorum

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func at(term, index uint64) segment.Position { return segment.Position{Term: term, Index: index} }

func member(id int32) statemachine.Member {
	return statemachine.Member{Node: id, Disk: fmt.Sprint("disk", id)}
}

func members(ids ...int32) (all []statemachine.Member) {
	for _, id := range ids {
		all = append(all, member(id))
	}
	return all
}

// answers are responses by node. Voters are 1, 2 and 3 when nil.
type answers map[int32]PreVoteResponse

// preVoteOf returns node 2's pre-vote among three voters.
func preVoteOf(answered answers) PreVote {
	all := members(1, 2, 3)
	p := PreVote{Self: member(2), Preferred: all, Responses: map[statemachine.Member]PreVoteResponse{}}
	for id, r := range answered {
		if r.Voters == nil {
			r.Voters = all
		}
		r.Term, r.MayCampaign = cmp.Or(r.Term, 3), r.CanLead() && slices.Contains(r.Voters, member(id))
		p.Responses[member(id)] = r
	}
	return p
}

func boundOf(answered answers) Bound {
	p := preVoteOf(answered)
	return BoundLostTail(p.Responses[p.Self], nil, nil, func([]statemachine.Member) PreVote { return p })
}

var (
	sickly  = PreVoteResponse{Last: at(2, 5), Impaired: members(1)}
	short   = PreVoteResponse{Last: at(2, 5)}
	long    = PreVoteResponse{Last: at(2, 7)}
	led     = PreVoteResponse{Last: at(2, 5), SeesLeader: true}
	torn    = PreVoteResponse{Last: at(2, 5), LostTail: LostTail{Through: at(2, 9)}}
	damaged = PreVoteResponse{Last: at(2, 5), LostTail: LostTail{Through: at(2, 9), Synced: true}}
)

func TestAPreVoteSaysWhoWouldWinAndWhoGoesFirst(t *testing.T) {
	for name, tc := range map[string]struct {
		answers answers
		wins    bool
		rivals  int
	}{
		"alone":                          {answers{2: short}, false, 0},
		"level with a less preferred":    {answers{2: short, 3: short}, true, 0},
		"level with the preferred":       {answers{1: short, 2: short, 3: short}, true, 1},
		"ahead of the preferred":         {answers{1: short, 2: long}, true, 0},
		"behind one":                     {answers{1: short, 2: short, 3: long}, true, 2},
		"behind the only other":          {answers{2: short, 3: long}, false, 1},
		"longer but of an older term":    {answers{2: long, 3: {Last: at(3, 6)}}, false, 1},
		"the others see a leader":        {answers{1: led, 2: short, 3: led}, false, 0},
		"it sees a leader itself":        {answers{1: short, 2: led, 3: short}, false, 1},
		"it may have lost entries":       {answers{1: short, 2: torn, 3: short}, false, 1},
		"the other may have lost more":   {answers{1: torn, 2: long}, false, 0},
		"it holds what the other lost":   {answers{1: damaged, 2: {Last: at(2, 9)}}, true, 0},
		"an impaired voter is no rival":  {answers{1: sickly, 2: short, 3: short}, true, 0},
		"it is impaired itself":          {answers{2: {Last: at(2, 7), Impaired: members(2)}, 3: short}, true, 1},
		"demoted, and ahead":             {answers{1: short, 2: {Last: at(2, 6), Voters: members(1, 3)}, 3: short}, true, 2},
		"demoted, and not needed":        {answers{1: short, 2: {Last: at(2, 7), Voters: members(1, 3)}, 3: long}, false, 2},
		"a damaged voter is not a rival": {answers{1: damaged, 2: short, 3: short}, true, 0},
	} {
		if p := preVoteOf(tc.answers); p.WouldWin() != tc.wins || p.BetterCandidates() != tc.rivals {
			t.Errorf("%s: wins %v with %d rivals, want %v with %d", name, p.WouldWin(), p.BetterCandidates(), tc.wins, tc.rivals)
		}
	}
	for last, want := range map[segment.Position]int{at(1, 1): 1, at(2, 5): 0} {
		p := preVoteOf(answers{2: {Last: last}, 3: {Last: last}})
		p.Starting = members(1)
		if p.BetterCandidates() != want {
			t.Errorf("at %v, with the preferred leader starting, there are %d rivals, want %d", last, p.BetterCandidates(), want)
		}
	}
}

func TestALostTailShrinksOnlyWhenThePeersProveItTooLong(t *testing.T) {
	var stays segment.Position
	for name, tc := range map[string]struct {
		answers answers
		want    segment.Position
	}{
		"no lost tail":                       {answers{1: short, 2: short, 3: short}, stays},
		"nobody has more":                    {answers{1: short, 2: damaged, 3: short}, short.Last},
		"one has a part":                     {answers{1: short, 2: damaged, 3: long}, long.Last},
		"one has it all":                     {answers{1: short, 2: damaged, 3: {Last: at(2, 9)}}, stays},
		"one has not answered":               {answers{1: short, 2: torn}, stays},
		"a power cut tore every tail":        {answers{1: torn, 2: torn, 3: torn}, short.Last},
		"a majority lost synced entries":     {answers{1: damaged, 2: damaged, 3: short}, stays},
		"the other copy was on a wiped disk": {answers{1: {Voters: []statemachine.Member{}}, 2: damaged, 3: short}, stays},
		"the lost entry changed the voters":  {answers{1: short, 2: torn, 3: {Last: at(2, 7), Voters: members(1, 3)}}, at(2, 7)},
		"one knows of other voters":          {answers{1: short, 2: torn, 3: {Last: at(2, 7), Voters: members(1, 2, 3, 4)}}, stays},
	} {
		if bound := boundOf(tc.answers); bound.Found != (tc.want != stays) || bound.Limit != tc.want || bound.Fence != nil {
			t.Errorf("%s: got %+v, want %v", name, bound, tc.want)
		}
	}
}

func TestALostTailShrinksOnlyOnceItsTermIsOverForThePeers(t *testing.T) {
	bound := boundOf(answers{1: short, 2: torn, 3: {Term: 2, Last: short.Last}})
	if bound.Found || !slices.Equal(bound.Fence, members(3)) || bound.FenceTerm != 3 {
		t.Errorf("got %+v", bound)
	}
	if bound := boundOf(answers{1: led, 2: torn, 3: {Term: 2, Last: short.Last}}); bound.Found || bound.Fence != nil {
		t.Errorf("with a leader in sight, got %+v", bound)
	}
}

func TestALeaderGivesWayOnlyToASoundMajority(t *testing.T) {
	sees := func(impaired ...int32) PreVoteResponse { return PreVoteResponse{Impaired: members(impaired...)} }
	for name, tc := range map[string]struct {
		answers answers
		want    bool
	}{
		"two sound followers":                {answers{1: sees(2), 2: sees(2), 3: sees(2)}, true},
		"one reaches the one that it cannot": {answers{1: sees(), 2: sees(3)}, true},
		"the other is down":                  {answers{1: sees(3), 2: sees(3)}, false},
		"the other has lost its tail":        {answers{1: sees(), 2: sees(), 3: torn}, false},
		"the other has lately failed":        {answers{1: sees(), 2: sees(), 3: sees(3)}, false},
		"they do not reach each other":       {answers{1: sees(3), 2: sees(), 3: sees(1)}, false},
		"every disk is slow":                 {answers{1: sees(1, 2, 3), 2: sees(1, 2, 3), 3: sees(1, 2, 3)}, false},
	} {
		if got := preVoteOf(tc.answers).OthersCanServe(); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMembershipMovesOneSafeStepAtATime(t *testing.T) {
	type ids = []int32
	for name, tc := range map[string]struct {
		voters, learners, wantVoters, wantLearners, inSync ids
		want                                               Change
	}{
		"already there":                      {ids{1, 2, 3}, nil, ids{3, 2, 1}, nil, ids{1, 2, 3}, Change{}},
		"a newcomer starts as a learner":     {ids{1, 2, 3}, nil, ids{1, 2, 4}, nil, ids{1, 2, 3}, Change{AddLearner, member(4)}},
		"nobody goes while it catches up":    {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 2, 3}, Change{}},
		"it votes once it has caught up":     {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 2, 4}, Change{Promote, member(4)}},
		"but not if that loses the majority": {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 4}, Change{}},
		"then the old voter goes":            {ids{1, 2, 3, 4}, nil, ids{1, 2, 4}, nil, ids{1, 2, 3, 4}, Change{Remove, member(3)}},
		"unless the rest have no majority":   {ids{1, 2, 3}, nil, ids{1, 2}, nil, ids{1, 3}, Change{}},
		"a lagging voter goes first":         {ids{1, 2, 3, 4}, nil, ids{4}, nil, ids{1, 2, 4}, Change{Remove, member(3)}},
		"the leader goes after the others":   {ids{1, 2, 3}, nil, ids{3}, nil, ids{1, 2, 3}, Change{Remove, member(2)}},
		"the leader goes last":               {ids{1, 3}, nil, ids{3}, nil, ids{1, 3}, Change{Remove, member(1)}},
		"a voter becomes a learner":          {ids{1, 2, 3}, nil, ids{1, 2}, ids{3}, ids{1, 2, 3}, Change{Demote, member(3)}},
		"a learner stays one":                {ids{1}, ids{2}, ids{1}, ids{2}, ids{1, 2}, Change{}},
		"an unwanted learner goes":           {ids{1}, ids{2}, ids{1}, nil, ids{1, 2}, Change{Remove, member(2)}},
	} {
		now := Membership{Voters: members(tc.voters...), Learners: members(tc.learners...)}
		want := &statemachine.Placement{Voters: members(tc.wantVoters...), Learners: members(tc.wantLearners...)}
		if got := now.NextChange(want, members(tc.inSync...), member(1)); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestALostTailGrowsWithinTheCurrentTermAndEndsOnceTheLogCoversIt(t *testing.T) {
	tail := LostTail{Through: at(2, 9)}
	for name, tc := range map[string]struct{ got, want LostTail }{
		"a smaller loss adds only its proof": {tail.Extend(LostTail{at(2, 5), true}, 3), LostTail{at(2, 9), true}},
		"a whole log ends with the term":     {tail.Extend(WholeLog, 3), LostTail{at(3, math.MaxUint64), true}},
		"a longer log shows nothing":         {tail.Shrink(at(3, 20), at(2, 5)), tail},
		"a shorter log bounds it":            {tail.Shrink(at(2, 7), at(2, 5)), LostTail{Through: at(2, 7)}},
		"the replica has reached the bound":  {tail.Shrink(at(2, 7), at(2, 7)), LostTail{}},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: got %v, want %v", name, tc.got, tc.want)
		}
	}
}
