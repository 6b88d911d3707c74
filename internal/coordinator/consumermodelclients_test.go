package coordinator

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// clientPhase is what a classic client does next.
type clientPhase int

const (
	joining clientPhase = iota
	awaiting
	syncing
	heartbeating
)

// modelClient is one process of a consumer.
type modelClient struct {
	running, classic bool
	id, staticID     string
	epoch            int32
	topics           []string
	pattern          string
	working          consumer.Partitions
	// removedAs is the id under which it last lost its partitions without being told.
	removedAs string

	// With the consumer protocol: the last assignment that it heard, and whether it must say everything again.
	told   consumer.Partitions
	unsure bool

	// With the classic protocol.
	eager       bool
	phase       clientPhase
	ticket      classic.Ticket
	syncs       bool
	assignments map[string][]byte
	// ledBy is the metadata by which it last assigned, if it leads.
	ledBy *metadata.View
}

func (c *modelClient) caller() *statepb.ClassicCaller {
	return &statepb.ClassicCaller{MemberId: c.id, StaticId: c.staticID, Generation: c.epoch}
}

func (m *groupModel) start(c *modelClient) {
	*c = modelClient{running: true, classic: m.random.IntN(2) == 0, eager: m.random.IntN(2) == 0, working: consumer.Partitions{}}
	if m.random.IntN(3) == 0 {
		c.staticID = fmt.Sprint("static", slices.Index(m.clients, c))
	}
	if !c.classic {
		c.id = m.newID()
	}
	m.subscribe(c)
}

func (m *groupModel) subscribe(c *modelClient) {
	c.topics, c.pattern, c.unsure = modelTopics[m.random.IntN(len(modelTopics)):], "", true
	if !c.classic && m.random.IntN(3) == 0 {
		c.topics, c.pattern = []string{}, "a.*"
	}
}

func (m *groupModel) stop(c *modelClient, cleanly bool) {
	stopped := *c
	*c = modelClient{}
	if !stopped.running || !cleanly {
		return
	}
	m.change(func(g *kafkaGroup, in consumer.Input) {
		if stopped.classic && stopped.staticID == "" {
			g.leave([]*statepb.ClassicCaller{stopped.caller()}, in)
		} else if !stopped.classic {
			beat := consumer.Heartbeat{MemberID: stopped.id, StaticID: stopped.staticID, Epoch: consumer.LeaveEpoch}
			if stopped.staticID != "" {
				beat.Epoch = consumer.AwayEpoch
			}
			_, _ = g.heartbeatConsumer(m.machine.Consumers(modelGroup), beat, in) // it may not be a member
		}
	})
}

func (m *groupModel) act(c *modelClient) {
	if c.classic {
		m.actClassic(c)
		return
	}
	// It may take several heartbeats to let go of a partition.
	if m.calm || m.random.IntN(3) > 0 {
		maps.DeleteFunc(c.working, func(key metadata.PartitionID, _ int32) bool {
			_, kept := c.told[key]
			return !kept
		})
	}
	if err := m.commit(c); err != nil && m.isMember(c.id) {
		m.t.Fatalf("%+v could not commit: %v", c, err)
	}
	m.heartbeat(c)
}

func (m *groupModel) heartbeat(c *modelClient) {
	beat := consumer.Heartbeat{MemberID: c.id, StaticID: c.staticID, Epoch: c.epoch, Sees: func(string) bool { return true }}
	if c.unsure {
		beat.Topics, beat.Pattern, beat.RebalanceTimeoutMs = c.topics, &c.pattern, new(int32(60_000))
		beat.Assignor = map[bool]string{true: "range"}[c.eager]
	}
	if c.unsure || m.calm || m.random.IntN(4) > 0 {
		beat.Owned = maps.Clone(c.working)
	}
	before := m.machine.Consumers(modelGroup)
	var reply consumer.Reply
	var err error
	m.change(func(g *kafkaGroup, in consumer.Input) { reply, err = g.heartbeatConsumer(before, beat, in) })
	switch {
	case !m.calm && m.random.IntN(8) == 0: // the answer is lost
		c.unsure = true
		return
	case err != nil:
		clear(c.working)
		c.epoch, c.told, c.unsure = consumer.JoinEpoch, nil, true
		return
	case c.epoch != consumer.JoinEpoch && c.epoch != consumer.Find(before, c.id).GetEpoch():
		m.seen["missed epoch"]++
	case c.epoch == consumer.JoinEpoch && len(before.GetMembers()) == len(m.machine.Consumers(modelGroup).GetMembers()) && consumer.Find(before, c.id) == nil:
		m.seen["successor"]++
	}
	c.epoch, c.unsure = reply.Epoch, false
	if reply.Assigned != nil {
		c.told = consumer.Held(&statepb.ConsumerMember{Assigned: reply.Assigned})
	}
	for key := range c.told {
		m.take(c, key)
	}
}

