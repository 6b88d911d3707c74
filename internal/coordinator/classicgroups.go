package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

// awaitClassic makes a request that the group answers by its rebalance deadline.
func (s *Groups) awaitClassic(ctx context.Context, name string, ask func(*kafkaGroup, classic.Ticket, consumer.Input)) classic.Answer {
	r, err := s.leadFor(ctx, "group name", name)
	answered := make(chan classic.Answer, 1)
	if err == nil {
		err = r.changeKafkaGroup(name, func(g *kafkaGroup, in consumer.Input) {
			g.tickets++
			g.waiting[g.tickets] = answered
			ask(g, g.tickets, in)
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
	err := cmp.Or(checkText("static id", member.GetStaticId()), checkText("protocol type", join.ProtocolType), checkMemberID(member.GetId()))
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
	member.ClientId = clipText(member.GetClientId())
	// Clients take an id that begins with their static id to be their own.
	join.SpareID = cmp.Or(member.GetStaticId(), member.GetClientId()) + "-" + strings.ToLower(rand.Text())
	return s.awaitClassic(ctx, group, func(g *kafkaGroup, ticket classic.Ticket, in consumer.Input) { g.join(ticket, join, in) })
}

// SyncClassic returns a member's assignment, once it has been made and replicated.
func (s *Groups) SyncClassic(ctx context.Context, group string, request classic.Sync) classic.Answer {
	return s.awaitClassic(ctx, group, func(g *kafkaGroup, ticket classic.Ticket, in consumer.Input) { g.sync(ticket, request, in) })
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
	if err := r.changeKafkaGroup(group, func(g *kafkaGroup, in consumer.Input) { refusal = g.heartbeat(caller, in) }); err != nil {
		return err
	}
	return refusal
}

// LeaveClassic removes members, and returns an error for each.
func (s *Groups) LeaveClassic(ctx context.Context, group string, leavers []*statepb.ClassicCaller) (errs []error, err error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = r.changeKafkaGroup(group, func(g *kafkaGroup, in consumer.Input) { errs = g.leave(leavers, in) })
	}
	return errs, err
}
