package replication

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// contactGrace covers the time from a vote or an append until the directory names the leader.
	contactGrace    = 500 * time.Millisecond
	preVoteTimeout  = time.Second
	maxPreVotePause = 250 * time.Millisecond
	// A replica delays its campaign by this much for each better candidate, up to maxStaggers.
	campaignStagger = time.Second
	maxStaggers     = 3
	// A campaign that has got nowhere in this long, less jitter, is given up. It doubles with each failure.
	firstCampaignTimeout = time.Second
	maxCampaignTimeout   = 16 * time.Second
	// The long ones are for slow disks. A sound majority that has not elected in this time is not going to.
	soundCampaignTimeout = 2500 * time.Millisecond
)

var errCannotCampaign = errors.New("the replica cannot campaign now")

func (g *Group) heardFrom(member statemachine.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.contact, g.contactAt = member, time.Now()
}

// LastContact returns the node that this replica last followed or voted for, or 0.
func (g *Group) LastContact() int32 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.contact.Node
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
	// The term is read before the log, which then shows all that was accepted in earlier terms.
	stored, _ := g.hard.onDisk()
	last, hard, members := in.log.Last(), g.hard.get(), in.node.Members()
	r := quorum.PreVoteResponse{
		Term: stored.vote.CurrentTerm, Last: last, LostTail: hard.lostTail, Voters: members.Voters, Learners: members.Learners,
		SeesLeader: g.seesLeader(in), Impaired: g.impaired(members.Voters),
	}
	// A directory that was rolled back keeps its hard state under a new disk id. It was another member that
	// led, and this log may lack what that one committed. No log that names this member ends in that term.
	if slices.Contains(members.All(), g.self) {
		r.LedTerm = hard.ledTerm
	}
	if change := in.change.Load(); change != nil && change.at.Index > in.replica.appliedIndex() {
		r.ChangedAt, r.PreviousVoters = change.at, change.previousVoters
	}
	r.MayCampaign = r.CanLead() && members.IsVoter(g.self) && !g.resigned.Load()
	return r
}

// handlePreVote remembers the caller, which may be the only way to the group's present members.
func (g *Group) handlePreVote(in *instance, from statemachine.Member) *peerpb.Reply {
	if in.hasLostTail() {
		g.callers.Store(from.Node, from)
	}
	return preVoteToProto(g.preVoteResponse(in))
}

// preVote asks members for their state.
func (g *Group) preVote(in *instance, members []statemachine.Member) quorum.PreVote {
	placement := g.placement.Load()
	p := quorum.PreVote{Self: g.self, Preferred: slices.Concat(placement.Voters, members), Responses: map[statemachine.Member]quorum.PreVoteResponse{}}
	ctx, cancel := context.WithTimeout(in.ctx, preVoteTimeout)
	defer cancel()
	var mu sync.Mutex
	var requests sync.WaitGroup
	for _, member := range members {
		alive := g.detector.Alive(member)
		if !alive && (g.detector.Replaced(member) || slices.Contains(placement.Abandoned, member.Node)) {
			p.Wiped = append(p.Wiped, member)
		}
		if member == g.self || !alive {
			continue
		}
		requests.Go(func() {
			reply, err := g.requestPreVote(ctx, member)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				p.Responses[member] = preVoteFromProto(reply, in.node.Members().Voters)
			} else if reply != nil {
				p.Starting = append(p.Starting, member)
			}
		})
	}
	requests.Wait()
	p.Responses[g.self] = g.preVoteResponse(in)
	return p
}

// election is what one call to elect remembers between its attempts.
type election struct {
	// winnableSince is when the pre-votes began to succeed.
	winnableSince time.Time
	// backlog is the longest that the node has had meanwhile. A better candidate may be waiting behind one like it.
	backlog           time.Duration
	timeouts, backoff wait.Backoff
}

// elect tries to get the group a leader, until it has one. A term is spent only
// when a majority sees no leader and would vote for this replica.
func (g *Group) elect() {
	g.elections.length.Add(1)
	defer g.elections.length.Add(-1)
	e := &election{
		winnableSince: time.Now(),
		timeouts:      wait.Backoff{First: firstCampaignTimeout, Max: maxCampaignTimeout, Jitter: true},
		backoff:       wait.Backoff{First: 10 * time.Millisecond, Max: maxPreVotePause, Jitter: true},
	}
	for again := true; again; {
		var pause time.Duration
		again = false
		g.elections.inTurn(g.ctx, func() { pause, again = g.attemptElection(e) })
		if again && pause > 0 {
			again = wait.Sleep(g.ctx, pause)
		}
	}
}

