package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// maxClassicGroups bounds those that one coordinator runs at a time.
const maxClassicGroups = 100_000

// classicGroup runs a classic.Group for one term.
type classicGroup struct {
	// mu is held while a record is replicated, so that nobody hears of a state that could be lost.
	mu      sync.Mutex
	state   *classic.Group
	waiting map[classic.Ticket]chan<- classic.Answer
	tickets classic.Ticket
	// retired says that the reign has let go of it.
	retired bool
}

// lockClassic returns a group's runner, locked.
func (r *reign) lockClassic(name string) (*classicGroup, error) {
	for {
		r.mu.Lock()
		g := r.classic[name]
		if g == nil && len(r.classic) < maxClassicGroups {
			g = &classicGroup{waiting: map[classic.Ticket]chan<- classic.Answer{}}
			r.classic[name] = g
		}
		r.mu.Unlock()
		if g == nil {
			return nil, errcode.New(errcode.Unavailable, "a coordinator runs at most %d groups", maxClassicGroups)
		}
		if g.mu.Lock(); !g.retired {
			if g.state == nil {
				g.state = classic.Restore(coordinatorOf(r.leader).Classic(name), time.Now())
			}
			return g, nil
		}
		g.mu.Unlock()
	}
}

// changeClassic changes a group, replicates what must be, and then gives the answers that are due.
func (s *Service) changeClassic(r *reign, name string, change func(g *classicGroup, now time.Time)) error {
	g, err := r.lockClassic(name)
	if err != nil {
		return err
	}
	defer g.mu.Unlock()
	change(g, time.Now())
	record, answers := g.state.Flush()
	if record != nil {
		// Not the request's context: other members depend on the outcome.
		_, err = commitCoordinator(s.ctx, r.leader, &statepb.CoordinatorCommand{
			Kind: &statepb.CoordinatorCommand_RecordClassic{RecordClassic: &statepb.RecordClassic{Group: name, Classic: record}},
		})
	}
	if err != nil {
		g.state, answers = classic.Restore(coordinatorOf(r.leader).Classic(name), time.Now()), nil
		for ticket := range g.waiting {
			answers = append(answers, classic.Answer{To: ticket, Err: err})
		}
	}
	for _, answer := range answers {
		g.waiting[answer.To] <- answer
		delete(g.waiting, answer.To)
	}
	if g.retired = g.state.Idle(); g.retired {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.classic, name)
	}
	return err
}

// adoptClassic starts the sessions of the members that a new leader finds recorded.
func (s *Service) adoptClassic(r *reign) {
	for _, group := range coordinatorOf(r.leader).Summaries() {
		if len(group.Classic.GetMembers()) > 0 {
			_ = s.changeClassic(r, group.Name, func(*classicGroup, time.Time) {}) // there is nothing to record
		}
	}
}

func (s *Service) tendClassic(r *reign) {
	r.mu.Lock()
	names := slices.Collect(maps.Keys(r.classic))
	r.mu.Unlock()
	for _, name := range names {
		// After a failure the group is back at its last record, and the timeout comes round again.
		_ = s.changeClassic(r, name, func(g *classicGroup, now time.Time) { g.state.Tick(now) })
	}
}

// awaitClassic makes a request that the group answers by its rebalance deadline.
func (s *Service) awaitClassic(ctx context.Context, name string, ask func(*classic.Group, classic.Ticket, time.Time)) classic.Answer {
	leader, err := s.leadFor(ctx, "group name", name)
	answered := make(chan classic.Answer, 1)
	if err == nil {
		err = s.changeClassic(s.reignOf(leader), name, func(g *classicGroup, now time.Time) {
			g.tickets++
			g.waiting[g.tickets] = answered
			ask(g.state, g.tickets, now)
		})
	}
	if err != nil {
		return classic.Answer{Err: err}
	}
	select {
	case answer := <-answered:
		return answer
	case <-leader.Done():
		return classic.Answer{Err: errTermOver}
	case <-ctx.Done():
		return classic.Answer{Err: ctx.Err()}
	}
}

// JoinClassic returns once the member, which reads the topics, is in a generation. It fills in the join's SpareID.
func (s *Service) JoinClassic(ctx context.Context, group string, topics []string, join classic.Join) classic.Answer {
	member := join.Member
	err := cmp.Or(checkText("static id", member.GetStaticId()), checkText("protocol type", join.ProtocolType))
	for _, protocol := range member.GetProtocols() {
		err = cmp.Or(err, checkText("protocol name", protocol.GetName()))
	}
	if err != nil {
		return classic.Answer{Err: err}
	}
	leader, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = s.subscribe(ctx, leader, group, topics)
	}
	if err != nil {
		return classic.Answer{Err: err}
	}
	member.ClientId = strings.ToValidUTF8(member.GetClientId()[:min(len(member.GetClientId()), maxIDBytes)], "")
	// Clients take an id that begins with their static id to be their own.
	join.SpareID = cmp.Or(member.GetStaticId(), member.GetClientId()) + "-" + strings.ToLower(rand.Text())
	return s.awaitClassic(ctx, group, func(g *classic.Group, ticket classic.Ticket, now time.Time) { g.Join(ticket, join, now) })
}

// SyncClassic returns a member's assignment, once it has been made and replicated.
func (s *Service) SyncClassic(ctx context.Context, group string, request classic.Sync) classic.Answer {
	return s.awaitClassic(ctx, group, func(g *classic.Group, ticket classic.Ticket, now time.Time) { g.Sync(ticket, request, now) })
}

// HeartbeatClassic confirms the leadership, because the member takes an answer as a lease on its partitions.
func (s *Service) HeartbeatClassic(ctx context.Context, group string, caller *statepb.ClassicCaller) error {
	leader, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	standing := s.hearClassic(s.reignOf(leader), group, caller)
	return cmp.Or(leader.ReadIndex(ctx), standing)
}

func (s *Service) hearClassic(r *reign, group string, caller *statepb.ClassicCaller) (standing error) {
	if err := s.changeClassic(r, group, func(g *classicGroup, now time.Time) { standing = g.state.Heartbeat(caller, now) }); err != nil {
		return err
	}
	return standing
}

// LeaveClassic removes members, and returns an error for each.
func (s *Service) LeaveClassic(ctx context.Context, group string, leavers []*statepb.ClassicCaller) (errs []error, err error) {
	leader, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = s.changeClassic(s.reignOf(leader), group, func(g *classicGroup, now time.Time) { errs = g.state.Leave(leavers, now) })
	}
	return errs, err
}
