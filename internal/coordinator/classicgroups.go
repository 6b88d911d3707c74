package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/forward"
)

// maxClassicGroups bounds those that one coordinator runs at a time.
const maxClassicGroups = 100_000

// classicGroup runs a classic.Group for one term.
type classicGroup struct {
	// mu is held while a record is replicated, so that nobody hears of a state that could be lost.
	mu      wait.Lock
	state   *classic.Group
	waiting map[classic.Ticket]chan<- classic.Answer
	tickets classic.Ticket
	// retired says that the runtime has let go of it.
	retired bool
}

// lockClassic returns a group's runner, locked.
func (r *runtime) lockClassic(name string) (*classicGroup, error) {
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
		g.mu.Lock()
		if !g.retired {
			if g.state == nil {
				g.state = classic.Restore(r.leader.Applied().Classic(name), time.Now())
			}
			return g, nil
		}
		g.mu.Unlock()
	}
}

// changeClassic changes a group, replicates what must be, and then gives the answers that are due.
func (r *runtime) changeClassic(name string, change func(g *classicGroup, now time.Time)) error {
	g, err := r.lockClassic(name)
	if err != nil {
		return err
	}
	defer g.mu.Unlock()
	change(g, time.Now())
	record, answers := g.state.Flush()
	if record != nil {
		// Not the request's context: other members depend on the outcome.
		_, err = r.commit(r.Tasks.Context(), &statepb.CoordinatorCommand{
			Kind: &statepb.CoordinatorCommand_RecordClassic{RecordClassic: &statepb.RecordClassic{Group: name, Classic: record}},
		})
	}
	if err != nil {
		g.state, answers = classic.Restore(r.leader.Applied().Classic(name), time.Now()), nil
		for ticket := range g.waiting {
			answers = append(answers, classic.Answer{To: ticket, Err: err})
		}
	}
	for _, answer := range answers {
		g.waiting[answer.To] <- answer
		delete(g.waiting, answer.To)
	}
	g.retired = g.state.Idle()
	if g.retired {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.classic, name)
	}
	return err
}

// adoptClassic starts the sessions of the members that a new leader finds recorded.
func (r *runtime) adoptClassic() {
	for _, group := range r.leader.Applied().Summaries() {
		if len(group.Classic.GetMembers()) > 0 {
			_ = r.changeClassic(group.Name, func(*classicGroup, time.Time) {}) // there is nothing to record
		}
	}
}

func (r *runtime) tickClassic() {
	r.mu.Lock()
	names := slices.Collect(maps.Keys(r.classic))
	r.mu.Unlock()
	for _, name := range names {
		// After a failure the group is back at its last record, and the timeout comes round again.
		_ = r.changeClassic(name, func(g *classicGroup, now time.Time) { g.state.Tick(now) })
	}
}

// awaitClassic makes a request that the group answers by its rebalance deadline.
func (s *Groups) awaitClassic(ctx context.Context, name string, ask func(*classic.Group, classic.Ticket, time.Time)) classic.Answer {
	r, err := s.leadFor(ctx, "group name", name)
	answered := make(chan classic.Answer, 1)
	if err == nil {
		err = r.changeClassic(name, func(g *classicGroup, now time.Time) {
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
	case <-r.leader.Done():
		return classic.Answer{Err: forward.ErrTermOver}
	case <-ctx.Done():
		return classic.Answer{Err: ctx.Err()}
	}
}

// JoinClassic returns once the member, which reads the topics, is in a generation. It fills in the join's SpareID.
func (s *Groups) JoinClassic(ctx context.Context, group string, topics []string, join classic.Join) classic.Answer {
	member := join.Member
	err := cmp.Or(checkText("static id", member.GetStaticId()), checkText("protocol type", join.ProtocolType))
	for _, protocol := range member.GetProtocols() {
		err = cmp.Or(err, checkText("protocol name", protocol.GetName()))
	}
	if err != nil {
		return classic.Answer{Err: err}
	}
	r, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = r.leader.Applied().CheckRoomForClassic(group, member)
	}
	if err == nil {
		err = r.subscribe(ctx, group, topics)
	}
	if err != nil {
		return classic.Answer{Err: err}
	}
	settings := s.Metadata.View().Settings()
	join.MinSessionMs, join.MaxSessionMs = settings.GroupMinSessionMs, settings.GroupMaxSessionMs
	member.ClientId = strings.ToValidUTF8(member.GetClientId()[:min(len(member.GetClientId()), metadata.MaxIDBytes)], "")
	// Clients take an id that begins with their static id to be their own.
	join.SpareID = cmp.Or(member.GetStaticId(), member.GetClientId()) + "-" + strings.ToLower(rand.Text())
	return s.awaitClassic(ctx, group, func(g *classic.Group, ticket classic.Ticket, now time.Time) { g.Join(ticket, join, now) })
}

// SyncClassic returns a member's assignment, once it has been made and replicated.
func (s *Groups) SyncClassic(ctx context.Context, group string, request classic.Sync) classic.Answer {
	return s.awaitClassic(ctx, group, func(g *classic.Group, ticket classic.Ticket, now time.Time) { g.Sync(ticket, request, now) })
}

// HeartbeatClassic takes the read barrier, because the member takes an answer as a lease on its partitions.
func (s *Groups) HeartbeatClassic(ctx context.Context, group string, caller *statepb.ClassicCaller) error {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	refusal := r.renewClassic(group, caller)
	return cmp.Or(r.leader.ReadIndex(ctx), refusal)
}

func (r *runtime) renewClassic(group string, caller *statepb.ClassicCaller) (refusal error) {
	if err := r.changeClassic(group, func(g *classicGroup, now time.Time) { refusal = g.state.Heartbeat(caller, now) }); err != nil {
		return err
	}
	return refusal
}

// LeaveClassic removes members, and returns an error for each.
func (s *Groups) LeaveClassic(ctx context.Context, group string, leavers []*statepb.ClassicCaller) (errs []error, err error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = r.changeClassic(group, func(g *classicGroup, now time.Time) { errs = g.state.Leave(leavers, now) })
	}
	return errs, err
}