// attemptElection holds one pre-vote, and campaigns if it may. If there is no point in another attempt, the supervisor comes back.
func (g *Group) attemptElection(e *election) (pause time.Duration, again bool) {
	in := g.running()
	if in == nil || g.seesLeader(in) {
		return 0, false
	}
	if in.hasLostTail() {
		return 0, g.boundLostTail(in)
	}
	voters := in.node.Members().Voters
	if !quorum.HasMajority(voters, g.detector.Alive) {
		return 0, false
	}
	retry, term := in.node.IsCandidate(), g.hard.term()
	p := g.preVote(in, voters)
	e.backlog = max(e.backlog, g.elections.backlog())
	var patience time.Duration
	if better := p.BetterCandidates(); better > 0 {
		patience = time.Duration(min(better, maxStaggers))*campaignStagger + e.backlog
	}
	if !p.WouldWin() {
		e.winnableSince = time.Now()
	} else if time.Since(e.winnableSince) >= patience && g.campaign(term) == nil {
		g.countElection(term, retry)
		g.awaitCampaign(e.timeouts.Next())
		in = g.running()
		return 0, in != nil && !g.seesLeader(in)
	}
	// Replicas that are only waiting leave the node's time to those that can get on.
	pause = e.backoff.Next()
	if patience > 0 || pause >= maxPreVotePause/2 {
		pause += g.elections.backlog() / 2
	}
	return pause, true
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

// boundLostTail asks the peers what this replica can have lost, and reports whether that got it further.
func (g *Group) boundLostTail(in *instance) bool {
	var callers []statemachine.Member
	for _, caller := range g.callers.Range {
		callers = append(callers, caller.(statemachine.Member))
	}
	var asked quorum.PreVote
	bound := quorum.BoundLostTail(g.preVoteResponse(in), g.placement.Load().Voters, callers, func(members []statemachine.Member) quorum.PreVote {
		asked = g.preVote(in, members)
		return asked
	})
	g.logger.Debug("asked the peers about a lost tail", "answers", asked, "bound", bound)
	if bound.Found {
		message := "the peers show that nothing committed after this was lost"
		if len(callers) == 0 && len(quorum.Without(g.placement.Load().Voters, g.self)) == 0 {
			message = "the replica has no peers, and goes on from this entry: later ones may have been acknowledged, and are lost"
		}
		g.logger.Warn(message, "entry", bound.Limit.Index)
		g.hard.shrinkLostTail(bound.Limit, in.log.Last())
	}
	return bound.Found || (len(bound.Fence) > 0 && g.fence(in, bound.Fence, bound.FenceTerm))
}

// fence moves members to a term, by asking for a vote that none can grant: it is for an empty log.
func (g *Group) fence(in *instance, members []statemachine.Member, term uint64) bool {
	ctx, cancel := context.WithTimeout(in.ctx, preVoteTimeout)
	defer cancel()
	var requests errgroup.Group
	for _, member := range members {
		requests.Go(func() error {
			_, err := g.call(ctx, member, peer.Control, &peerpb.Call{Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{Term: term}}})
			return err
		})
	}
	return requests.Wait() == nil
}

// campaign starts an election, unless the replica has left term, must not lead, or cannot win.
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
	if in == nil || in.leading() != nil || g.hard.term() != term || g.resigned.Load() {
		return errCannotCampaign
	}
	if own := g.preVoteResponse(in); !own.CanLead() || !quorum.HasMajority(own.Voters, g.detector.Alive) {
		return errCannotCampaign
	}
	if heard := g.heardTerm.Load(); heard > term {
		if err := in.node.EnterTerm(heard); err != nil {
			return err
		}
	}
	in.campaignTerm.Store(g.hard.term() + 1)
	return in.syncReply(in.node.Campaign())
}

func (g *Group) awaitCampaign(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(g.ctx, timeout)
	defer cancel()
	sound := func(voter statemachine.Member) bool { return !g.unsound(voter) }
	for began := time.Now(); ctx.Err() == nil; {
		in := g.running()
		if in == nil {
			return
		}
		// Raft leads a moment before the instance hears of it.
		changed := in.roleChanged.Next()
		if in.leading() != nil || in.node.IsFollower() {
			return
		}
		if info, ok := g.leaders.lookup(g.id); ok && info.Term >= g.hard.term() {
			return
		}
		if time.Since(began) >= soundCampaignTimeout && quorum.HasMajority(in.node.Members().Voters, sound) {
			return
		}
		wait.For(ctx, changed, 50*time.Millisecond)
	}
}
