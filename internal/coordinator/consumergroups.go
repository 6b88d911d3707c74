package coordinator

import (
	"cmp"
	"context"
	"slices"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

func errNoConsumerGroup(group string) error {
	return errcode.New(errcode.UnknownGroup, "there is no group %q with the consumer protocol", group)
}

// HeartbeatConsumer serves a member of Kafka's consumer protocol (KIP-848). It
// takes the read barrier, because the member takes an answer as a lease on its partitions.
func (s *Groups) HeartbeatConsumer(ctx context.Context, group string, beat consumer.Heartbeat) (consumer.Reply, error) {
	if err := cmp.Or(checkMemberID(beat.MemberID), checkText("static id", beat.StaticID), checkText("rack", beat.Rack)); err != nil {
		return consumer.Reply{}, err
	}
	if slices.ContainsFunc(beat.Topics, func(name string) bool { return !utf8.ValidString(name) }) {
		return consumer.Reply{}, errcode.New(errcode.Invalid, "a topic's name is not UTF-8")
	}
	beat.ClientID = clipText(beat.ClientID)
	r, err := s.leadFor(ctx, "group name", group)
	if err == nil && beat.Epoch == consumer.JoinEpoch {
		err = r.prepareJoin(ctx, group)
	}
	if err != nil {
		return consumer.Reply{}, err
	}
	var reply consumer.Reply
	var refusal error
	err = r.changeKafkaGroup(group, func(g *kafkaGroup, in consumer.Input) {
		reply, refusal = g.heartbeatConsumer(r.leader.Applied().Consumers(group), beat, in)
	})
	if err == nil {
		err = cmp.Or(r.leader.ReadIndex(ctx), refusal)
	}
	if err == nil {
		err = r.subscribe(ctx, group, reply.Topics)
	}
	return reply, err
}

// prepareJoin brings the view up to date, since a consumer often follows its topic's creation. The
// upgrade of a classic group cannot do without that: it must know every topic that the members hold.
func (r *runtime) prepareJoin(ctx context.Context, group string) error {
	refresh := r.Metadata.RecentView
	if len(r.leader.Applied().Classic(group).GetMembers()) > 0 {
		refresh = r.Metadata.Sync
	}
	view, err := refresh(ctx)
	if err != nil {
		return err
	}
	return view.CheckLevel(metadata.LevelConsumerGroups, "group.protocol=consumer")
}

// heartbeatConsumer puts the group under the consumer protocol if it takes a join. The record may be nil.
func (g *kafkaGroup) heartbeatConsumer(record *statepb.ConsumerGroup, beat consumer.Heartbeat, in consumer.Input) (consumer.Reply, error) {
	if g.consumers != nil {
		return g.consumers.Heartbeat(beat, in)
	}
	if record == nil && beat.Epoch != consumer.JoinEpoch {
		return consumer.Reply{}, errNoConsumerGroup(g.name)
	}
	consumers := consumer.Restore(record, in.Now)
	if running := g.classic.Record(); len(running.GetMembers()) > 0 {
		var err error
		if consumers, err = consumer.Upgrade(running, in); err != nil {
			return consumer.Reply{}, err
		}
	}
	reply, err := consumers.Heartbeat(beat, in)
	if err == nil {
		g.classic.Dissolve(in.Now)
		g.consumers = consumers
	}
	return reply, err
}

// DescribeConsumers returns a group that has the consumer protocol. It must not be changed.
func (s *Groups) DescribeConsumers(ctx context.Context, group string) (*statepb.ConsumerGroup, error) {
	r, err := s.leadFor(ctx, "group name", group)
	if err == nil {
		err = r.leader.ReadIndex(ctx)
	}
	if err != nil {
		return nil, err
	}
	record := r.leader.Applied().Consumers(group)
	if record == nil {
		err = errNoConsumerGroup(group)
	}
	return record, r.leader.AfterRead(err)
}

// CheckEpoch refuses all but a member in its current epoch, if the group has the consumer protocol. It takes no read barrier.
func (s *Groups) CheckEpoch(ctx context.Context, group, member string, epoch int32) error {
	r, err := s.leadFor(ctx, "group name", group)
	if err != nil {
		return err
	}
	if record := r.leader.Applied().Consumers(group); record != nil {
		err = consumer.CheckEpoch(record, member, epoch)
	}
	return r.leader.AfterRead(err)
}

// HasEpoch reports whether this node leads a group's coordinator, and knows a member to speak the consumer protocol.
func (s *Groups) HasEpoch(group, member string) bool {
	view := s.Metadata.View()
	if view.Index() == 0 {
		return false
	}
	r := s.terms.Leading(coordinatorOf(view, group).RaftGroup())
	if r == nil {
		return false
	}
	m := consumer.Find(r.leader.Applied().Consumers(group), member)
	return m != nil && !consumer.IsClassic(m.GetProfile())
}