func (m *groupModel) actClassic(c *modelClient) {
	switch c.phase {
	case awaiting:
	case joining:
		if c.eager {
			clear(c.working)
		}
		subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics}
		for key := range c.working {
			subscription.OwnedPartitions = append(subscription.OwnedPartitions,
				kmsg.ConsumerMemberMetadataOwnedPartition{Topic: m.view.TopicByID(key.TopicID).GetName(), Partitions: []int32{key.Partition}})
		}
		slices.SortFunc(subscription.OwnedPartitions, func(a, b kmsg.ConsumerMemberMetadataOwnedPartition) int {
			return metadata.PartitionID{TopicID: a.Topic, Partition: a.Partitions[0]}.Compare(metadata.PartitionID{TopicID: b.Topic, Partition: b.Partitions[0]})
		})
		join := classic.Join{ProtocolType: classic.ConsumerType, SpareID: m.newID(), TakesID: true, MaxSessionMs: 45_000, Member: &statepb.ClassicMember{
			Id: c.id, StaticId: c.staticID, SessionTimeoutMs: 45_000, RebalanceTimeoutMs: 60_000,
			Protocols: []*statepb.ClassicProtocol{{Name: "model", Metadata: subscription.AppendTo(nil)}},
		}}
		ticket := m.await(c, false)
		m.change(func(g *kafkaGroup, in consumer.Input) { g.join(ticket, join, in) })
	case syncing:
		ticket := m.await(c, true)
		m.change(func(g *kafkaGroup, in consumer.Input) {
			g.sync(ticket, classic.Sync{Caller: c.caller(), Assignments: c.assignments}, in)
		})
	case heartbeating:
		_ = m.commit(c) // a rebalance may have begun
		var err error
		m.change(func(g *kafkaGroup, in consumer.Input) { err = g.heartbeat(c.caller(), in) })
		if err != nil || (c.ledBy != nil && c.ledBy != m.view) {
			c.rejoin(err)
		}
	}
}

func (m *groupModel) await(c *modelClient, syncs bool) classic.Ticket {
	m.runner.tickets++
	c.phase, c.ticket, c.syncs, m.waiting[m.runner.tickets] = awaiting, m.runner.tickets, syncs, c
	return c.ticket
}

func (c *modelClient) rejoin(err error) {
	c.phase = joining
	if err != nil && !errors.Is(err, classic.ErrRebalancing) {
		clear(c.working)
	}
	if errors.Is(err, classic.ErrUnknownMember) || errors.Is(err, classic.ErrFenced) {
		c.id = ""
	}
}

func (m *groupModel) hearClassic(c *modelClient, answer classic.Answer) {
	if !c.syncs && c.id != "" && c.id == c.removedAs {
		m.seen["join after removal"]++
		// A cooperative client would keep its positions, and commit them over those of the partitions' next holders.
		if answer.Err == nil {
			m.t.Fatalf("%+v joined again, and never heard that it had been removed", c)
		}
	}
	switch {
	case errors.Is(answer.Err, classic.ErrMemberIDRequired):
		c.id, c.phase = answer.MemberID, joining
	case answer.Err != nil:
		c.rejoin(answer.Err)
	case !c.syncs:
		c.id, c.epoch, c.phase, c.assignments, c.ledBy = answer.MemberID, answer.Generation, syncing, m.assignClassic(answer.Members), nil
		if answer.Leader == c.id {
			c.ledBy = m.view
		} else if c.staticID != "" && m.runner.consumers == nil && !slices.ContainsFunc(m.clients, func(other *modelClient) bool { return other.id == answer.Leader }) {
			c.ledBy = new(metadata.View) // it has replaced the leader, and must see to the topics
		}
	default:
		told := consumer.Partitions{}
		record := &statepb.ClassicGroup{ProtocolType: classic.ConsumerType}
		for name, partitions := range classic.Owned(record, &statepb.ClassicMember{Assignment: answer.Assignment}) {
			for _, partition := range partitions {
				if topic, err := m.view.Find(name, "", partition); err == nil {
					told[metadata.PartitionID{TopicID: topic.GetId(), Partition: partition}] = 0
				}
			}
		}
		c.phase = heartbeating
		for key := range c.working {
			if _, kept := told[key]; !kept {
				delete(c.working, key)
				c.phase = joining
			}
		}
		for key := range told {
			m.take(c, key)
		}
	}
}

// assignClassic is a cooperative leader's assignor. A partition that should move goes to nobody until its owner has let go.
func (m *groupModel) assignClassic(members []classic.Subscription) map[string][]byte {
	readers, owners, shares := map[string][]string{}, map[metadata.TopicPartition]string{}, map[string]map[string][]int32{}
	for _, member := range members {
		var subscription kmsg.ConsumerMemberMetadata
		testkit.Must(m.t, subscription.ReadFrom(member.Metadata))
		shares[member.MemberID] = map[string][]int32{}
		for _, topic := range subscription.Topics {
			readers[topic] = append(readers[topic], member.MemberID)
		}
		for _, owned := range subscription.OwnedPartitions {
			owners[metadata.TopicPartition{Topic: owned.Topic, Partition: owned.Partitions[0]}] = member.MemberID
		}
	}
	for _, topic := range m.view.Topics() {
		name := topic.GetName()
		for i := 0; i < len(topic.GetPartitions()) && len(readers[name]) > 0; i++ {
			id, owner := readers[name][i%len(readers[name])], owners[metadata.TopicPartition{Topic: name, Partition: int32(i)}]
			if owner == "" || owner == id {
				shares[id][name] = append(shares[id][name], int32(i))
			}
		}
	}
	assignments := map[string][]byte{}
	for id, share := range shares {
		_, assignments[id] = classic.AsConsumer(modelTopics, share)
	}
	return assignments
}
