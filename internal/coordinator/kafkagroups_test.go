package coordinator_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

type consumer struct {
	*kgo.Client
	owned atomic.Int32
}

func (c *cluster) consumer(options ...kgo.Opt) *consumer {
	m := new(consumer)
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			m.owned.Add(int32(sign * len(moved[topic])))
		}
	}
	m.Client = c.client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))...)
	return m
}

func (c *cluster) awaitEvenShares(members ...*consumer) {
	c.T.Helper()
	c.Eventually("the partitions are shared evenly", func() bool {
		return !slices.ContainsFunc(members, func(m *consumer) bool { return int(m.owned.Load()) != partitions/len(members) })
	})
}

// consume expects one record with the value from each partition that the member owns, and commits.
func (c *cluster) consume(m *consumer, want string) {
	c.T.Helper()
	for got := 0; got < int(m.owned.Load()); {
		fetches := m.PollFetches(c.Ctx)
		testkit.Must(c.T, fetches.Err())
		for _, r := range fetches.Records() {
			got++
			if string(r.Value) != want {
				c.T.Fatalf("partition %d gave %q, want %q", r.Partition, r.Value, want)
			}
		}
	}
	testkit.Must(c.T, m.CommitUncommittedOffsets(c.Ctx))
}

func (m *consumer) generation() int32 {
	_, generation := m.GroupMetadata()
	return generation
}

func TestMembersSharePartitionsAndResumeFromEachOthersCommits(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"range":              {kgo.Balancers(kgo.RangeBalancer())},
		"round robin":        {kgo.Balancers(kgo.RoundRobinBalancer())},
		"sticky":             {kgo.Balancers(kgo.StickyBalancer())},
		"cooperative sticky": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
		"Kafka 0.11":         {kgo.Balancers(kgo.RangeBalancer()), kgo.MaxVersions(kversion.V0_11_0())},
		"Kafka 2.3":          {kgo.MaxVersions(kversion.V2_3_0())},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 1)
			a := c.consumer(options...)
			c.awaitEvenShares(a)
			c.produce(c.kafka, "alone")
			c.consume(a, "alone")
			b := c.consumer(options...)
			c.awaitEvenShares(a, b)
			c.produce(c.kafka, "shared")
			c.consume(a, "shared")
			c.consume(b, "shared")
			a.Close()
			c.awaitEvenShares(b)
			c.produce(c.kafka, "inherited")
			c.consume(b, "inherited")
			c.expectOffset(3)
		})
	}
}

func TestStaticMembersRestartWithoutARebalance(t *testing.T) {
	c := start(t, 1)
	names := []string{"host-1", "host-2"}
	// A restarted franz-go leader asks for a rebalance itself unless its balancer
	// arrives at the old plan, which a sticky one that has lost its memory may not.
	static := func(name string) *consumer {
		return c.consumer(kgo.InstanceID(name), kgo.Balancers(kgo.RangeBalancer()))
	}
	members := []*consumer{static(names[0]), static(names[1])}
	c.awaitEvenShares(members...)
	generation := max(members[0].generation(), members[1].generation())
	for i, name := range names {
		members[i].Close()
		members[i] = static(name)
		c.awaitEvenShares(members...)
		c.produce(c.kafka, name)
		for _, m := range members {
			c.consume(m, name)
			if m.generation() != generation {
				t.Fatalf("the generation went from %d to %d", generation, m.generation())
			}
		}
	}
}

func TestAGroupOutlivesItsCoordinatorWithoutARebalance(t *testing.T) {
	c := start(t, 3)
	member := c.join(outsider)
	c.sync(member, "mine")
	c.expect(c.commit(member, 0, 1, ""), nil)
	c.stopCoordinator(group)
	c.expect(c.heartbeat(member), nil)
	c.expectOffset(1)
	c.expect(c.commit(member, 0, 2, ""), nil)
	if got := c.sync(member, "ignored"); string(got.MemberAssignment) != "mine" {
		t.Errorf("the sync got %+v", got)
	}
	if next := c.join(member); next.generation != member.generation+1 {
		t.Errorf("after generation %d came %d", member.generation, next.generation)
	}
}

func TestOnlyTheCoordinatorAnswersForAGroup(t *testing.T) {
	c := start(t, 3)
	member := c.join(outsider)
	c.Eventually("one broker answers, and two send the client away", func() bool {
		var codes []int16
		for _, b := range c.kafka.SeedBrokers() {
			response, err := (&kmsg.HeartbeatRequest{Group: group, MemberID: member.id, Generation: member.generation}).RequestWith(c.Ctx, b)
			testkit.Must(t, err)
			codes = append(codes, response.ErrorCode)
		}
		slices.Sort(codes)
		return slices.Equal(codes, []int16{0, kerr.NotCoordinator.Code, kerr.NotCoordinator.Code})
	})
	c.Eventually("one broker lists the group", func() bool {
		return len(ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{}).Groups) == 1
	})
}

