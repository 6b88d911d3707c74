package replication

import (
	"context"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// poll is what the voters said to one pre-vote.
type poll struct {
	self    statemachine.Member
	term    uint64
	members membership
	// preferred orders candidates whose logs are equal.
	preferred []statemachine.Member
	// states has no entry for a voter that did not answer.
	states map[statemachine.Member]*peerpb.ReplicaState
	// starting are the live nodes that have no replica running yet.
	starting []statemachine.Member
	// wiped counts the voters whose nodes now have another disk, or have been abandoned.
	wiped int
}

func (in *instance) poll(members membership) poll {
	g := in.group
	p := poll{
		self: g.host.self, term: g.ballot.get().term, members: members,
		preferred: slices.Concat(g.placement.Load().Voters, members.voters),
		states:    map[statemachine.Member]*peerpb.ReplicaState{},
	}
	ctx, cancel := context.WithTimeout(in.ctx, probeTimeout)
	defer cancel()
	var mu sync.Mutex
	var probes sync.WaitGroup
	for _, voter := range members.voters {
		alive := g.host.detector.alive(voter)
		if !alive && (g.host.detector.replaced(voter) || slices.Contains(g.placement.Load().Abandoned, voter.Node)) {
			p.wiped++
		}
		if voter == p.self || !alive {
			continue
		}
		probes.Go(func() {
			reply, err := g.probe(ctx, voter)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				p.states[voter] = reply.GetReplica()
			} else if reply != nil {
				p.starting = append(p.starting, voter)
			}
		})
	}
	probes.Wait()
	p.states[p.self] = in.standing()
	return p
}

func (p poll) last(voter statemachine.Member) segment.Position {
	return positionFromProto(p.states[voter].GetLast())
}

func (p poll) floor(voter statemachine.Member) floor {
	return floorFromProto(p.states[voter].GetFloor())
}

func (p poll) wouldWin() bool {
	if own := p.states[p.self]; !own.GetMayCampaign() || own.GetSeesLeader() {
		return false
	}
	votes := 0
	for voter, state := range p.states {
		if !state.GetSeesLeader() && !p.last(p.self).Less(later(p.last(voter), p.floor(voter).position)) {
			votes++
		}
	}
	return votes >= p.members.quorum()
}

// rivals counts the replicas that should campaign before this one.
func (p poll) rivals() int {
	own, rank := p.last(p.self), slices.Index(p.preferred, p.self)
	count := 0
	for voter, state := range p.states {
		ahead := own.Less(p.last(voter)) || (own == p.last(voter) && slices.Index(p.preferred, voter) < rank)
		if ahead && state.GetMayCampaign() && !state.GetSeesLeader() {
			count++
		}
	}
	// A new group waits for its preferred leader to create its replica.
	if own.Index == 1 && slices.Contains(p.starting, p.preferred[0]) {
		count++
	}
	return count
}

// laterVoters adds to the voters that were asked those named by any log that is not behind this replica's.
func (p poll) laterVoters() []statemachine.Member {
	voters := p.members.voters
	for voter, state := range p.states {
		if !p.last(voter).Less(p.last(p.self)) {
			voters = union(voters, membersFromProto(state.GetVoters()))
		}
	}
	return voters
}

// floorLimit lowers this replica's floor with no leader, to a position past which
// it cannot have helped to commit anything.
func (p poll) floorLimit() (limit segment.Position, lower bool) {
	own := p.floor(p.self).position
	if !p.last(p.self).Less(own) {
		return limit, false
	}
	// A leader syncs what it commits, so the leader of the floor's term has it all.
	for voter, state := range p.states {
		last := p.last(voter)
		if state.GetLedTerm() == own.Term && last.Term >= own.Term && !last.Less(p.floor(voter).position) && last.Less(own) {
			return last, true
		}
	}
	// Otherwise some other voter has each committed entry, unless a majority is
	// damaged. So once all have answered, nothing past the longest log was committed.
	if len(p.states)+p.wiped < len(p.laterVoters()) {
		return limit, false
	}
	damaged, quorum := p.wiped, p.members.quorum()
	for voter, state := range p.states {
		voters := state.GetVoters()
		if len(voters) > 0 && !p.last(voter).Less(p.last(p.self)) {
			quorum = min(quorum, len(voters)/2+1)
		}
		if f := p.floor(voter); len(voters) == 0 || (f.proven && p.last(voter).Less(f.position)) {
			damaged++
		}
		limit = later(limit, p.last(voter))
	}
	return limit, damaged < quorum && limit.Less(own)
}
