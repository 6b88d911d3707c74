package replication

import (
	"math"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// voter is an answer to a pre-vote.
type voter struct {
	last       segment.Position
	floor      floor
	seesLeader bool
	voters     []statemachine.Member // 1, 2 and 3 when nil
}

type answers map[int32]voter

// pollOf returns node 2's poll of three voters.
func pollOf(answered answers) poll {
	all := members(1, 2, 3)
	p := poll{self: member(2), members: membership{voters: all}, preferred: all, states: map[statemachine.Member]*peerpb.ReplicaState{}}
	for id, v := range answered {
		if v.voters == nil {
			v.voters = all
		}
		p.states[member(id)] = &peerpb.ReplicaState{
			Last: positionToProto(v.last), Floor: v.floor.toProto(), Voters: membersToProto(v.voters),
			SeesLeader: v.seesLeader, MayCampaign: !v.last.Less(v.floor.position),
		}
	}
	return p
}

var (
	short   = voter{last: at(2, 5)}
	long    = voter{last: at(2, 7)}
	led     = voter{last: at(2, 5), seesLeader: true}
	torn    = voter{last: at(2, 5), floor: floor{position: at(2, 9)}}
	damaged = voter{last: at(2, 5), floor: floor{position: at(2, 9), proven: true}}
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
		"longer but of an older term":    {answers{2: long, 3: {last: at(3, 6)}}, false, 1},
		"the others see a leader":        {answers{1: led, 2: short, 3: led}, false, 0},
		"it sees a leader itself":        {answers{1: short, 2: led, 3: short}, false, 1},
		"it may have lost entries":       {answers{1: short, 2: torn, 3: short}, false, 1},
		"the other may have lost more":   {answers{1: torn, 2: long}, false, 0},
		"it holds what the other lost":   {answers{1: damaged, 2: {last: at(2, 9)}}, true, 0},
		"a damaged voter is not a rival": {answers{1: damaged, 2: short, 3: short}, true, 0},
	} {
		if p := pollOf(tc.answers); p.wouldWin() != tc.wins || p.rivals() != tc.rivals {
			t.Errorf("%s: wins %v with %d rivals, want %v with %d", name, p.wouldWin(), p.rivals(), tc.wins, tc.rivals)
		}
	}
	for last, want := range map[segment.Position]int{founding: 1, at(2, 5): 0} {
		p := pollOf(answers{2: {last: last}, 3: {last: last}})
		if p.starting = members(1); p.rivals() != want {
			t.Errorf("at %v, with the preferred leader starting, there are %d rivals, want %d", last, p.rivals(), want)
		}
	}
}

func TestAFloorIsLoweredOnlyWhenThePeersProveItTooHigh(t *testing.T) {
	var stays segment.Position
	for name, tc := range map[string]struct {
		answers answers
		want    segment.Position
	}{
		"no floor":                           {answers{1: short, 2: short, 3: short}, stays},
		"nobody has more":                    {answers{1: short, 2: damaged, 3: short}, short.last},
		"one has a part":                     {answers{1: short, 2: damaged, 3: long}, long.last},
		"one has it all":                     {answers{1: short, 2: damaged, 3: {last: at(2, 9)}}, stays},
		"one has not answered":               {answers{1: short, 2: torn}, stays},
		"a power cut tore every tail":        {answers{1: torn, 2: torn, 3: torn}, short.last},
		"a majority lost synced entries":     {answers{1: damaged, 2: damaged, 3: short}, stays},
		"the other copy was on a wiped disk": {answers{1: {voters: []statemachine.Member{}}, 2: damaged, 3: short}, stays},
		"the lost entry changed the voters":  {answers{1: short, 2: torn, 3: {last: at(2, 7), voters: members(1, 3)}}, at(2, 7)},
		"one knows of other voters":          {answers{1: short, 2: torn, 3: {last: at(2, 7), voters: members(1, 2, 3, 4)}}, stays},
	} {
		if limit, lower := pollOf(tc.answers).floorLimit(); lower != (tc.want != stays) || (lower && limit != tc.want) {
			t.Errorf("%s: got %v, %v, want %v", name, limit, lower, tc.want)
		}
	}
}