func TestAMemberThatWillNotRejoinIsRemovedAtTheRebalanceTimeout(t *testing.T) {
	c := start(t, 1)
	request := joinRequest(seat{id: ask[*kmsg.JoinGroupResponse](c, joinRequest(outsider)).MemberID})
	request.RebalanceTimeoutMillis = 1000
	stuck := seat{id: request.MemberID, generation: ask[*kmsg.JoinGroupResponse](c, request).Generation}
	c.sync(stuck, "")
	c.awaitEvenShares(c.consumer(kgo.Balancers(kgo.RangeBalancer()), kgo.RebalanceTimeout(time.Second)))
	c.expect(c.commit(stuck, 0, 1, ""), kerr.UnknownMemberID)
}

func TestAGroupPassesFromOneProtocolToTheOtherWithItsOffsets(t *testing.T) {
	c := start(t, 1)
	c.produce(c.kafka, "for Kafka")
	m := c.consumer(kgo.ClientID("franz"))
	c.awaitEvenShares(m)
	c.consume(m, "for Kafka")
	described, err := c.DescribeGroup(c.Ctx, group)
	testkit.Must(t, err)
	if member := described.Members[0]; member.ClientName != "franz" || !slices.Equal(member.Topics, []string{topic}) ||
		described.Partitions[3].Owner != member.ID || described.Partitions[3].Committed != 1 {
		t.Errorf("gRPC describes %+v", described)
	}
	config := client.GroupConfig{Group: group, Topics: []string{topic}, ClientName: "native"}
	_, joinErr := c.JoinGroup(c.Ctx, config)
	_, seekErr := c.SeekGroup(c.Ctx, group, client.GroupOffset{Topic: topic})
	for _, err := range []error{joinErr, seekErr, c.DeleteGroup(c.Ctx, group)} {
		if !errors.Is(err, client.ErrGroupInUse) {
			t.Errorf("with a Kafka member, gRPC got %v", err)
		}
	}
	m.Close()

	c.produce(c.kafka, "for gRPC")
	native, err := c.JoinGroup(c.Ctx, config)
	testkit.Must(t, err)
	got := 0
	for batch, err := range native.Batches(c.Ctx) {
		testkit.Must(t, err)
		if string(batch.Records[0].Value) != "for gRPC" {
			t.Fatalf("gRPC resumed at %q", batch.Records[0].Value)
		}
		testkit.Must(t, native.Commit(c.Ctx, batch))
		got++
		if got == partitions {
			c.expectNativeMember()
			break
		}
	}
	testkit.Must(t, native.Close(c.Ctx))

	c.produce(c.kafka, "for Kafka again")
	m = c.consumer()
	c.awaitEvenShares(m)
	c.consume(m, "for Kafka again")
}

func (c *cluster) expectNativeMember() {
	c.expect(ask[*kmsg.JoinGroupResponse](c, joinRequest(seat{instance: new("host-1")})).ErrorCode, kerr.InconsistentGroupProtocol)
	c.expect(c.commit(outsider, 0, 0, ""), kerr.UnknownMemberID)
	described := c.describe()
	var assignment kmsg.ConsumerMemberAssignment
	testkit.Must(c.T, assignment.ReadFrom(described.Members[0].MemberAssignment))
	if described.State != "Stable" || described.Members[0].ClientID != "native" || len(assignment.Topics[0].Partitions) != partitions {
		c.T.Errorf("Kafka's protocol describes %+v", described)
	}
	for state, want := range map[string]int{"stable": 1, "Empty": 0} {
		if listed := ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{StatesFilter: []string{state}}).Groups; len(listed) != want {
			c.T.Errorf("the %s groups are %+v", state, listed)
		}
	}
}

func TestNamesThatCannotBeStoredAreRefusedForGood(t *testing.T) {
	c := start(t, 1)
	for _, name := range []string{"", "\xff", strings.Repeat("x", 256)} {
		request := joinRequest(outsider)
		request.Group = name
		joined, err := request.RequestWith(c.Ctx, c.kafka.SeedBrokers()[0])
		testkit.Must(t, err)
		c.expect(joined.ErrorCode, kerr.InvalidGroupID)
		inited, err := (&kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(c.Ctx, c.kafka.SeedBrokers()[0])
		testkit.Must(t, err)
		c.expect(inited.ErrorCode, kerr.InvalidRequest)
	}
	c.expect(ask[*kmsg.JoinGroupResponse](c, joinRequest(seat{instance: new("\xff")})).ErrorCode, kerr.InvalidRequest)
	c.expect(c.commit(outsider, 0, 1, "\xff"), nil)
	c.expect(c.commit(seat{id: "\xff", generation: 1}, 0, 2, ""), kerr.UnknownMemberID)
}
