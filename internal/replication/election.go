package replication

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/pb/peerpb"
	"github.com/millpond-log/millpond/internal/peer"
	"github.com/millpond-log/millpond/internal/segment"
	"github.com/millpond-log/millpond/internal/wake"
)

const (
	// contactGrace covers the time from a vote or an append to the arrival of the leader's claim.
	contactGrace = 500 * time.Millisecond
	probeTimeout = time.Second
	// A replica defers to a better candidate for this long, times its place in the line.
	patience = time.Second
	// A campaign that has got nowhere in this long is given up. It doubles with each failure.
	firstCampaignTimeout = 500 * time.Millisecond
	maxCampaignTimeout   = 8 * time.Second
)

// seesLeader reports whether this replica has reason to think that the group is led.
func (in *instance) seesLeader() bool {
	g := in.group
	if in.leading() != nil || g.ledElsewhere() {
		return true
	}
	g.mu.Lock()
	contact, at := g.contact, g.contactAt
	g.mu.Unlock()
	return time.Since(at) < contactGrace && g.host.detector.alive(contact)
}

func (in *instance) standing() *peerpb.ReplicaState {
	last, ballot, members := in.log.Last(), in.group.ballot.get(), in.members()
	floor := ballot.floor
	return &peerpb.ReplicaState{
		Last: positionToProto(last), Floor: floor.toProto(), Voters: membersToProto(members.voters), LedTerm: ballot.ledTerm,
		SeesLeader:  in.seesLeader(),
		MayCampaign: members.votes(in.group.host.self) && !last.Less(floor.position) && !in.group.host.leaving.Load(),
	}
}

// elect tries to get the group a leader, until it has one. A term is spent only
// when a majority sees no leader and would vote for this replica.
func (g *Group) elect() {
	began, timeout := time.Now(), firstCampaignTimeout
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		in := g.running()
		if in == nil || in.seesLeader() {
			return
		}
		if in.log.Last().Less(g.ballot.get().floor.position) {
			if !in.settleFloor() {
				return // the supervisor comes back
			}
			continue
		}
		members := in.members()
		if !members.votes(g.host.self) || g.host.detector.countAlive(members.voters) < members.quorum() {
			return
		}
		again := in.raft.State() == raft.Candidate
		poll := in.poll(members)
		if !poll.wouldWin() {
			began = time.Now()
		} else if time.Since(began) >= time.Duration(poll.rivals())*patience && g.campaign(poll.term) == nil {
			g.countElection(poll.term, again)
			g.awaitCampaign(timeout + rand.N(timeout))
			timeout = min(2*timeout, maxCampaignTimeout)
			continue
		}
		if !wake.Sleep(g.ctx, pause/2+rand.N(pause/2)) {
			return
		}
	}
}

// countElection leaves out a second try, which would make a slow handover look like a failure.
func (g *Group) countElection(fromTerm uint64, again bool) {
	switch {
	case again:
	case fromTerm <= 1: // the term of a group's founding
		g.host.tally.FirstElections.Add(1)
	default:
		g.host.tally.Failovers.Add(1)
	}
}

// settleFloor asks the peers what this replica can have lost, and reports whether
// that lowered its floor. A change of membership may be among the lost entries, so
// it asks the voters that later logs name too, and does so even as a learner.
func (in *instance) settleFloor() bool {
	g := in.group
	voters := in.members().voters
	if len(voters) == 0 {
		voters = g.placement.Load().Voters
	}
	p := in.poll(membership{voters: union(voters, []Member{g.host.self})})
	if wider := p.laterVoters(); len(wider) > len(p.members.voters) {
		p = in.poll(membership{voters: wider})
	}
	limit, ok := p.floorLimit()
	if ok {
		g.logger.Warn("the peers show that nothing committed after this was lost", "entry", limit.Index)
		g.ballot.lowerFloor(limit, in.log.Last())
	}
	return ok
}

// campaign starts an election, unless the replica has left term or must not lead.
func (g *Group) campaign(term uint64) error {
	g.life.Lock()
	defer g.life.Unlock()
	// Raft does not restart a campaign that is under way, and only renewal ends one.
	if in := g.running(); in != nil && in.raft.State() == raft.Candidate {
		if err := g.renew(nil); err != nil {
			return err
		}
	}
	in := g.running()
	if in == nil || in.leading() != nil || g.ballot.get().term != term || !in.standing().GetMayCampaign() {
		return errors.New("the replica cannot campaign now")
	}
	_, err := deliver[raft.TimeoutNowResponse](in, &raft.TimeoutNowRequest{RPCHeader: headerFrom(g.host.self)})
	return err
}

func (g *Group) awaitCampaign(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(g.ctx, timeout)
	defer cancel()
	for pause := time.Millisecond; wake.Sleep(ctx, pause); pause = min(2*pause, 50*time.Millisecond) {
		in := g.running()
		if in == nil || in.raft.State() != raft.Candidate {
			return
		}
		if claim, ok := g.host.Claim(g.spec.ID); ok && claim.Term >= g.ballot.get().term {
			return
		}
	}
}

// poll is what the voters said to one pre-vote.
type poll struct {
	self    Member
	term    uint64
	members membership
	// preferred orders candidates whose logs are equal.
	preferred []Member
	// states has no entry for a voter that did not answer.
	states map[Member]*peerpb.ReplicaState
	// starting are the live nodes that have no replica running yet.
	starting []Member
	// wiped counts the voters whose nodes now have another disk, or have been abandoned.
	wiped int
}

func (in *instance) poll(members membership) poll {
	g := in.group
	p := poll{
		self: g.host.self, term: g.ballot.get().term, members: members,
		preferred: slices.Concat(g.placement.Load().Voters, members.voters),
		states:    map[Member]*peerpb.ReplicaState{},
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

func (p poll) last(voter Member) segment.Position {
	return positionFromProto(p.states[voter].GetLast())
}

func (p poll) floor(voter Member) floor { return floorFromProto(p.states[voter].GetFloor()) }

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
func (p poll) laterVoters() []Member {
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

// othersIntact reports whether the group has other voters, and all of them are fit to lead.
func (g *Group) othersIntact() bool {
	ctx, cancel := context.WithTimeout(g.ctx, probeTimeout)
	defer cancel()
	others := slices.DeleteFunc(slices.Clone(g.placement.Load().Voters), func(m Member) bool { return m == g.host.self })
	return len(others) > 0 && !slices.ContainsFunc(others, func(m Member) bool { return !g.mayCampaign(ctx, m) })
}

func (g *Group) probe(ctx context.Context, member Member) (*peerpb.Reply, error) {
	return g.call(ctx, member, peer.Control, &peerpb.Call{Body: &peerpb.Call_Probe{Probe: &peerpb.Probe{}}})
}

func (g *Group) mayCampaign(ctx context.Context, member Member) bool {
	reply, err := g.probe(ctx, member)
	return err == nil && reply.GetReplica().GetMayCampaign()
}