func TestMembershipMovesOneSafeStepAtATime(t *testing.T) {
	type ids = []int32
	for name, tc := range map[string]struct {
		voters, learners, wantVoters, wantLearners, inSync ids
		want                                               change
	}{
		"already there":                      {ids{1, 2, 3}, nil, ids{3, 2, 1}, nil, ids{1, 2, 3}, change{}},
		"a newcomer starts as a learner":     {ids{1, 2, 3}, nil, ids{1, 2, 4}, nil, ids{1, 2, 3}, change{addLearner, member(4)}},
		"nobody goes while it catches up":    {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 2, 3}, change{}},
		"it votes once it has caught up":     {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 2, 4}, change{promote, member(4)}},
		"but not if that loses the majority": {ids{1, 2, 3}, ids{4}, ids{1, 2, 4}, nil, ids{1, 4}, change{}},
		"then the old voter goes":            {ids{1, 2, 3, 4}, nil, ids{1, 2, 4}, nil, ids{1, 2, 3, 4}, change{remove, member(3)}},
		"unless the rest have no majority":   {ids{1, 2, 3}, nil, ids{1, 2}, nil, ids{1, 3}, change{}},
		"a lagging voter goes first":         {ids{1, 2, 3, 4}, nil, ids{4}, nil, ids{1, 2, 4}, change{remove, member(3)}},
		"the leader goes after the others":   {ids{1, 2, 3}, nil, ids{3}, nil, ids{1, 2, 3}, change{remove, member(2)}},
		"the leader goes last":               {ids{1, 3}, nil, ids{3}, nil, ids{1, 3}, change{remove, member(1)}},
		"a voter becomes a learner":          {ids{1, 2, 3}, nil, ids{1, 2}, ids{3}, ids{1, 2, 3}, change{demote, member(3)}},
		"a learner stays one":                {ids{1}, ids{2}, ids{1}, ids{2}, ids{1, 2}, change{}},
		"an unwanted learner goes":           {ids{1}, ids{2}, ids{1}, nil, ids{1, 2}, change{remove, member(2)}},
	} {
		var h health
		for _, m := range members(tc.inSync...) {
			h = append(h, inSync{member: m})
		}
		now := membership{voters: members(tc.voters...), learners: members(tc.learners...)}
		want := &statemachine.Placement{Voters: members(tc.wantVoters...), Learners: members(tc.wantLearners...)}
		if got := nextChange(now, want, h, member(1)); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestAStampIsBoundedByAMajoritysClocks(t *testing.T) {
	const year, unheard = 365 * 24 * time.Hour, time.Duration(math.MinInt64)
	right := time.Unix(1_800_000_000, 0)
	for name, tc := range map[string]struct {
		skews []time.Duration // the leader's first
		want  time.Duration
	}{
		"alone":                     {[]time.Duration{year}, year},
		"all agree":                 {[]time.Duration{0, 0, 0}, 0},
		"a little ahead":            {[]time.Duration{maxClockLead / 2, 0, 0}, maxClockLead / 2},
		"years ahead":               {[]time.Duration{year, 0, 0}, maxClockLead},
		"years ahead, one unheard":  {[]time.Duration{year, unheard, 0}, maxClockLead},
		"two of five ahead":         {[]time.Duration{year, year, 0, 0, 0}, maxClockLead},
		"a majority ahead":          {[]time.Duration{year, year, 0}, year},
		"a follower ahead":          {[]time.Duration{0, year, 0}, 0},
		"a follower behind":         {[]time.Duration{0, -year, 0}, 0},
		"behind":                    {[]time.Duration{-year, 0, 0}, -year},
		"no majority has been seen": {[]time.Duration{year, unheard, unheard}, time.UnixMilli(0).Sub(right)},
	} {
		d := &detector{self: member(1), now: func() time.Time { return right.Add(tc.skews[0]) }, nodes: map[int32]*nodeView{}}
		voters, began := members(1), time.Now()
		for i, skew := range tc.skews[1:] {
			id := int32(i + 2)
			if voters, d.nodes[id] = append(voters, member(id)), new(nodeView); skew != unheard {
				// The reading is an hour old, and must be brought up to date.
				d.nodes[id] = &nodeView{clock: right.Add(skew - time.Hour), heardAt: began.Add(-time.Hour)}
			}
		}
		if got := d.boundedNow(voters).Sub(right); got < tc.want || got > tc.want+time.Since(began) {
			t.Errorf("%s: the stamp is off by %v, want %v", name, got, tc.want)
		}
	}
}
