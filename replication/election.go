package replication

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// contactGrace covers the time from a vote or an append to the arrival of the leader's claim.
	contactGrace = 500 * time.Millisecond
	probeTimeout = time.Second
	// A replica defers to a better candidate for this long, times its place in the line.
	patience = time.Second
	// A campaign that has got nowhere in this long, less jitter, is given up. It doubles with each failure.
	firstCampaignTimeout = time.Second
	maxCampaignTimeout   = 16 * time.Second
)

// seesLeader reports whether this replica has reason to think that the group is led.
func (in *instance) seesLeader() bool {
	g := in.group
	if in.leading() != nil || g.ledElsewhere() || g.voting.Load() > 0 {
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
	began := time.Now()
	timeouts := wait.Backoff{First: firstCampaignTimeout, Max: maxCampaignTimeout, Jitter: true}
	backoff := wait.Backoff{First: 10 * time.Millisecond, Max: 250 * time.Millisecond, Jitter: true}
	for {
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
			g.awaitCampaign(timeouts.Next())
			continue
		}
		if !backoff.Sleep(g.ctx) {
			return
		}
	}
}

// countElection leaves out a second try, which would make a slow handover look like a failure.
func (g *Group) countElection(fromTerm uint64, again bool) {
	switch {
	case again:
	case fromTerm <= 1: // the term of a group's founding
		g.host.counters.FirstElections.Add(1)
	default:
		g.host.counters.Failovers.Add(1)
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
	p := in.poll(membership{voters: union(voters, []statemachine.Member{g.host.self})})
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
	backoff := wait.Backoff{First: time.Millisecond, Max: 50 * time.Millisecond}
	for backoff.Sleep(ctx) {
		in := g.running()
		if in == nil || in.raft.State() != raft.Candidate {
			return
		}
		if claim, ok := g.host.LeaderOf(g.spec.ID); ok && claim.Term >= g.ballot.get().term {
			return
		}
	}
}

// othersIntact reports whether the group has other voters, and all of them are fit to lead.
func (g *Group) othersIntact() bool {
	ctx, cancel := context.WithTimeout(g.ctx, probeTimeout)
	defer cancel()
	others := slices.DeleteFunc(slices.Clone(g.placement.Load().Voters), func(m statemachine.Member) bool { return m == g.host.self })
	return len(others) > 0 && !slices.ContainsFunc(others, func(m statemachine.Member) bool { return !g.mayCampaign(ctx, m) })
}

func (g *Group) probe(ctx context.Context, member statemachine.Member) (*peerpb.Reply, error) {
	return g.call(ctx, member, peer.Control, &peerpb.Call{Body: &peerpb.Call_Probe{Probe: &peerpb.Probe{}}})
}

func (g *Group) mayCampaign(ctx context.Context, member statemachine.Member) bool {
	reply, err := g.probe(ctx, member)
	return err == nil && reply.GetReplica().GetMayCampaign()
}
