package replication

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// contactGrace covers the time from a vote or an append until the directory names the leader.
	contactGrace   = 500 * time.Millisecond
	preVoteTimeout = time.Second
	// A replica delays its campaign by this much for each better candidate.
	campaignStagger = time.Second
	// A campaign that has got nowhere in this long, less jitter, is given up. It doubles with each failure.
	firstCampaignTimeout = time.Second
	maxCampaignTimeout   = 16 * time.Second
)

func (g *Group) heardFrom(member statemachine.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.contact, g.contactAt = member, time.Now()
}

// seesLeader reports whether this replica has reason to think that the group is led.
func (g *Group) seesLeader(in *instance) bool {
	if in.leading() != nil || g.ledElsewhere() || g.voting.Load() > 0 {
		return true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.contactAt) < contactGrace && g.detector.Alive(g.contact)
}

func (g *Group) preVoteResponse(in *instance) quorum.PreVoteResponse {
	last, hard, members := in.log.Last(), g.hard.get(), in.node.Members()
	return quorum.PreVoteResponse{
		Last: last, LostTail: hard.lostTail, Voters: members.Voters, LedTerm: hard.ledTerm, SeesLeader: g.seesLeader(in),
		MayCampaign: members.IsVoter(g.self) && hard.lostTail.CoveredBy(last) && !g.resigned.Load(),
	}
}

// preVote asks the voters for their state.
func (g *Group) preVote(in *instance, voters []statemachine.Member) quorum.PreVote {
	placement := g.placement.Load()
	p := quorum.PreVote{Self: g.self, Voters: voters, Preferred: slices.Concat(placement.Voters, voters), Responses: map[statemachine.Member]quorum.PreVoteResponse{}}
	ctx, cancel := context.WithTimeout(in.ctx, preVoteTimeout)
	defer cancel()
	var mu sync.Mutex
	var requests sync.WaitGroup
	for _, voter := range voters {
		alive := g.detector.Alive(voter)
		if !alive && (g.detector.Replaced(voter) || slices.Contains(placement.Abandoned, voter.Node)) {
			p.Wiped++
		}
		if voter == g.self || !alive {
			continue
		}
		requests.Go(func() {
			reply, err := g.requestPreVote(ctx, voter)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				p.Responses[voter] = preVoteFromProto(reply.GetPreVote())
			} else if reply != nil {
				p.Starting = append(p.Starting, voter)
			}
		})
	}
	requests.Wait()
	p.Responses[g.self] = g.preVoteResponse(in)
	return p
}

// elect tries to get the group a leader, until it has one. A term is spent only
// when a majority sees no leader and would vote for this replica.
func (g *Group) elect() {
	began := time.Now()
	timeouts := wait.Backoff{First: firstCampaignTimeout, Max: maxCampaignTimeout, Jitter: true}
	backoff := wait.Backoff{First: 10 * time.Millisecond, Max: 250 * time.Millisecond, Jitter: true}
	for in := g.running(); in != nil && !g.seesLeader(in); in = g.running() {
		if in.hasLostTail() {
			if !g.boundLostTail(in) {
				return // the supervisor comes back
			}
			continue
		}
		members := in.node.Members()
		if !members.IsVoter(g.self) || !quorum.HasMajority(members.Voters, g.detector.Alive) {
			return
		}
		again, term := in.node.IsCandidate(), g.hard.term()
		if p := g.preVote(in, members.Voters); !p.WouldWin() {
			began = time.Now()
		} else if time.Since(began) >= time.Duration(p.BetterCandidates())*campaignStagger && g.campaign(term) == nil {
			g.countElection(term, again)
			g.awaitCampaign(timeouts.Next())
			continue
		}
		if !backoff.Sleep(g.ctx) {
			return
		}
	}
}

// countElection leaves out a second try, which would make a slow transfer look like a failure.
func (g *Group) countElection(fromTerm uint64, again bool) {
	switch {
	case again:
	case fromTerm <= 1: // the term of a group's founding
		g.counters.FirstElections.Add(1)
	default:
		g.counters.Failovers.Add(1)
	}
}

// boundLostTail asks the peers what this replica can have lost, and reports whether
// that shrank its lost tail. A change of membership may be among the lost entries, so
// it asks the voters that later logs name too, and does so even as a learner.
func (g *Group) boundLostTail(in *instance) bool {
	voters := in.node.Members().Voters
	if len(voters) == 0 {
		voters = g.placement.Load().Voters
	}
	p := g.preVote(in, quorum.Union(voters, []statemachine.Member{g.self}))
	if known := p.KnownVoters(); len(known) > len(p.Voters) {
		p = g.preVote(in, known)
	}
	limit, ok := p.LostTailLimit()
	if ok {
		g.logger.Warn("the peers show that nothing committed after this was lost", "entry", limit.Index)
		g.hard.shrinkLostTail(limit, in.log.Last())
	}
	return ok
}

// campaign starts an election, unless the replica has left term or must not lead.
func (g *Group) campaign(term uint64) error {
	g.life.Lock()
	defer g.life.Unlock()
	// Raft does not restart a campaign that is under way.
	if in := g.running(); in != nil && in.node.IsCandidate() {
		if err := g.replaceInstance(nil); err != nil {
			return err
		}
	}
	in := g.running()
	if in == nil || in.leading() != nil || g.hard.term() != term || !g.preVoteResponse(in).MayCampaign {
		return errors.New("the replica cannot campaign now")
	}
	return in.syncReply(in.node.Campaign())
}

func (g *Group) awaitCampaign(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(g.ctx, timeout)
	defer cancel()
	backoff := wait.Backoff{First: time.Millisecond, Max: 50 * time.Millisecond}
	for backoff.Sleep(ctx) {
		if in := g.running(); in == nil || !in.node.IsCandidate() {
			return
		}
		if info, ok := g.leaders.lookup(g.id); ok && info.Term >= g.hard.term() {
			return
		}
	}
}
